"""Growing and shrinking a cluster, and converting its data, while it is in use."""

import json

import machine
import pytest
from cluster import TARGETS, millrace
from contents import KIB, MIB, assert_all_hold, write_files
from steady_writer import SteadyWriter

SIZES = (100, 100 * KIB, MIB + 1, 6 * MIB)


def spread(cluster):
    fullness = [target["used_bytes"] / target["capacity_bytes"] for target in cluster.members()]
    return max(fullness) - min(fullness)


@pytest.mark.full
@pytest.mark.parametrize("layout", [("--copies", 2), ("--erasure", "2+1")], ids=str)
def test_a_drain_under_load(make_cluster, layout):
    cluster = make_cluster("--targets", 4, "--capacity", "8G", *layout)
    early = cluster.mount()
    files = write_files(early / "data", SIZES)
    cluster.run("snapshot", "create", "millrace:///data", "before")
    assert_all_hold(early / "data/.snapshots/before", {"file-1": files["file-1"]})
    writer = SteadyWriter(cluster.mount())
    writer.await_more()

    cluster.run("target", "drain", "stored-1")
    assert cluster.target("stored-1")["stage"] == "drained"
    cluster.run("target", "remove", "stored-1")
    cluster.destroy("stored-1")
    writer.await_more()
    cluster.run("fsck")
    writer.finish()

    cluster.await_rest()
    assert spread(cluster) <= 0.1
    writer.check(cluster.mount())
    for mount in (early, cluster.mount()):
        assert_all_hold(mount / "data/.snapshots/before", files)


@pytest.mark.parametrize(
    ("targets", "layout", "sizes"),
    [
        (3, "--copies 2", [3 * MIB] * 29),
        pytest.param(6, "--erasure 4+2", [8 * MIB] * 29, marks=pytest.mark.full),
    ],
    ids=["copies", "erasure"],
)
def test_a_nearly_full_cluster_grows_and_shrinks(make_cluster, targets, layout, sizes):
    cluster = make_cluster("--targets", targets, "--capacity", "64M", *layout.split())
    mount = cluster.mount()
    files = write_files(mount / "data", sizes)
    cluster.run("snapshot", "create", "millrace:///data", "before")
    machine.eventually(lambda: cluster.used_bytes() >= 0.9 * targets * 64 * MIB)

    def is_even():
        assert_all_hold(mount / "data", files)
        return spread(cluster) <= 0.1

    def await_even():
        machine.eventually(is_even, seconds=120)
        cluster.await_rest()
        machine.eventually(is_even)

    cluster.up("--targets", targets + 1)
    more = write_files(mount / "more", [MIB] * 4, seed=1)
    await_even()

    cluster.up("--targets", targets + 2)
    assert "(stored-0) is drained" in cluster.run("target", "drain", "stored-0").stdout
    cluster.run("target", "remove", "stored-0")
    await_even()
    cluster.run("fsck", "--data")
    mount = cluster.mount()
    assert_all_hold(mount / "data/.snapshots/before", files)
    assert_all_hold(mount / "more", more)


def test_what_would_make_data_unavailable_is_refused(make_cluster):
    cluster = make_cluster("--targets", 2)
    files = write_files(cluster.mount() / "data", SIZES)
    host = cluster.target("stored-0")["host"]
    for command, words in [
        (("target", "remove", "stored-0"), "drain"),
        (("target", "drain", "stored-0"), "target"),
        (("target", "drain", 99), "99"),
        (("target", "drain", "stored-9"), "target list"),
        (("node", "pause", "elsewhere"), "elsewhere"),
        (("layout", "set", "millrace:///data", "--erasure", "4+2"), "targets"),
    ]:
        assert words in cluster.run(*command, expect=1).stderr, command
    assert [(t["stage"], t["paused"]) for t in cluster.members()] == [("active", False)] * 2

    # The only host cannot be rebooted without an outage, so that is no reason to refuse.
    assert "cannot be read" in cluster.run("node", "pause", host).stderr
    assert cluster.run("target", "list").stdout.count("up,paused") == 2
    cluster.run("node", "resume", host)
    assert not any(target["paused"] for target in cluster.members())
    cluster.run("status", "--check")
    assert_all_hold(cluster.mount() / "data", files)


