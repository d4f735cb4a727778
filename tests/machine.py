"""Processes, mounts and waiting, for tests that run real programs."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

# Each test sets this variable to a value of its own, and so marks every process that it starts.
OWNER = "MILLRACE_TEST_OWNER"

NOBODY = 65534


def need(condition, what):
    """Skips a test that cannot run here, except in CI, where that is a failure."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need_root():
    need(os.geteuid() == 0, "root")


def eventually(condition, seconds=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"it did not happen within {seconds} s"
        time.sleep(0.05)
    return value


def run(*command, expect=0, **options):
    """Runs a command to its end, and checks its exit status unless `expect` is None."""
    result = subprocess.run(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="surrogateescape",
        **options,
    )
    assert expect in (None, result.returncode), (
        f"{result.args} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
    )
    return result


def start(*command, **options):
    """Starts a command whose two outputs go to one pipe."""
    return subprocess.Popen(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="surrogateescape",
        **options,
    )


def proc(pid, name):
    """The text of a file in /proc/PID, which is empty once the process has gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="surrogateescape")
    except OSError:
        return ""


def _stat(pid):
    return proc(pid, "stat").rpartition(") ")[2].split()


def is_alive(pid):
    stat = _stat(pid)
    return bool(stat) and not (stat[0] in "ZX" and stat[17] == "1")


def is_frozen(pid):
    return _stat(pid)[:1] == ["T"]


def cpu_seconds(pid):
    stat = _stat(pid)
    return (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK")


def peak_memory(pid):
    found = re.search(r"VmHWM:\s*(\d+) kB", proc(pid, "status"))
    return int(found[1]) << 10 if found else 0


def arguments(pid):
    return proc(pid, "cmdline").split("\0")[:-1]


def own_processes():
    """The running processes that the current test has started, directly or not."""
    mark = f"{OWNER}={os.environ[OWNER]}"
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if mark in proc(pid, "environ").split("\0")]


def kill(*pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, pids)))


def mounts_under(directory):
    """Lists them without touching them, since they may be dead or stuck."""
    fields = (line.split(" ")[4] for line in proc("self", "mountinfo").split("\n") if line)
    paths = (Path(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), f)) for f in fields)
    return [path for path in paths if path.is_relative_to(directory)]


def programs():
    return [Path(shutil.which(f"millrace{n}")).resolve() for n in ("", "-metad", "-stored")]


def with_build_in_reach():
    """A prefix that runs a command where every user can run the programs.

    The build may lie in a home directory that only root can enter. The command therefore gets a
    mount namespace of its own, in which that directory is empty but for the build.
    """
    needed = Path(os.path.commonpath([Path(os.environ["CONDA_PREFIX"]).resolve(), *programs()]))
    closed = [parent for parent in needed.parents if not parent.stat().st_mode & 0o001]
    if not closed:
        return []
    script = """cd "$2" && mount -t tmpfs -o mode=755 tmpfs "$1" && umask 022 && mkdir -p "$2" &&
        mount --no-canonicalize --bind . "$2" && cd / && shift 2 && exec "$@" """
    return ["unshare", "--mount", "sh", "-c", script, "sh", closed[-1], needed]


def as_ordinary_user():
    """A prefix that runs a command without privileges."""
    if os.geteuid() != 0:
        return []
    path = os.pathsep.join([*(str(program.parent) for program in programs()), os.defpath])
    become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    become += ["env", "-u", "XDG_STATE_HOME", f"PATH={path}", "HOME=/nonexistent"]
    return [*with_build_in_reach(), *become]
