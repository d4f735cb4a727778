"""Gives every test a directory and a time limit, and removes whatever it leaves behind."""

import os
import signal
import tempfile
import threading
import uuid
from pathlib import Path

import pytest

pytest.register_assert_rewrite("cluster", "contents", "machine", "nodes", "steady_writer")

import machine  # noqa: E402
from cluster import Cluster  # noqa: E402

DEFAULT_LIMIT_SECONDS = 180
LOG_LINES = 40


def pytest_configure():
    # Being told to end should clean up just as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A shell's background job ignores SIGINT, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def unmount_all(directory):
    command = ["umount", "-flc"] if os.geteuid() == 0 else ["fusermount3", "-uz"]
    for mountpoint in reversed(machine.mounts_under(directory)):
        machine.run(*command, mountpoint, expect=None)


def end_everything(directory):
    unmount_all(directory)  # This frees processes that not even SIGKILL gets out of a call.
    while pids := machine.own_processes():
        machine.kill(*pids)
    unmount_all(directory)


def print_logs(directory):
    """pytest shows this only if the test has failed."""
    for log in sorted([*directory.glob("*/*.log"), *directory.glob("state/millrace/*.log")]):
        lines = log.read_text(errors="replace").splitlines()[-LOG_LINES:]
        print(f"--- {log.relative_to(directory)}", *lines, sep="\n")


@pytest.fixture
def overdue():
    """Set when the test has run out of time."""
    return threading.Event()


@pytest.fixture(autouse=True)
def scratch(request, monkeypatch, overdue):
    # /tmp is often memory, which has no O_DIRECT and no room.
    parent = os.environ.get("TMPDIR", "/var/tmp")
    directory = Path(tempfile.mkdtemp(prefix="millrace-test-", dir=parent)).resolve()
    directory.chmod(0o755)
    monkeypatch.setenv(machine.OWNER, uuid.uuid4().hex)
    monkeypatch.setenv("XDG_STATE_HOME", str(directory / "state"))
    monkeypatch.setenv("MILLRACE_MANIFEST_CACHE", str(directory / "manifests"))
    monkeypatch.delenv("MILLRACE_CLUSTER", raising=False)

    # Ending the processes frees a test that waits for one, even inside a call to a stuck mount.
    marker = request.node.get_closest_marker("limit")
    limit = marker.args[0] if marker else DEFAULT_LIMIT_SECONDS
    watchdog = threading.Timer(limit, lambda: (overdue.set(), end_everything(directory)))
    watchdog.start()
    yield directory
    watchdog.cancel()
    watchdog.join()

    end_everything(directory)
    print_logs(directory)
    machine.run("chmod", "-R", "u+rwX", directory)
    machine.run("rm", "-rf", "--one-file-system", directory)
    assert not overdue.is_set(), f"the test took more than {limit} s"


@pytest.fixture
def make_cluster(scratch, overdue):
    """Starts clusters. A daemon that ends without being told to fails the test."""
    clusters = []

    def make(*flags):
        cluster = Cluster(scratch / f"cluster-{len(clusters)}")
        clusters.append(cluster)
        cluster.up(*flags)
        return cluster

    yield make
    for cluster in [] if overdue.is_set() else clusters:
        for name, pid in cluster.pids().items():
            assert pid in cluster.killed or machine.is_alive(pid), f"{name} has crashed"


@pytest.fixture
def cluster(make_cluster):
    """Three targets and two copies."""
    return make_cluster()
