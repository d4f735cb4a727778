"""`millrace sync` between local directories and a cluster."""

import contextlib
import fcntl
import os
import pty
import random
import re
import shutil
import signal
import subprocess
import threading

import machine
import pytest
from acls import ACCESS_ACL, DEFAULT_ACL, acl
from cluster import TARGETS, millrace
from contents import KIB, MIB, noise
from sync_trees import changes, describe, files_in, make_varied, sync, write


@pytest.fixture
def source(scratch):
    (scratch / "source").mkdir()
    return scratch / "source"


@pytest.fixture(params=["local", "cluster"])
def place(request, scratch, make_cluster):
    """Where a destination can be made."""
    return scratch if request.param == "local" else make_cluster().mount()


@pytest.fixture
def copy(place):
    return place / "copy"


def test_every_direction_keeps_everything(cluster, source, scratch):
    wanted = describe(make_varied(source))
    mount = cluster.mount()
    steps = [
        (source, "millrace:///new/first", mount / "new/first"),
        (mount / "new/first", mount / "second", mount / "second"),
        ("millrace:///second", scratch / "third", scratch / "third"),
        (scratch / "third", scratch / "fourth", scratch / "fourth"),
    ]
    for origin, destination, seen_at in steps:
        assert sync(origin, destination, "--cluster", cluster.path)["failed"] == 0
        assert describe(seen_at) == wanted
        for name in ("sparse-small", "sparse-large"):
            assert (seen_at / name).stat().st_blocks * 512 <= 64 * KIB
        assert changes(sync(origin, destination, "--delete", "--cluster", cluster.path)) == {}


def test_a_snapshot_as_the_source(cluster, source, scratch):
    wanted = describe(make_varied(source))
    data = cluster.mount() / "data"
    sync(source, data)
    millrace("snapshot", "create", data, "v1")
    shutil.rmtree(data / "many")
    (data / "extra").write_bytes(b"later")

    sync(data / ".snapshots/v1", scratch / "out")
    assert describe(scratch / "out") == wanted
    sync(data / ".snapshots/v1", data, "--delete")
    assert describe(data) == wanted
    assert "snapshot" in millrace("sync", source, data / ".snapshots/v1", expect=1).stderr


def test_where_links_lead_decides_whether_the_source_is_a_snapshot(cluster):
    data = write(cluster.mount() / "data", {"inner/file": b"1"})
    (data / "live").symlink_to("/data/inner")
    millrace("snapshot", "create", data, "v1")
    (data.parent / "latest").symlink_to("data/.snapshots/v1")

    into = ("millrace:///data", "--delete")
    refused = cluster.run("sync", "millrace:///data/.snapshots/v1/live", *into, expect=1)
    assert "inside" in refused.stderr and (data / "inner/file").exists()
    (data / "extra").write_bytes(b"later")
    cluster.run("sync", "millrace:///latest", *into)
    assert not (data / "extra").exists()


def test_only_what_changed_is_copied(source, copy):
    write(source, dict.fromkeys(("same", "grown", "touched", "mode", "xattr"), b"old"))
    os.setxattr(source / "xattr", "user.old", b"1")
    sync(source, copy)
    inodes = {name: (copy / name).stat().st_ino for name in ("same", "mode", "xattr")}

    write(source, {"grown": b"longer", "touched": b"new", "dir/added": b"x"})
    os.utime(source / "touched", ns=(1, 1))
    (source / "mode").chmod(0o400)
    os.removexattr(source / "xattr", "user.old")
    os.setxattr(source / "xattr", "user.new", b"2")
    assert changes(sync(source, copy)) == {"copied": 3, "updated": 2, "directories": 1}
    assert describe(copy) == describe(source)
    assert inodes == {name: (copy / name).stat().st_ino for name in inodes}


