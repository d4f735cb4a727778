"""Who is measured. A contestant's turn starts in an empty directory and shares nothing."""

import json
import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.commands import BENCH, DROP_CACHES, BenchError, Command, run, shell_line
from harness.trees import make_tree
from harness.workloads import (
    FSBENCH,
    RANDOM_READ,
    READ,
    SMALL,
    SMALL_READ,
    SMALL_WRITE,
    TINY,
    TINY_READ,
    UNITS,
    WRITE,
)

LIMITS = ("disk", "fabric")
PEERS = ("moosefs", "glusterfs", "seaweedfs", "cephfs")
NAMES = (*LIMITS, "sdk", "loader", "millrace", *PEERS)

STOP_SECONDS = 180


@dataclass(frozen=True)
class Settings:
    workloads: list[str]
    seconds: float
    copies: int
    warm: bool
    mebibytes: int = 2048  # For the disk, the SDK and the loader.
    targets: int = 3


@dataclass(frozen=True)
class Sample:
    workload: str
    rate: float
    cpu: float  # Seconds per GB, or per thousand operations.


def run_for_json(*command: str | Path) -> tuple[Any, float]:
    """Returns the command's report, and the CPU seconds that the whole machine used meanwhile."""
    before = FSBENCH["cpu_seconds"]()
    report = json.loads(run(*command))
    return report, FSBENCH["cpu_seconds"]() - before


def sample(workload: str, result: dict[str, Any], cpu_seconds: float) -> Sample:
    if result["unit"] != UNITS[workload]:
        raise BenchError(f"{workload} came in {result['unit']}, not {UNITS[workload]}")
    return Sample(workload, result["rate"], 1000 * cpu_seconds / result["rate"] / result["seconds"])


def is_mounted(path: Path) -> bool:
    """Does not touch `path`, whose file system may hang."""
    table = json.loads(run("findmnt", "--json", "--list", "--output=TARGET"))
    return {"target": str(path)} in table["filesystems"]


class Contestant(ABC):
    def __init__(self, directory: Path, settings: Settings) -> None:
        self.directory = directory
        self.settings = settings

    @abstractmethod
    def measure(self) -> Iterator[Sample]: ...

    def stop(self) -> None:  # noqa: B027 - most leave nothing running.
        """Ends whatever `measure` started, however far it got."""


class Disk(Contestant):
    def fio(self, pattern: str, block: str, size: int) -> tuple[Any, float]:
        report, cpu = run_for_json(
            "fio",
            "--output-format=json",
            "--name=disk",
            f"--directory={self.directory}",
            *(f"--rw={pattern}", f"--bs={block}", f"--size={size}"),
            f"--runtime={round(self.settings.seconds * 1000)}ms",
            *("--ioengine=libaio", "--direct=1", "--iodepth=32", "--end_fsync=1"),
        )
        return report["jobs"][0][pattern.removeprefix("rand")], cpu

    def measure(self) -> Iterator[Sample]:
        job, cpu = self.fio("write", "1M", self.settings.mebibytes << 20)
        size = job["io_bytes"]  # Reading blocks that were never written would touch no disk.
        yield Sample(WRITE, job["bw_bytes"] / 1e6, cpu / (size / 1e9))
        job, cpu = self.fio("read", "1M", size)
        yield Sample(READ, job["bw_bytes"] / 1e6, cpu / (job["io_bytes"] / 1e9))
        if {RANDOM_READ, TINY_READ} & set(self.settings.workloads):
            job, cpu = self.fio("randread", "4k", size)
            yield Sample(RANDOM_READ, job["iops"], 1000 * cpu / job["total_ios"])


class Fabric(Contestant):
    def measure(self) -> Iterator[Sample]:
        program = BENCH.parent / "bazel-bin/bench/fabric_limit"
        # A storage daemon takes a write by reading the client's memory, and the other way round.
        for workload, operation in ((WRITE, "read"), (READ, "write")):
            result, cpu = run_for_json(program, operation, str(min(self.settings.seconds, 2)))
            yield sample(workload, result, cpu)


class FileSystem(Contestant):
    """A cluster in `directory`, which may be mounted at `mountpoint`."""

    @property
    def mountpoint(self) -> Path:
        return self.directory / "mnt"

    def fsbench(self, restart: str, *options: str) -> Iterator[Sample]:
        cold = [f"--cold={restart}", f"--drop={shell_line(DROP_CACHES)}"]
        output = run(
            BENCH / "fsbench",
            self.mountpoint,
            "--json",
            "--keep",  # The whole cluster is about to go, which is quicker.
            f"--seconds={self.settings.seconds}",
            f"--only={','.join(self.settings.workloads)}",
            *([] if self.settings.warm else cold),
            *options,
        )
        for result in json.loads(output):
            yield Sample(result["workload"], result["rate"], result["cpu"])

    def unmount(self, *command: str | Path) -> None:
        if is_mounted(self.mountpoint):
            try:
                run(*command, self.mountpoint, timeout=STOP_SECONDS)
            except BenchError:
                run("fusermount3", "-u", "-z", self.mountpoint, timeout=STOP_SECONDS)


