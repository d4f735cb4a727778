"""Drives that die, rot and come back, with nobody there to help."""

import random
import re
import shutil
import time

import machine
import pytest
from contents import KIB, MIB, assert_all_hold, assert_holds, assert_unreadable, noise, write_files

# Inline, one chunk, and around the ends of a chunk and of a stripe of 4+2.
SIZES = (100, 100 * KIB, MIB, MIB + 1, 4 * MIB - 1, 4 * MIB, 4 * MIB + 1, 9 * MIB + 17)


def test_four_drives_of_eight_are_destroyed_two_at_a_time(make_cluster):
    cluster = make_cluster("--targets", 8, "--erasure", "4+2", "--repair-delay", "1s")
    files = write_files(cluster.mount() / "data", SIZES)
    cluster.run("snapshot", "create", "millrace:///data", "before")

    cluster.stop("stored-0", "stored-1")
    cluster.destroy("stored-0", "stored-1")
    cluster.await_down("stored-0", "stored-1")
    machine.eventually(lambda: cluster.run("fsck", expect=None).returncode == 0)
    machine.eventually(lambda: cluster.status()["blobs"]["degraded"] == 0)

    cluster.destroy("stored-2", "stored-3")
    mount = cluster.mount()
    assert_all_hold(mount / "data", files)
    assert_all_hold(mount / "data/.snapshots/before", files)
    assert cluster.json("fsck", expect=1)["files"]["lost"] == []


@pytest.mark.full
def test_with_too_many_lost_only_the_affected_files_fail_until_a_drive_returns(make_cluster):
    cluster = make_cluster("--targets", 8, "--erasure", "4+2")
    files = write_files(cluster.mount() / "data", [4 * MIB] * 10 + [100 * KIB] * 6 + [100])

    def holders(name):
        return {t["name"] for t in cluster.json("locate", f"millrace:///data/{name}")["targets"]}

    victims = sorted(holders("file-0"))[:3]
    lost = {name for name in files if holders(name) >= set(victims)}
    spared = {name: data for name, data in files.items() if name not in lost}
    assert len(spared) > 1
    cluster.stop(*victims)

    report = cluster.json("fsck", expect=1)
    assert set(report["files"]["lost"]) == {f"/data/{name}" for name in lost}
    machine.eventually(lambda: cluster.status()["blobs"]["lost"] == report["blobs"]["lost"])
    assert cluster.status()["health"] == "unavailable"
    mount = cluster.mount("-o", "timeout=1")
    assert_all_hold(mount / "data", spared)
    for name in lost:
        assert_unreadable(mount / "data" / name)

    cluster.destroy(*victims[1:])
    cluster.up()
    assert_all_hold(cluster.mount() / "data", files)
    cluster.await_rest()
    cluster.run("fsck", "--data")
    assert_all_hold(mount / "data", files)


@pytest.mark.full
@pytest.mark.parametrize("layout", [("--copies", 2), ("--erasure", "2+1")], ids=str)
def test_rot_that_nobody_has_read_is_found_and_mended(make_cluster, layout):
    cluster = make_cluster(*layout)
    data = noise(1, 6 * MIB)
    (cluster.mount() / "file").write_bytes(data)
    needle = data[3 * MIB + 5000 :][:64]
    holders = cluster.holders(needle)
    assert cluster.flip(holders[0], needle)
    assert cluster.json("fsck", "--data", expect=1)["chunks"]["bad"] == 1

    machine.eventually(lambda: len(cluster.holders(needle)) >= len(holders), seconds=120)
    cluster.await_rest()
    cluster.run("fsck", "--data")
    assert_holds(cluster.mount() / "file", data)


@pytest.mark.full
def test_a_drive_that_rots_all_over_gets_no_new_data(cluster):
    mount = cluster.mount()
    cluster.run("layout", "set", "millrace:///", "--chunk-size", "64K")
    files = write_files(mount / "data", [MIB] * 6)
    needles = [data[at:][:64] for data in files.values() for at in range(0, MIB, 64 * KIB)]
    assert sum(cluster.flip("stored-1", needle) for needle in needles) >= 32

    machine.eventually(lambda: cluster.target("stored-1")["failing"], seconds=120)
    assert "keeps failing" in cluster.run("status", "--check", expect=1).stdout
    machine.eventually(lambda: cluster.run("fsck", "--data", expect=None).returncode == 0)
    (cluster.mount() / "new").write_bytes(noise(1, 2 * MIB))
    shares = cluster.json("locate", "millrace:///new")["targets"]
    assert sorted(share["name"] for share in shares) == ["stored-0", "stored-2"]

    cluster.run("target", "reopen", "stored-1")
    cluster.await_rest()
    assert_all_hold(cluster.mount() / "data", files)


