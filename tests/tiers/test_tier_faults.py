"""Kills in the middle, an S3 that misbehaves, and metadata that is restored."""

import itertools
import shutil
import time

import machine
import pytest
from cluster import DAEMONS, TARGETS, millrace
from cold_storage import (
    DATA,
    SIZES,
    add_tier,
    await_success,
    is_offloaded,
    offload,
    start,
    tier_of,
)
from contents import MIB, assert_all_hold, assert_holds, assert_unreadable, write_files
from s3_servers import refusal

VICTIMS = {"the targets": TARGETS, "metad": ("metad-0",), "all": DAEMONS}


def flipping(method, forward):
    status, headers, body = forward()
    if method == "GET" and status == 206:
        body = body[:-1] + bytes([body[-1] ^ 1])
    return status, headers, body


def cut_short(method, forward):
    status, headers, body = forward()
    if method == "GET" and status == 206:
        body = body[:-1]
        headers["Content-Length"] = len(body)
    return status, headers, body


def padding(method, forward):
    status, headers, body = forward()
    if method == "GET" and status == 206:
        body += bytes(8 * MIB)
        headers["Content-Length"] = len(body)
    return status, headers, body


def throttling(*_):
    return refusal(503, "SlowDown")


def hanging_up(*_):
    raise ConnectionResetError


def forgetting(method, forward):
    return (200, {}, b"") if method == "PUT" else forward()


def now_and_then(fault, period):
    turns = itertools.count()
    return lambda method, forward: (
        fault(method, forward) if next(turns) % period == 0 else forward()
    )


@pytest.fixture
def files(cluster):
    mount = cluster.mount()
    files = write_files(mount / "data", SIZES)
    millrace("umount", mount)
    return files


@pytest.mark.parametrize(
    ("victims", "method", "after"),
    [
        ("the targets", "PUT", False),
        ("metad", "GET", True),
        pytest.param("the targets", "GET", True, marks=pytest.mark.full),
        pytest.param("metad", "PUT", False, marks=pytest.mark.full),
        pytest.param("all", "PUT", True, marks=pytest.mark.full),
    ],
)
def test_a_kill_during_an_offload(cluster, s3, files, victims, method, after):
    reached = s3.hold(method, after)
    command = start(cluster, "tier", "offload", DATA, "cold")
    assert reached.wait(60)
    cluster.kill(*VICTIMS[victims])
    s3.behave()
    cluster.up()
    await_success(command)
    cluster.await_no_leak(0)
    assert_all_hold(cluster.mount() / "data", files)


@pytest.mark.parametrize("victims", ["all", pytest.param("the targets", marks=pytest.mark.full)])
def test_a_kill_during_a_recall_and_during_the_deletion(cluster, s3, files, victims):
    offload(cluster)
    reached = s3.hold("GET", after=True)
    command = start(cluster, "tier", "recall", DATA)
    assert reached.wait(60)
    cluster.kill(*VICTIMS[victims])
    s3.behave()
    reached = s3.hold("DELETE")
    cluster.up()
    await_success(command)
    assert reached.wait(60)
    s3.go_down()
    cluster.kill(*VICTIMS[victims])
    cluster.up()
    assert_all_hold(cluster.mount() / "data", files)
    assert tier_of(cluster)["dead_objects"] == 1
    s3.meddle = lambda _, forward: forward()
    machine.eventually(lambda: not s3.objects())
    cluster.run("fsck", "--data")


