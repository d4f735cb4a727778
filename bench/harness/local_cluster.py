"""A cluster of `millrace up`, for the benchmarks that choose its flags themselves."""

from pathlib import Path

from harness.commands import run


class LocalCluster:
    """It lies in `directory`, and so does its mount."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path, self.mountpoint = directory / "cluster", directory / "mount"

    def mount(self) -> None:
        self.mountpoint.mkdir(exist_ok=True)
        run("millrace", "mount", self.mountpoint, "--cluster", self.path)

    def unmount(self) -> None:
        if self.mountpoint.is_mount():
            run("millrace", "umount", self.mountpoint)

    def stop(self) -> None:
        self.unmount()
        if self.path.exists():
            run("millrace", "down", self.path)