class Peer(FileSystem):
    def __init__(self, directory: Path, settings: Settings, name: str) -> None:
        super().__init__(directory, settings)
        self.name = name

    def peer(self, verb: str) -> Command:
        return [BENCH / "peer", verb, self.name, self.directory]

    def measure(self) -> Iterator[Sample]:
        run(*self.peer("up"), str(self.settings.copies))
        yield from self.fsbench(shell_line(self.peer("restart")))

    def stop(self) -> None:
        self.unmount("umount")
        if (self.directory / "cluster").exists():
            run(*self.peer("down"), timeout=STOP_SECONDS)


class Millrace(FileSystem):
    def __init__(self, directory: Path, settings: Settings) -> None:
        super().__init__(directory, settings)
        self.manifests = directory / "manifests"
        os.environ["MILLRACE_MANIFEST_CACHE"] = str(self.manifests)
        os.environ["MILLRACE_CLUSTER"] = str(self.cluster)

    @property
    def cluster(self) -> Path:
        return self.directory / "cluster"

    def up(self) -> Command:
        targets, copies = str(self.settings.targets), str(self.settings.copies)
        return ["millrace", "up", self.cluster, "--targets", targets, "--copies", copies]

    def cold_restart(self) -> list[Command]:
        down: Command = ["millrace", "down", self.cluster]
        return [down, ["rm", "-rf", self.manifests], DROP_CACHES, self.up()]

    def restart(self) -> None:
        for command in [] if self.settings.warm else self.cold_restart():
            run(*command)

    def stop(self) -> None:
        try:
            self.unmount("millrace", "umount")
        finally:
            if self.cluster.exists():
                run("millrace", "down", self.cluster, timeout=STOP_SECONDS)


class MillraceMount(Millrace):
    def __init__(self, directory: Path, settings: Settings, options: str) -> None:
        super().__init__(directory, settings)
        self.options = ["-o", options] if options else []

    def mount(self) -> Command:
        return ["millrace", "--cluster", self.cluster, "mount", self.mountpoint, *self.options]

    def cold_restart(self) -> list[Command]:
        return [["millrace", "umount", self.mountpoint], *super().cold_restart(), self.mount()]

    def start(self) -> None:
        self.mountpoint.mkdir()
        run(*self.up())
        run(*self.mount())

    def measure(self) -> Iterator[Sample]:
        self.start()
        yield from self.fsbench(
            shell_line(*self.cold_restart()), "--snapshot=millrace snapshot create"
        )


class MillraceSdk(Millrace):
    def bench(self, name: str, workload: str, directory: str = "bench", times: int = 1) -> Sample:
        """Runs the workload that `millrace bench` calls `name`, on `times` the usual size."""
        report, cpu = run_for_json(
            *("millrace", "bench", "--only", name, "--dir", f"millrace:///{directory}", "--keep"),
            *("--size", f"{times * self.settings.mebibytes}M", "--threads", "4", "--json"),
        )
        return sample(workload, report["results"][0], cpu)

    def measure(self) -> Iterator[Sample]:
        wanted = set(self.settings.workloads)
        kinds = [
            (kind, write, read)
            for kind, write, read in (("seq", WRITE, READ), ("small", SMALL_WRITE, SMALL_READ))
            if wanted & {write, read}
        ]
        if not kinds:
            return
        run(*self.up())
        for kind, write, _ in kinds:
            written = self.bench(f"{kind}_write", write)
            if write in wanted:
                yield written
        # One restart serves both reads, since they share no file.
        if wanted & {READ, SMALL_READ}:
            self.restart()
        for kind, _, read in kinds:
            if read in wanted:
                yield self.bench(f"{kind}_read", read)


def store_dataset(source: Path, files: int, size: int, *prefix: str | Path) -> str:
    """Imports new files by way of `source`, with `prefix` before each command. Gives a snapshot."""
    path = f"millrace:///{size}"
    make_tree(source, files, size)
    run(*prefix, "millrace", "sync", source, path)
    run(*prefix, "millrace", "snapshot", "create", path, "v1")
    shutil.rmtree(source)
    os.sync()
    return f"{path}/.snapshots/v1"


class MillraceLoader(Millrace):
    def measure(self) -> Iterator[Sample]:
        mebibytes = self.settings.mebibytes
        datasets = {
            SMALL_READ: ((mebibytes << 20) // SMALL, SMALL),
            TINY_READ: (mebibytes * 100, TINY),
        }
        for workload, (files, size) in datasets.items():
            if workload in self.settings.workloads:
                run(*self.up())
                path = store_dataset(self.directory / "source", files, size)
                self.restart()
                rate, cpu = run_for_json(sys.executable, BENCH / "training_jobs.py", "epoch", path)
                yield Sample(workload, rate, 1000 * cpu / files)


def is_known(name: str) -> bool:
    return name in NAMES or name.startswith("millrace:")


def create(name: str, directory: Path, settings: Settings) -> Contestant:
    match name:
        case "disk":
            return Disk(directory, settings)
        case "fabric":
            return Fabric(directory, settings)
        case "sdk":
            return MillraceSdk(directory, settings)
        case "loader":
            return MillraceLoader(directory, settings)
        case _ if name in PEERS:
            return Peer(directory, settings, name)
        case _:
            return MillraceMount(directory, settings, name.partition(":")[2])