def test_the_targets_finish_without_the_command_and_without_one_of_them(cluster, s3, files):
    reached = s3.hold("PUT")
    command = start(cluster, "tier", "offload", DATA, "cold")
    assert reached.wait(60)
    machine.kill(command.pid)
    # Targets take turns at uploads, in the order of their ids.
    cluster.kill(min(cluster.members(), key=lambda target: target["id"])["name"])
    s3.behave()
    machine.eventually(lambda: tier_of(cluster)["bytes"] == sum(SIZES[1:]))
    assert_all_hold(cluster.mount() / "data", files)
    cluster.up()
    cluster.await_no_leak(0)
    machine.eventually(lambda: len(s3.objects()) == 1)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (flipping, "other bytes than it was sent"),
        pytest.param(hanging_up, "cannot reach S3", marks=pytest.mark.full),
        pytest.param(throttling, "SlowDown", marks=pytest.mark.full),
        pytest.param(forgetting, "NoSuchKey", marks=pytest.mark.full),
    ],
)
def test_an_offload_that_s3_fails_drops_nothing_and_goes_on_later(cluster, s3, files, fault, words):
    s3.meddle = fault
    assert words in cluster.run("tier", "offload", DATA, "cold", expect=1).stderr
    assert words in cluster.run("status", "--check", expect=1).stdout
    assert cluster.json("fsck", "--data")["blobs"]["offloaded"] == 0
    s3.behave()
    machine.eventually(lambda: cluster.used_bytes() == 0 and len(s3.objects()) == 1)
    assert_all_hold(cluster.mount() / "data", files)
    cluster.run("status", "--check")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (flipping, "do not match their checksums"),
        (hanging_up, "cannot reach S3"),
        pytest.param(throttling, "SlowDown", marks=pytest.mark.full),
        pytest.param(cut_short, "another range", marks=pytest.mark.full),
        pytest.param(padding, "another range", marks=pytest.mark.full),
    ],
)
def test_a_read_that_s3_fails_is_an_error_that_says_why(cluster, s3, files, scratch, fault, words):
    offload(cluster)
    mount = cluster.mount("-o", "timeout=3")
    hot = write_files(mount / "hot", [MIB])
    s3.meddle = fault
    assert_unreadable(mount / "data/file-2")
    logs = (scratch / "state/millrace").glob("*.log")
    assert words in "".join(log.read_text() for log in logs)
    assert_all_hold(cluster.mount() / "hot", hot)
    report = cluster.json("fsck", expect=1)
    assert "/data/file-5" in report["files"]["lost"]
    assert words in report["tier_failures"][0]
    s3.behave()
    assert_all_hold(mount / "data", files)
    cluster.run("fsck", "--data")


@pytest.mark.full
@pytest.mark.parametrize(
    ("fault", "words"), [(flipping, "checksums"), (hanging_up, "cannot reach S3")]
)
def test_a_recall_that_s3_fails_keeps_the_object(cluster, s3, files, fault, words):
    offload(cluster)
    s3.meddle = fault
    assert words in cluster.run("tier", "recall", DATA, expect=1).stderr
    cluster.run("fsck", "--repair", expect=1)
    assert is_offloaded(cluster, f"{DATA}/file-5")
    s3.behave()
    cluster.run("tier", "recall", DATA)
    machine.eventually(lambda: not s3.objects())
    assert_all_hold(cluster.mount() / "data", files)


@pytest.mark.parametrize("fault", [throttling, hanging_up])
def test_passing_trouble_costs_only_time(cluster, s3, files, fault):
    s3.meddle = now_and_then(fault, 3)
    offload(cluster)
    assert_all_hold(cluster.mount() / "data", files)
    cluster.run("tier", "recall", DATA)
    machine.eventually(lambda: not s3.objects())


def test_wrong_bytes_are_asked_for_again(cluster, s3, files):
    offload(cluster)
    s3.meddle = now_and_then(flipping, 1000)
    s3.requests.clear()
    assert_holds(cluster.mount() / "data/file-2", files["file-2"])
    assert len(s3.requests) > 1


@pytest.mark.full
def test_a_slow_s3_makes_no_target_look_dead(cluster, s3, files, scratch):
    def slowly(_, forward):
        time.sleep(2.5)  # A client passes over a target that is silent for 2 s.
        return forward()

    s3.meddle = slowly
    offload(cluster)
    assert_holds(cluster.mount() / "data/file-4", files["file-4"])
    assert "passed over" not in "".join(p.read_text() for p in scratch.glob("state/millrace/*"))


