"""Runs the programs that the benchmark is made of."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

BENCH = Path(__file__).resolve().parents[1]
TIMEOUT_SECONDS = 3600

Command = list[str | Path]

DROP_CACHES: Command = ["sh", "-c", "sync && echo 3 >/proc/sys/vm/drop_caches"]


class BenchError(Exception):
    """A contestant's turn failed. The others can go on."""


def say(message: str) -> None:
    print(f"{Path(sys.argv[0]).name}: {message}", file=sys.stderr, flush=True)


def build(name: str) -> Path:
    """Builds one of this folder's programs. A failure shows again when the program is run."""
    options = ["--noshow_progress", "--ui_event_filters=-info"]
    command = ["./run", "bazel", "build", *options, f"//bench:{name}"]
    subprocess.run(command, cwd=BENCH.parent, stdout=sys.stderr)
    return BENCH.parent / "bazel-bin/bench" / name


def shell_line(*commands: Command) -> str:
    return " && ".join(shlex.join(map(str, command)) for command in commands)


def end_group(process: subprocess.Popen[bytes]) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal_number)
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)


def run(*command: str | Path, timeout: float = TIMEOUT_SECONDS) -> str:
    """Returns the command's output. If interrupted, ends the command and its children first."""
    line = shell_line(list(command))
    # Files, because a daemon that inherited a pipe would hold it open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            raise BenchError(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise BenchError(f"`{line}` took more than {timeout} s") from None
        finally:
            if process.returncode is None:
                end_group(process)
        output.seek(0)
        errors.seek(0)
        if status != 0:
            last_words = errors.read().decode(errors="replace").splitlines()[-3:]
            raise BenchError(f"`{line}` ended with status {status}: {' / '.join(last_words)}")
        return output.read().decode(errors="replace")