@pytest.mark.full
def test_a_stuck_drain_says_why_and_goes_on_when_it_can(make_cluster):
    cluster = make_cluster("--targets", 4, "--erasure", "2+1")
    files = write_files(cluster.mount() / "data", SIZES * 3)
    cluster.stop("stored-3")
    assert "the drain is stuck" in cluster.run("target", "drain", "stored-0", expect=1).stderr
    status = cluster.status()
    assert status["work"]["stuck_blobs"] > 0
    assert status["work"]["stuck_because"] in cluster.run("status").stdout
    assert cluster.target("stored-0")["stage"] == "draining"
    cluster.up()
    machine.eventually(lambda: cluster.target("stored-0")["stage"] == "drained")
    cluster.run("target", "reopen", "stored-0")
    assert cluster.target("stored-0")["stage"] == "active"
    cluster.await_rest()
    assert_all_hold(cluster.mount() / "data", files)


@pytest.mark.full
def test_the_last_copy_is_not_given_up_while_it_can_be_read(cluster):
    mount = cluster.mount()
    for name, copies in (("wide", 3), ("bare", 1)):
        (mount / name).mkdir()
        millrace("layout", "set", mount / name, "--copies", copies)
        write_files(mount / name, SIZES)
    assert "needs 3 targets" in cluster.run("target", "drain", "stored-0", expect=1).stderr
    assert "drain" in cluster.run("target", "remove", "stored-0", "--dead", expect=1).stderr
    cluster.stop("stored-0")
    assert "cannot be read" in cluster.run("target", "remove", "stored-0", "--dead").stderr


def stored_bytes(path):
    shares = json.loads(millrace("locate", path, "--json").stdout)["targets"]
    return sum(share["bytes"] for share in shares)


def test_apply_converts_a_tree_and_leaves_the_rest(cluster):
    mount = cluster.mount()
    (mount / "tree").mkdir()
    files = write_files(mount / "tree/deeper", SIZES)
    write_files(mount / "other", SIZES, seed=1)
    (mount / "tree/link").symlink_to("../other")
    cluster.run("snapshot", "create", "millrace:///tree", "before")

    layout = cluster.json("layout", "set", "millrace:///tree", "--erasure", "2+1", "--apply")
    assert (layout["erasure"], layout["copies"]) == ("2+1", None)
    assert layout["survives"] == {"targets": 1, "hosts": 0}
    for path in ("tree/deeper", "tree/deeper/file-0"):
        assert "2+1" in millrace("layout", "get", mount / path).stdout
    assert stored_bytes(mount / "tree/deeper/file-3") == 9 * MIB
    assert stored_bytes(mount / "tree/deeper/file-1") == 200 * KIB
    assert stored_bytes(mount / "other/file-3") == 12 * MIB
    assert_all_hold(mount / "tree/.snapshots/before/deeper", files)
    narrow = millrace("layout", "set", mount / "tree", "--stripe-width", 2, expect=1)
    assert "--copies" in narrow.stderr
    frozen = millrace("layout", "set", mount / "tree/.snapshots/before", "--apply", expect=1)
    assert "snapshot" in frozen.stderr

    millrace("layout", "set", mount / "tree", "--copies", 3)
    assert stored_bytes(mount / "tree/deeper/file-3") == 9 * MIB
    millrace("layout", "set", mount / "tree", "--apply")
    assert stored_bytes(mount / "tree/deeper/file-3") == 18 * MIB
    cluster.run("fsck", "--data")
    cluster.stop(*TARGETS[:2])
    assert_all_hold(cluster.mount() / "tree/deeper", files)


@pytest.mark.full
def test_a_stuck_conversion_says_why_and_goes_on_when_it_can(make_cluster):
    cluster = make_cluster("--capacity", "32M")
    files = write_files(cluster.mount() / "data", [4 * MIB] * 9)
    apply = ("layout", "set", "millrace:///data", "--copies", 3, "--apply")
    assert "add targets" in cluster.run(*apply, expect=1).stderr
    assert cluster.status()["work"]["convert_blobs"] > 0
    cluster.up("--targets", 5)
    cluster.await_no_leak(3 * 36 * MIB)
    assert_all_hold(cluster.mount() / "data", files)