def test_random_changes(source, copy):
    chance = random.Random(4)

    def remove(path):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    for step in range(400):
        paths = sorted(path for path in source.rglob("*") if not path.is_symlink())
        path = chance.choice([source, *(p for p in paths if p.is_dir())]) / chance.choice("abcdef")
        files = [file for file in paths if file.is_file() and not file.is_relative_to(path)]
        remove(path)
        match chance.randrange(6):
            case 0 | 1:
                path.mkdir()
            case 2:
                path.symlink_to(chance.choice("abcdef"))
            case 3 if files:
                os.link(chance.choice(files), path)
            case 4:
                path.write_bytes(noise(step, chance.randrange(20_000)))
        if step % 20 == 19:
            sync(source, copy, "--delete")
            assert describe(copy) == describe(source), f"after step {step}"


def test_names_that_are_no_longer_one_file(source, copy):
    write(source, {"a": b"same"})
    os.link(source / "a", source / "b")
    sync(source, copy)
    (source / "b").unlink()
    shutil.copy2(source / "a", source / "b")
    (source / "b").chmod(0o600)
    sync(source, copy)
    assert describe(copy) == describe(source)


def test_deleting_is_only_on_request(source, copy):
    write(source, {"kept": b"1", "was-directory": b"2"})
    write(copy, {"extra": b"3", "old/deep/file": b"4", "was-directory/precious": b"5"})
    assert "--delete" in millrace("sync", source, copy, expect=1).stderr
    assert set(files_in(copy)) == {"kept", "extra", "old/deep/file", "was-directory/precious"}
    assert changes(sync(source, copy, "--delete")) == {"copied": 1, "deleted": 6}
    assert describe(copy) == describe(source)


def test_dry_run(source, copy):
    write(source, {"dir/new": b"1"})
    assert "copy dir/new" in millrace("sync", source, copy, "--dry-run").stdout
    assert not copy.exists()
    write(copy, {"extra/file": b"2"})
    before = describe(copy)
    *plan, _ = millrace("sync", source, copy, "--dry-run", "--delete").stdout.splitlines()
    assert sorted(plan) == ["copy dir/new", "create dir/", "delete extra", "delete extra/file"]
    assert describe(copy) == before


def test_links_in_the_destination_lead_nowhere(source, place, copy):
    outside = write(place / "outside", {"file": b"untouched"})
    before = describe(outside)
    write(source, {"dir/file": b"new", "file": b"new"})
    copy.mkdir()
    for name, target in (("dir", "../outside"), ("file", "../outside/file"), ("x", "../outside")):
        (copy / name).symlink_to(target)
    sync(source, copy, "--delete")
    assert describe(copy) == describe(source)
    assert describe(outside) == before


def test_a_default_acl_in_the_destination_is_not_inherited(source, copy):
    write(source, {"small": b"1", "large": noise(1, 5 * MIB), "dir/file": b"2"})
    copy.mkdir()
    os.setxattr(copy, DEFAULT_ACL, acl(7, 5, 5, mask=5, users={1234: 5}))
    sync(source, copy)
    assert ACCESS_ACL not in os.listxattr(copy / "small")
    assert describe(copy) == describe(source)


def test_overlapping_trees_are_refused(place):
    data = write(place / "data", {"inner/file": b"1"})
    (place / "alias").symlink_to("data")
    for destination in (data, data / "inner", data / "new/deeper", place / "alias/new"):
        assert "inside" in millrace("sync", data, destination, expect=1).stderr
    assert "inside" in millrace("sync", data / "inner", data, "--delete", expect=1).stderr
    assert files_in(data) == {"inner/file": b"1"}
    assert not (data / "new").exists()
    sync(data, place / "data-2")


def test_bad_arguments(cluster, source, scratch):
    write(source, {"file": b"1"})
    for bad in ("millrace://two", "ftp://host/x", "s3://", "s3://bucket/../x"):
        cluster.run("sync", source, bad, expect=2)
    for missing in (scratch / "missing", "millrace:///missing", source / "file"):
        assert "source" in cluster.run("sync", missing, scratch / "out", expect=1).stderr
    assert not (scratch / "out").exists()
    assert "Read-only" in millrace("sync", source, cluster.mount("--read-only"), expect=1).stderr


