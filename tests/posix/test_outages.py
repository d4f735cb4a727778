"""Locks, leases and open files while metad restarts and mounts die or freeze."""

import contextlib
import os
import signal
import time

import machine
import pytest
from calls import assert_on_both, attempt, create, mode_of, opened, read_rest, write_to
from children import Child
from cluster import mount_pid
from contents import MIB, assert_holds, assert_same, noise
from locker import LOCK_CALLS, Locker


def restart_metad(cluster):
    cluster.kill("metad-0")
    cluster.up()


@pytest.fixture
def impatient_cluster(cluster):
    """Its metad gives up on a silent client within seconds."""
    cluster.kill("metad-0")
    machine.start(
        *("millrace-metad", "--dir", cluster.path / "metad-0", "--cluster", cluster.path),
        *("--listen", f"127.0.0.1:{cluster.port('metad-0')}", "--lease", 1, "--client-timeout", 5),
    )
    machine.eventually(lambda: cluster.status()["health"] == "ok")
    return cluster


@contextlib.contextmanager
def frozen(mount):
    pid = mount_pid(mount)
    os.kill(pid, signal.SIGSTOP)
    machine.eventually(lambda: machine.is_frozen(pid))
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def contenders(a, b):
    """For each kind of lock, a file's holder on A and another process on B."""
    holders, others = [], []
    for lock in LOCK_CALLS:
        (a / lock).write_bytes(b"before")
        holders.append(Locker(a / lock, lock))
        others.append(Locker(b / lock, lock))
        assert holders[-1].ask("try_lock") == "granted"
    return list(zip(holders, others, strict=True))


def test_appends_outlast_targets_that_stall(cluster):
    """The mount's look at open files, each second, flushes appends but must not give them up."""
    log = cluster.mount() / "log"
    targets = [name for name in cluster.pids() if name.startswith("stored")]
    record = noise(1, 8192)
    create(log)
    with opened(log, os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, record)
        time.sleep(2.5)  # Its next look then comes before the background flush.
        cluster.freeze(*targets)
        os.write(fd, record)
        time.sleep(2.5)
        cluster.thaw(*targets)
    assert log.read_bytes() == 2 * record


def test_locks_and_waits_survive_a_restart(cluster):
    a, b = cluster.mount(), cluster.mount()
    pairs = contenders(a, b)
    for _, waiter in pairs:
        waiter.start("wait_for_lock")
    restart_metad(cluster)
    for lock, (holder, waiter) in zip(LOCK_CALLS, pairs, strict=True):
        assert Locker(b / lock, lock).ask("try_lock") == "refused"
        assert waiter.still_waiting()
        assert holder.ask("write", b"handed over") == "ok"
        holder.ask("unlock")
        assert waiter.answer() == "granted"
        assert waiter.ask("read") == b"handed over"


def test_lock_whose_holder_dies_while_metad_is_down(cluster):
    pairs = contenders(cluster.mount(), cluster.mount())
    cluster.kill("metad-0")
    for holder, _ in pairs:
        holder.child.process.kill()
    cluster.up()
    assert [other.ask("wait_for_lock") for _, other in pairs] == ["granted"] * 3


def test_unlinked_files_survive_a_restart_until_closed(cluster):
    a, b = cluster.mount(), cluster.mount()
    for name in ("before", "after"):
        (a / name).write_bytes(noise(name, 4 * MIB))
    with opened(b / "before") as before, opened(b / "after") as after:
        (a / "before").unlink()
        restart_metad(cluster)
        (a / "after").unlink()
        time.sleep(2)  # Give deletion in the background its chance.
        assert_same(read_rest(before), noise("before", 4 * MIB))
        assert_same(read_rest(after), noise("after", 4 * MIB))
    machine.eventually(lambda: cluster.used_bytes() < MIB)


def test_caches_do_not_outlive_a_restart(cluster, mount_flags):
    a, b = cluster.mount(*mount_flags), cluster.mount(*mount_flags)
    (a / "file").write_bytes(b"old")
    for _ in range(2):
        assert_holds(b / "file", b"old")
        assert not (b / "new").exists()
    restart_metad(cluster)
    write_to(a / "file", b"new")
    create(a / "new")
    assert (b / "new").exists()
    assert_holds(b / "file", b"new")


def test_killed_mount_loses_its_locks(impatient_cluster):
    a, b = impatient_cluster.mount(), impatient_cluster.mount()
    pairs = contenders(a, b)
    machine.kill(mount_pid(a))
    assert [other.ask("wait_for_lock") for _, other in pairs] == ["granted"] * 3


def test_mount_that_was_cut_off_cannot_write_under_a_lost_lock(impatient_cluster):
    a, b = impatient_cluster.mount(), impatient_cluster.mount()
    pairs = contenders(a, b)
    assert pairs[0][0].ask("write", b"buffered") == "ok"
    with frozen(a):
        for _, successor in pairs:
            assert successor.ask("wait_for_lock") == "granted"
            assert successor.ask("write", b"successor") == "ok"
            assert successor.ask("sync") == "ok"
    for holder, _ in pairs:
        assert holder.ask("write", b"too late") in ("ok", "EIO")
        assert holder.ask("sync") == "EIO"
        assert holder.ask("write", b"too late") == "EIO"
        holder.kill()
    for lock in LOCK_CALLS:
        machine.eventually(lambda lock=lock: attempt((a / lock).read_bytes) != "EIO")
        assert_on_both(a, b, lock, b"successor")
        write_to(a / lock, b"a new handle")
        assert_on_both(a, b, lock, b"a new handle")


def test_frozen_mount_delays_others_by_one_lease(cluster, mount_flags):
    a, b = cluster.mount(*mount_flags), cluster.mount(*mount_flags)
    directories = [f"dir-{n}" for n in range(8)]
    for directory in directories:
        (a / directory).mkdir()
        create(a / directory / "file")
    (a / "open").write_bytes(noise(1, 2 * MIB))
    holder, other = Locker(b / "open", "flock"), Locker(a / "open", "flock")
    assert holder.ask("try_lock") == "granted"
    for directory in directories * 2:
        assert mode_of(b / directory / "file") == "0o644"

    with frozen(b):
        for directory in directories:
            (a / directory / "file").chmod(0o600)
        (a / "open").unlink()
        # A lease for each directory would have outlasted B's registration, and so its lock.
        assert other.ask("try_lock") == "refused"
        other.kill()
    assert [mode_of(b / directory / "file") for directory in directories] == ["0o600"] * 8
    assert_same(holder.ask("read", 2 * MIB), noise(1, 2 * MIB))


def test_kernel_of_a_frozen_mount_answers_nothing_stale(cluster):
    a, b = cluster.mount(), cluster.mount()
    create(a / "file")
    for _ in range(2):
        assert (mode_of(b / "file"), (b / "new").exists()) == ("0o644", False)
    with frozen(b):
        (a / "file").chmod(0o600)
        create(a / "new")
        lookers = [Child(mode_of, b / "file"), Child((b / "new").exists)]
        time.sleep(0.2)  # Give the kernel its chance to answer alone.
    assert [looker.result() for looker in lookers] == ["0o600", True]
