"""Daemons that die or freeze, and drives that return other bytes."""

import errno
import signal
import time

import machine
import pytest
from cluster import DAEMONS, TARGETS, mount_pid
from contents import KIB, MIB, assert_holds, assert_same, assert_unreadable, fails_with, noise
from steady_writer import SteadyWriter


@pytest.mark.parametrize("victims", [("metad-0",), ("stored-1",), TARGETS, DAEMONS], ids=str)
def test_a_mount_carries_on_after_kill_9(cluster, victims):
    writer = SteadyWriter(cluster.mount())
    writer.await_more()
    cluster.kill(*victims)
    cluster.up()
    writer.await_more()
    writer.finish()
    writer.check(cluster.mount())


def test_what_was_closed_or_synced_survives_the_death_of_everything(cluster):
    writer = SteadyWriter(cluster.mount())
    writer.await_more()
    machine.kill(mount_pid(writer.mount), *cluster.pids().values())
    assert "Errno" in writer.process.communicate()[0]
    cluster.up()
    writer.check(cluster.mount())


@pytest.mark.parametrize("failure", ["kill", "freeze"])
def test_work_goes_on_without_one_target(cluster, failure):
    writer, reader = SteadyWriter(cluster.mount()), cluster.mount()
    writer.await_more()
    getattr(cluster, failure)("stored-0")
    writer.await_more()
    writer.finish()
    writer.check(reader)

    # What was written meanwhile has both its copies, so another target can go instead.
    cluster.kill("stored-0")
    cluster.up()
    cluster.kill("stored-1")
    writer.check(cluster.mount())


@pytest.mark.parametrize(
    ("failure", "victims"),
    [("kill", TARGETS), ("freeze", TARGETS), ("kill", ("metad-0",))],
    ids=str,
)
def test_a_call_waits_and_can_be_interrupted(cluster, scratch, failure, victims):
    for directory, name in ((scratch, "original"), (cluster.mount(), "file")):
        (directory / name).write_bytes(noise(1, 2 * MIB))
    mount = cluster.mount()
    getattr(cluster, failure)(*victims)

    impatient = machine.start("cksum", mount / "file")
    time.sleep(1.5)
    assert impatient.poll() is None, impatient.stdout.read()
    impatient.send_signal(signal.SIGINT)
    assert impatient.wait(timeout=30) == -signal.SIGINT

    patient = machine.start("cmp", mount / "file", scratch / "original")
    time.sleep(0.5)
    assert patient.poll() is None, patient.stdout.read()
    cluster.thaw(*victims) if failure == "freeze" else cluster.up()
    assert patient.wait() == 0, patient.stdout.read()


@pytest.mark.parametrize("victims", [TARGETS, ("metad-0",)], ids=str)
def test_a_call_fails_with_eio_after_the_timeout(cluster, victims):
    data = noise(1, 100 * KIB)
    (cluster.mount() / "file").write_bytes(data)
    mount = cluster.mount("-o", "timeout=2")
    cluster.kill(*victims)
    for call in ((mount / "file").read_bytes, lambda: (mount / "new").write_bytes(data)):
        start = time.monotonic()
        with fails_with(errno.EIO):
            call()
        assert 1.5 < time.monotonic() - start < 60
    cluster.up()
    assert_holds(mount / "file", data)


def test_a_flipped_byte_is_masked_by_the_other_copy(cluster):
    data = noise(1, 12 * MIB)
    (cluster.mount() / "file").write_bytes(data)
    cluster.down()  # So that no cache hides the drive.
    # Every chunk gets one bad copy, now the first and now the second, whichever a reader prefers.
    for chunk in range(12):
        needle = data[chunk * MIB + 5000 :][:64]
        assert any(cluster.flip(name, needle) for name in TARGETS[:: 1 if chunk % 2 else -1])
    cluster.up()
    assert_holds(cluster.mount() / "file", data)
    # Whichever copies the reader has not reported, fsck does.
    cluster.run("fsck", "--data", "--repair")
    for chunk in range(12):
        assert len(cluster.holders(data[chunk * MIB + 5000 :][:64])) >= 2


def test_a_byte_flipped_in_every_copy_gives_eio(cluster):
    data = noise(1, 12 * MIB)
    (cluster.mount() / "file").write_bytes(data)
    cluster.down()
    bad = 6 * MIB + 5000
    assert sum(cluster.flip(name, data[bad:][:64]) for name in TARGETS) == 2
    cluster.up()
    path = cluster.mount() / "file"
    assert_unreadable(path)
    with path.open("rb") as file:
        assert_same(file.read(6 * MIB), data[: 6 * MIB])
        file.seek(7 * MIB)
        assert_same(file.read(), data[7 * MIB :])