def test_an_ordinary_user(source, place):
    write(source, {"good": b"1", "secret": b"2", "closed/file": b"3", "read-only/old": b"4"})
    home = place / "home"
    write(home, {"copy/closed/precious": b"5"})
    if os.geteuid() == 0:
        machine.run("chown", "-R", f"{machine.NOBODY}:{machine.NOBODY}", home, source / "closed")
        (source / "good").chmod(0o4755)
    for name, mode in (("secret", 0), ("closed", 0), ("read-only", 0o555)):
        (source / name).chmod(mode)
    command = [*machine.as_ordinary_user(), "millrace", "sync", source, home / "copy", "--delete"]

    errors = machine.run(*command, expect=1).stderr
    assert re.search("secret.*Permission denied", errors)
    assert re.search("closed.*Permission denied", errors)
    assert set(files_in(home / "copy")) == {"good", "closed/precious", "read-only/old"}
    assert not (home / "copy/good").stat().st_mode & 0o4000

    (source / "read-only").chmod(0o755)
    (source / "read-only/old").rename(source / "read-only/new")
    (source / "read-only").chmod(0o555)
    assert "Copied 1 file " in machine.run(*command, expect=1).stdout
    assert os.listdir(home / "copy/read-only") == ["new"]
    assert (home / "copy/read-only").stat().st_mode & 0o777 == 0o555


@contextlib.contextmanager
def cannot_be_opened(path):
    """Holds a lease, for which whoever opens the file has to wait."""
    handler = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with path.open("rb") as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield
    signal.signal(signal.SIGIO, handler)


def test_metad_is_killed_meanwhile(cluster, source):
    write(source, {f"{i % 5}/{i}": noise(i, 50 * KIB) for i in range(1500)})
    copy = cluster.mount() / "copy"
    with cannot_be_opened(source / "0/5"):
        process = machine.start("millrace", "sync", source, copy)
        machine.eventually(lambda: any(copy.glob("*/*")))
        cluster.kill("metad-0")
    cluster.up()
    assert process.wait() == 0, process.stdout.read()
    assert describe(copy) == describe(source)


def test_the_source_is_never_written_to(place):
    outer = write(place / "outer", {"train/README": b"kept", "train/train/README": b"other"})
    assert "source itself" in millrace("sync", outer / "train", outer, expect=1).stderr
    assert files_in(outer)["train/README"] == files_in(outer)["README"] == b"kept"


def test_delete_spares_a_source_behind_a_bind_mount(scratch, source):
    machine.need_root()
    outer = write(scratch / "outer", {"inner/file": b"kept"})
    machine.run("mount", "--bind", outer / "inner", source)
    assert "source itself" in millrace("sync", source, outer, "--delete", expect=1).stderr
    assert files_in(outer) == {"inner/file": b"kept", "file": b"kept"}
    assert "destination itself" in millrace("sync", outer, source, expect=1).stderr


def test_a_mount_under_a_local_tree_is_left_alone(cluster, source):
    outer = source.with_name("outer")
    (outer / "mount").mkdir(parents=True)
    cluster.run("mount", outer / "mount")
    write(outer, {"mount/file": b"kept"})
    assert "Millrace mount" in millrace("sync", source, outer, "--delete", expect=1).stderr
    assert files_in(outer) == {"mount/file": b"kept"}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_interrupted(source, copy, how):
    files = {f"{i % 5}/{i}": noise(i, 6 * MIB if i % 100 == 0 else 50 * KIB) for i in range(1500)}
    write(source, files)
    with cannot_be_opened(source / "0/5"):
        process = machine.start("millrace", "sync", source, copy)
        machine.eventually(lambda: any(copy.glob("*/*")))
        process.send_signal(how)
    assert process.wait() == -how

    # A call that was already on its way may still land, but only whole.
    found = files_in(copy)
    assert all(data == files[name] for name, data in found.items())
    if copy.parent == source.parent:
        write(copy, {".millrace-sync-1234": b"half"})
    assert sync(source, copy)["copied"] <= len(files) - len(found)
    assert describe(copy) == describe(source)


