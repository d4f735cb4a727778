"""Daemons that are started one by one, for the clusters that `millrace up` does not make."""

import os
import re
import select
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from harness.commands import BenchError, Command, end_group, run, shell_line

PATIENCE_SECONDS = 300


def wait_until(what: str, is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_so():
        if time.monotonic() > deadline:
            raise BenchError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.1)


class Daemon:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self.proc = Path("/proc", str(process.pid))

    def mebibytes(self, field: str) -> float:
        """VmRSS is its memory now, and VmHWM the peak."""
        return int(re.findall(rf"{field}:\s*(\d+)", (self.proc / "status").read_text())[0]) / 1024

    def cpu_seconds(self) -> float:
        fields = (self.proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def cpu_share(self, seconds: float) -> float:
        """Of one core, over the next `seconds`."""
        before = self.cpu_seconds()
        time.sleep(seconds)
        return (self.cpu_seconds() - before) / seconds

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Daemons:
    """Everything that one turn starts, with its data in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.started: list[Daemon] = []

    def start(self, *command: str | Path) -> Daemon:
        """Adds `--ready-fd N` to the command, and waits for the line."""
        log = self.directory / f"{len(self.started)}.log"
        reading, writing = os.pipe()
        with open(reading, "rb", buffering=0) as ready:
            with open(writing, "wb"), log.open("wb") as output:
                process = subprocess.Popen(
                    [*command, "--ready-fd", str(writing)],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[writing],
                    start_new_session=True,
                )
                self.started.append(Daemon(process))
            if not select.select([ready], [], [], PATIENCE_SECONDS)[0] or not ready.read(4096):
                last_words = " / ".join(log.read_text(errors="replace").splitlines()[-3:])
                raise BenchError(f"`{shell_line(list(command))}` did not start: {last_words}")
        return self.started[-1]

    def metad(self, name: str, address: str) -> Command:
        """Writes the cluster's file, as NAME.toml, and gives the command for its metad."""
        file = self.directory / f"{name}.toml"
        file.touch(0o600)
        file.write_text(run("millrace", "init", "--metad", address))
        place: Command = ["--dir", self.directory / name, "--listen", address]
        return ["millrace-metad", *place, "--cluster", file, "--format"]

    def stop(self) -> None:
        for daemon in reversed(self.started):
            if daemon.process.poll() is None:
                end_group(daemon.process)
