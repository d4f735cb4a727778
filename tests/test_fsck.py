"""`fsck`, and the backups after which it is needed."""

import stat
import time

import machine
import pytest
from cluster import TARGETS, millrace
from contents import KIB, MIB, assert_all_hold, assert_holds, assert_unreadable, noise, write_files
from steady_writer import SteadyWriter, file_contents

SIZES = (100, 100 * KIB, MIB + 1, 6 * MIB)


def test_bad_chunks_are_named_and_mended_only_on_request(cluster):
    mount = cluster.mount()
    files = write_files(mount / "data", SIZES)
    odd = noise(1, 2 * MIB)
    (mount / "caf\udce9\x1b").write_bytes(odd)
    report = cluster.json("fsck", "--data")
    assert (report["ok"], report["chunks"]) == (True, {"total": 22, "missing": 0, "bad": 0})

    needle = odd[5000:][:64]
    assert cluster.flip(cluster.holders(needle)[0], needle)
    assert "all is well" in cluster.run("fsck").stdout
    assert 'Degraded:  "/caf' in (output := cluster.run("fsck", "--data", expect=1).stdout)
    assert output.isascii() and "\x1b" not in output
    report = cluster.json("fsck", "--data", expect=1)
    assert report["chunks"]["bad"] == 1
    assert report["files"] == {"lost": [], "degraded": ["/caf\ufffd\x1b"], "more": False}
    assert cluster.status()["bad_chunks"] == 0

    report = cluster.json("fsck", "--data", "--repair")
    assert (report["repair"]["reported_chunks"], report["chunks"]["bad"]) == (1, 0)
    assert len(cluster.holders(needle)) == 2

    cluster.stop("stored-0")
    report = cluster.json("fsck", expect=1)
    assert report["chunks"]["missing"] > 0
    assert (report["files"]["lost"], len(report["silent_targets"])) == ([], 1)
    assert "/data/file-3" in report["files"]["degraded"]
    assert_all_hold(mount / "data", files)


@pytest.mark.full
def test_a_lost_file_is_named_with_its_snapshot(cluster):
    mount = cluster.mount()
    files = write_files(mount / "data", SIZES)
    cluster.run("snapshot", "create", "millrace:///data", "v1")
    needle = files["file-3"][-64:]
    assert sum(cluster.flip(name, needle) for name in TARGETS) == 2
    for flags in ((), ("--repair",)):
        live, frozen = reversed(cluster.json("fsck", *flags, expect=1)["files"]["lost"])
        assert live == "/data/file-3"
        assert frozen.startswith("/data/.snapshots/v1")

    (mount / "data/file-3").unlink()
    cluster.run("snapshot", "delete", "millrace:///data", "v1")
    cluster.await_rest()
    cluster.run("fsck", "--data")


@pytest.mark.full
def test_data_that_moves_or_goes_meanwhile_is_no_fault(cluster):
    mount = cluster.mount()
    write_files(mount / "data", [2 * MIB] * 10)
    writer = SteadyWriter(cluster.mount())
    script = """for round in 1 2 3; do for layout in "--erasure 2+1" "--copies 2"; do
        head -c 5M /dev/urandom >"$1/new" && millrace layout set "$1" $layout --apply || exit
        done; done"""
    churn = machine.start("sh", "-c", script, "sh", mount / "data")
    while churn.poll() is None:
        cluster.run("fsck", "--data")
    assert churn.returncode == 0, churn.stdout.read()
    writer.finish()


def has_backup_warning(cluster):
    return any("meta backup" in warning for warning in cluster.status()["warnings"])


def test_backups_are_private_and_whole(cluster, scratch):
    assert has_backup_warning(cluster)
    assert cluster.status()["last_backup"] is None
    assert "No such file" in cluster.run("meta", "backup", scratch / "no/file", expect=1).stderr
    assert has_backup_warning(cluster)

    cluster.run("meta", "backup", f"{scratch}/all/backups/")
    newest = cluster.json("meta", "backup", scratch / "all/backups")
    first, second = sorted((scratch / "all/backups").iterdir())
    assert newest == {"path": str(second), "bytes": second.stat().st_size}
    assert stat.S_IMODE(first.stat().st_mode) == 0o600
    assert cluster.status()["last_backup"] and not has_backup_warning(cluster)

    restore = ("meta", "restore", "all/backups", "new")
    assert second.name in millrace(*restore, cwd=scratch).stdout
    assert "never replaces" in millrace(*restore, cwd=scratch, expect=1).stderr
    millrace("meta", "restore", first, cluster.path / "metad-0", expect=1)
    first.write_bytes(first.read_bytes()[:-1])
    millrace("meta", "restore", first, scratch / "torn", expect=1)
    assert not (scratch / "torn/identity.toml").exists()
    cluster.run("status", "--check")


def restore(cluster, backup, *mounts):
    for mount in mounts:
        millrace("umount", mount)
    cluster.destroy("metad-0")
    millrace("meta", "restore", backup, cluster.path / "metad-0")
    cluster.up()