def swap_in(cluster, name, drive):
    cluster.stop(name)
    shutil.rmtree(cluster.path / name)
    drive.rename(cluster.path / name)


def test_a_target_that_returns_after_being_replaced_is_cleared(cluster, scratch):
    mount = cluster.mount()
    files = write_files(mount / "data", SIZES)
    old = cluster.target("stored-1")["id"]
    cluster.kill("stored-1")
    (cluster.path / "stored-1").rename(scratch / "old")
    cluster.up()
    cluster.await_rest()
    files |= write_files(mount / "data", SIZES[:4], seed=1)

    flags = ("--dir", scratch / "old", "--cluster", cluster.path, "--listen", "127.0.0.1:0")
    returned = machine.start("millrace-stored", *flags)

    def is_cleared():
        assert returned.poll() is None, returned.stdout.read()
        listed = [target for target in cluster.status()["targets"] if target["id"] == old]
        return [(target["stage"], target["used_bytes"]) for target in listed] == [("removed", 0)]

    machine.eventually(is_cleared)
    more = write_files(mount / "more", SIZES)
    assert is_cleared()
    cluster.run("fsck", "--data")
    assert_all_hold(cluster.mount() / "data", files)
    assert_all_hold(cluster.mount() / "more", more)


@pytest.mark.full
def test_a_replaced_drive_brings_back_what_it_alone_had(make_cluster, scratch):
    cluster = make_cluster("--copies", 1)
    data = noise(1, 6 * MIB)
    (cluster.mount() / "file").write_bytes(data)
    cluster.kill("stored-1")
    (cluster.path / "stored-1").rename(scratch / "old")
    cluster.up()
    assert cluster.json("fsck", expect=1)["files"]["lost"] == ["/file"]
    assert_unreadable(cluster.mount("-o", "timeout=1") / "file")

    swap_in(cluster, "stored-1", scratch / "old")
    cluster.run("target", "remove", "stored-1", "--dead")
    assert "stored-1 has been removed" in cluster.up().stdout
    assert_holds(cluster.mount() / "file", data)
    cluster.await_rest()
    cluster.destroy("stored-1")
    cluster.run("fsck", "--data")
    assert_holds(cluster.mount() / "file", data)