@pytest.mark.full
def test_a_read_outlasts_a_silent_s3_and_holds_up_no_other(cluster, s3, files, scratch):
    offload(cluster)
    mount = cluster.mount()
    hot = write_files(cluster.mount() / "hot", [4 * MIB])
    reached = s3.hold("GET")
    reader = machine.start("cp", mount / "data/file-5", scratch / "copy")
    assert reached.wait(60)
    assert_all_hold(mount / "hot", hot)
    machine.eventually(lambda: tier_of(cluster)["trouble"])
    assert reader.poll() is None
    s3.behave()
    await_success(reader)
    assert_holds(scratch / "copy", files["file-5"])


def test_fsck_finds_damage_within_an_object_and_an_object_that_is_gone(cluster, s3, files):
    offload(cluster)
    needle = files["file-5"][MIB : MIB + 64]

    def rotten(_, forward):
        status, headers, body = forward()
        return status, headers, body.replace(needle, bytes(64))

    s3.meddle = rotten
    cluster.run("fsck")
    report = cluster.json("fsck", "--data", expect=1)
    assert (report["chunks"]["bad"], report["files"]["lost"]) == (1, ["/data/file-5"])
    s3.meddle = lambda *_: refusal(404, "NoSuchKey")
    assert len(cluster.json("fsck", expect=1)["files"]["lost"]) == len(SIZES) - 1
    assert_unreadable(cluster.mount() / "data/file-2")
    machine.eventually(lambda: "NoSuchKey" in (tier_of(cluster)["trouble"] or ""))


def test_a_drive_is_replaced_beside_offloaded_data(cluster, files):
    offload(cluster)
    hot = write_files(cluster.mount() / "hot", SIZES, seed=1)
    cluster.destroy("stored-1")
    cluster.up()
    cluster.await_rest()
    cluster.run("tier", "recall", DATA)
    cluster.run("fsck", "--data")
    mount = cluster.mount()
    assert_all_hold(mount / "data", files)
    assert_all_hold(mount / "hot", hot)


def restore(cluster, backup):
    cluster.destroy("metad-0")
    millrace("meta", "restore", backup, cluster.path / "metad-0")
    cluster.up()


def test_a_restore_finds_what_was_offloaded_and_recalled_since(cluster, s3, files, scratch):
    cluster.run("tier", "offload", f"{DATA}/file-4", "cold")
    cluster.run("tier", "offload", f"{DATA}/file-5", "cold")
    cluster.run("meta", "backup", scratch / "backup")
    cluster.run("tier", "recall", DATA)
    offload(cluster)
    cluster.run("tier", "recall", f"{DATA}/file-5")
    machine.eventually(lambda: len(s3.objects()) == 1)

    restore(cluster, scratch / "backup")
    assert len(cluster.json("fsck", expect=1)["files"]["lost"]) == len(SIZES) - 1
    assert "fsck --repair" in cluster.run("tier", "recall", DATA, expect=1).stderr
    assert cluster.json("fsck", "--data", "--repair")["repair"]["accepted_restore"]
    assert_all_hold(cluster.mount() / "data", files)
    assert not is_offloaded(cluster, f"{DATA}/file-5")
    shutil.rmtree(cluster.mount() / "data")
    machine.eventually(lambda: not s3.objects())


@pytest.mark.full
def test_a_tier_that_the_backup_does_not_know_is_added_again(cluster, s3, files, scratch):
    cluster.run("tier", "remove", "cold")
    cluster.run("meta", "backup", scratch / "backup")
    add_tier(cluster, s3)
    offload(cluster)

    restore(cluster, scratch / "backup")
    assert cluster.json("fsck", "--repair", expect=1)["repair"]["accepted_restore"]
    add_tier(cluster, s3)
    s3.go_down()
    assert "could not be searched" in cluster.run("fsck", "--repair", expect=1).stderr
    s3.behave()
    cluster.run("fsck", "--data", "--repair")
    assert_all_hold(cluster.mount() / "data", files)