def test_a_file_that_keeps_changing_is_never_torn(source, copy):
    size = 24 * MIB
    write(source, {"busy": bytes(size), "calm": b"1"})
    stop = threading.Event()

    def scribble():
        with (source / "busy").open("r+b", buffering=0) as file:
            turn = 0
            while not stop.is_set():
                turn += 1
                for offset in (0, size - 8):
                    os.pwrite(file.fileno(), turn.to_bytes(8), offset)

    writer = threading.Thread(target=scribble)
    writer.start()
    try:
        result = millrace("sync", source, copy, expect=None)
    finally:
        stop.set()
        writer.join()
    assert (copy / "calm").exists()
    if result.returncode == 0:
        data = (copy / "busy").read_bytes()
        assert int.from_bytes(data[:8]) - int.from_bytes(data[-8:]) in (0, 1)
    else:
        assert re.search("busy.*changed", result.stderr)
        assert not (copy / "busy").exists()


def test_small_files_share_blobs_and_dead_packs_are_rewritten(cluster, source, scratch):
    files = {str(i): noise(i, 3901) for i in range(4000)}
    cluster.run("sync", write(source, files), "millrace:///data")
    assert 0 < cluster.status()["blobs"]["total"] < 40
    machine.eventually(lambda: cluster.used_bytes() >= 2 * 4000 * 3901)

    for name in [name for name in files if int(name) % 10]:
        (source / name).unlink()
        del files[name]
    cluster.run("sync", source, "millrace:///data", "--delete")
    mount = cluster.mount()  # On a slow machine the packs are due only after the sync.
    machine.eventually(lambda: cluster.used_bytes() <= 2 * 2 * 400 * 4096)
    assert files_in(mount / "data") == files
    assert changes(sync(source, mount / "data")) == {}

    for name in [name for name in files if int(name) % 100]:
        (mount / "data" / name).unlink()
        del files[name]
    machine.eventually(lambda: cluster.used_bytes() <= 2 * 2 * 40 * 4096)
    assert files_in(cluster.mount() / "data") == files

    shutil.rmtree(mount / "data")
    machine.eventually(lambda: cluster.used_bytes() == 0)


def test_each_directory_keeps_its_layout(cluster, source):
    write(source, {"one/file": noise(1, 8 * KIB), "three/file": noise(2, 8 * KIB)})
    mount = cluster.mount()
    for name, copies in (("one", 1), ("three", 3)):
        (mount / name).mkdir()
        millrace("layout", "set", mount / name, "--copies", copies)
    sync(source, mount)
    for name, copies in (("one", 1), ("three", 3)):
        assert len(cluster.json("locate", mount / name / "file")["targets"]) == copies


def test_a_dead_target_is_gone_around(cluster, source, scratch):
    write(source, {str(i): noise(i, 114_660) for i in range(200)})
    cluster.run("sync", source, "millrace:///before")
    cluster.kill(TARGETS[0])
    cluster.run("sync", "millrace:///before", "millrace:///after")
    cluster.run("sync", "millrace:///after", scratch / "out")
    assert describe(scratch / "out") == describe(source)


def test_a_full_cluster_stops_it(make_cluster, source):
    cluster = make_cluster("--capacity", "32M")
    files = {str(i): noise(i, MIB) for i in range(100)}
    errors = cluster.run("sync", write(source, files), "millrace:///data", expect=1).stderr
    assert "stopped at" in errors
    found = files_in(cluster.mount() / "data")
    assert all(data == files[name] for name, data in found.items())


def test_progress_on_a_terminal(cluster, source):
    write(source, {str(i): noise(i, 100 * KIB) for i in range(10)})
    cluster.freeze(*TARGETS)
    ours, theirs = pty.openpty()
    command = ["millrace", "sync", source, "millrace:///data", "--cluster", cluster.path]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = b""
        while not re.search(rb"of 10 files, .* of 1000 KiB, .*/s, \w+ left", shown):
            shown += terminal.read(4096)
        cluster.thaw(*TARGETS)
        assert process.wait() == 0