def test_a_silent_target_is_waited_for_and_a_dead_one_is_not(cluster):
    files = write_files(cluster.mount() / "data", SIZES[:5])
    cluster.stop("stored-2")
    machine.eventually(lambda: cluster.status()["blobs"]["degraded"] > 0)
    status = cluster.status()
    assert (status["health"], status["work"]["bytes_done"]) == ("degraded", 0)

    cluster.run("target", "remove", "stored-2", "--dead")
    cluster.await_rest()
    assert len(cluster.json("target", "list")["targets"]) == 2
    cluster.stop("stored-0")
    assert_all_hold(cluster.mount() / "data", files)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("victim", "fate"),
    [
        ("metad", "kill"),
        ("worker", "kill"),
        slow("source", "kill"),
        slow("destination", "kill"),
        slow("worker", "destroy"),
        slow("destination", "destroy"),
    ],
)
def test_a_daemon_dies_when_a_move_is_half_written(make_cluster, victim, fate):
    cluster = make_cluster("--targets", 1)
    data = noise(1, 16 * MIB)
    file = cluster.mount() / "file"

    # A writer that is held up ends its blob early, and a second blob would be rebalanced.
    def is_one_blob():
        file.write_bytes(data)
        cluster.await_no_leak(len(data))  # Until it hears of them, metad takes stored-0 for empty.
        return cluster.status()["blobs"]["total"] == 1

    machine.eventually(is_one_blob)
    cluster.up("--targets", 4)
    cluster.await_rest()

    # The first of the three empty targets does the work, and the last one holds it up.
    worker, destination, brake = sorted(cluster.members()[1:], key=lambda target: target["id"])
    names = {"source": "stored-0", "metad": "metad-0"}
    names |= {"worker": worker["name"], "destination": destination["name"]}
    cluster.freeze(brake["name"])
    flags = ("--cluster", cluster.path, "--erasure", "2+1", "--apply")
    command = machine.start("millrace", "layout", "set", "millrace:///file", *flags)
    machine.eventually(lambda: cluster.target(destination["name"])["used_bytes"] > 0)
    work = cluster.status()["work"]
    assert (work["convert_blobs"], work["bytes_left"]) == (1, len(data) * 3 // 2)
    getattr(cluster, fate)(names[victim])
    cluster.thaw(brake["name"])
    cluster.up()

    output = command.communicate()[0]
    assert command.returncode == 0, output
    cluster.await_no_leak(len(data) * 3 // 2)
    cluster.stop("stored-1")
    assert_holds(cluster.mount() / "file", data)


@pytest.mark.full
@pytest.mark.parametrize("victim", ["stored-0", "stored-2", "metad-0"])
def test_a_daemon_dies_again_and_again_during_a_drain(make_cluster, victim):
    cluster = make_cluster("--targets", 4)
    files = write_files(cluster.mount() / "data", [4 * MIB] * 40)
    cluster.await_rest()
    command = machine.start("millrace", "--cluster", cluster.path, "target", "drain", "stored-0")

    def has_moved_on():
        work = cluster.status()["work"]
        return command.poll() is not None or (work["bytes_done"] > 0 and work["drain_blobs"] > 0)

    for _ in range(3):
        machine.eventually(has_moved_on)
        cluster.kill(victim)
        cluster.up()
    output = command.communicate()[0]
    assert command.returncode == 0, output
    cluster.await_no_leak(2 * sum(map(len, files.values())))
    assert cluster.target("stored-0")["used_bytes"] == 0
    cluster.stop("stored-0", "stored-1")
    assert_all_hold(cluster.mount() / "data", files)


@pytest.mark.full
def test_daemons_and_drives_die_at_random_during_conversions(make_cluster):
    chance = random.Random(1)
    cluster = make_cluster("--targets", 6, "--erasure", "2+2", "--repair-delay", "1s")
    mount = cluster.mount()
    files = write_files(mount / "data", SIZES * 3)
    cluster.run("snapshot", "create", "millrace:///data", "before")
    layouts = [
        "--erasure 3+2",
        "--copies 3",
        "--erasure 2+2 --chunk-size 256K",
        "--copies 3 --stripe-width 2 --chunk-size 1M",
        "--erasure 4+2 --chunk-size 4M",
    ]
    for layout in layouts * 2:
        flags = ("--cluster", cluster.path, "--apply", *layout.split())
        command = machine.start("millrace", "layout", "set", "millrace:///data", *flags)
        time.sleep(chance.uniform(0, 0.5))
        victim = chance.choice(sorted(cluster.pids()))
        (cluster.kill if victim == "metad-0" or chance.random() < 0.5 else cluster.destroy)(victim)
        cluster.up()
        output = command.communicate()[0]
        assert command.returncode == 0, output
        cluster.await_rest()

    cluster.run("fsck", "--data")
    for reader in (mount, cluster.mount()):
        assert_all_hold(reader / "data", files)
        assert_all_hold(reader / "data/.snapshots/before", files)
    cluster.run("snapshot", "delete", "millrace:///data", "before")
    shutil.rmtree(mount / "data")
    cluster.await_no_leak(0)


def test_status_shows_a_repair_under_way(make_cluster):
    cluster = make_cluster("--targets", 5)
    mount = cluster.mount()
    cluster.run("layout", "set", "millrace:///", "--stripe-width", 1)
    write_files(mount / "data", [MIB] * 40)
    cluster.await_rest()

    cluster.stop("stored-0")
    cluster.freeze("stored-1")
    cluster.run("target", "remove", "stored-0", "--dead")
    progress = r"blobs? to repair; \d.* of \d.* moved, about \S.* left"
    machine.eventually(lambda: re.search(progress, cluster.run("status").stdout))
    status = cluster.status()
    assert (status["health"], status["blobs"]["degraded"] > 0) == ("degraded", True)
    assert status["work"]["bytes_left"] > 0
    cluster.thaw("stored-1")
    cluster.await_no_leak(2 * 40 * MIB)