@pytest.mark.full
def test_after_a_restore_no_id_is_reused_and_nothing_is_deleted_unasked(cluster, scratch):
    mount = cluster.mount()
    files = write_files(mount / "data", SIZES)
    cluster.run("meta", "backup", scratch / "backup")
    gone = files.pop("file-2")
    (mount / "data/file-2").unlink()
    later = write_files(mount / "later", SIZES, seed=1)
    inodes = {path.stat().st_ino for path in mount.rglob("*")}
    machine.eventually(lambda: not cluster.holders(gone[:64]))

    restore(cluster, scratch / "backup", mount)
    mount = cluster.mount("-o", "timeout=2")
    assert [path.name for path in mount.iterdir()] == ["data"]
    assert_all_hold(mount / "data", files)
    assert_unreadable(mount / "data/file-2")
    # A blob's id used again would meet the chunks of `later`, which refuse other bytes.
    new = write_files(mount / "new", SIZES, seed=2)
    assert not inodes & {path.stat().st_ino for path in (mount / "new").iterdir()}
    deleted = files.pop("file-3")
    (mount / "data/file-3").unlink()

    report = cluster.json("fsck", expect=1)
    assert (report["restored"], report["files"]["lost"]) == (True, ["/data/file-2"])
    assert "restored backup" in cluster.run("fsck", expect=1).stdout
    cluster.stop(*TARGETS)
    cluster.up()  # A target sweeps when it starts.
    cluster.stop("stored-2")
    assert "not accepted" in cluster.run("fsck", "--repair", expect=1).stderr
    cluster.up()
    time.sleep(3)
    needles = [deleted[:64], later["file-3"][:64]]
    assert [len(cluster.holders(needle)) for needle in needles] == [2, 2]

    report = cluster.json("fsck", "--repair", expect=1)
    assert (report["restored"], report["files"]["lost"]) == (False, ["/data/file-2"])
    machine.eventually(lambda: not any(map(cluster.holders, needles)))
    (mount / "data/file-2").unlink()
    cluster.await_rest()
    cluster.run("fsck", "--data")
    assert_all_hold(cluster.mount() / "data", files)
    assert_all_hold(cluster.mount() / "new", new)


@pytest.mark.parametrize(
    "change",
    [
        "layout set millrace:///data --erasure 2+1 --chunk-size 256K --apply",
        pytest.param(
            "layout set millrace:///data --copies 3 --stripe-width 1 --apply",
            marks=pytest.mark.full,
        ),
        pytest.param("target drain stored-0", marks=pytest.mark.full),
    ],
)
def test_data_that_has_moved_since_the_backup_is_found(cluster, scratch, change):
    mount = cluster.mount()
    files = write_files(mount / "data", SIZES)
    cluster.run("meta", "backup", scratch / "backup")
    cluster.run(*change.split())
    old_chunks_are_gone = {
        "2+1": lambda: len(cluster.holders(files["file-3"][:64])) == 1,
        "drain": lambda: cluster.target("stored-0")["used_bytes"] == 0,
    }
    for word in set(change.split()) & set(old_chunks_are_gone):
        machine.eventually(old_chunks_are_gone[word])

    restore(cluster, scratch / "backup", mount)
    report = cluster.json("fsck", "--repair")
    assert report["repair"]["accepted_restore"]
    assert report["repair"]["relocated_blobs"] > 0 or "--copies" in change
    cluster.await_rest()
    cluster.run("fsck", "--data")
    cluster.stop("stored-1")
    assert_all_hold(cluster.mount() / "data", files)


@pytest.mark.full
def test_a_backup_under_load_holds_all_that_was_acknowledged(cluster, scratch):
    writer = SteadyWriter(cluster.mount())
    writer.await_more()
    acknowledged = writer.acknowledged()
    cluster.run("meta", "backup", scratch / "backup")
    writer.await_more()
    writer.finish()

    # The mount outlives the metadata that it knows, and must do the restored one no harm.
    restore(cluster, scratch / "backup")
    assert cluster.json("fsck", "--data", "--repair")["repair"]["accepted_restore"]
    mount = cluster.mount()
    for number in range(acknowledged):
        assert_holds(mount / str(number), file_contents(number))
    files = write_files(writer.mount / "data", SIZES)
    cluster.await_rest()
    cluster.run("fsck", "--data")
    assert_all_hold(mount / "data", files)


@pytest.mark.full
def test_a_drive_that_was_replaced_since_the_backup(make_cluster, scratch):
    cluster = make_cluster("--targets", 2, "--copies", 1)
    mount = cluster.mount()
    data = noise(1, 6 * MIB)
    (mount / "file").write_bytes(data)
    cluster.run("meta", "backup", scratch / "backup")
    old = cluster.target("stored-0")["id"]
    cluster.up("--targets", 3)
    cluster.run("target", "drain", old)
    cluster.run("target", "remove", old)
    cluster.destroy("stored-0")
    cluster.up()

    restore(cluster, scratch / "backup", mount)
    assert "--dead" in cluster.run("fsck", "--repair", expect=1).stderr
    cluster.run("target", "remove", old, "--dead")
    assert cluster.json("fsck", "--repair")["repair"]["accepted_restore"]
    cluster.await_rest()
    assert_holds(cluster.mount() / "file", data)
