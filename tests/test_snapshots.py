"""Snapshots and clones, through the command line and mounts."""

import errno
import fcntl
import json
import os
import random
import shutil
import stat
import struct
import time

import machine
import pytest
from cluster import millrace
from contents import KIB, MIB, assert_holds, noise

# user::rw-, user:1234:r--, group::r--, mask::r--, other::---
ACL_ENTRIES = [(1, 6, -1), (2, 4, 1234), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in ACL_ENTRIES)


def populate(root):
    (root / "sub" / "closed").mkdir(parents=True)
    (root / "empty").touch()
    (root / "tiny \udcff\n").write_bytes(b"inline")
    (root / "sub" / "big").write_bytes(noise(1, 3 * MIB + 5))
    (root / "sub" / "closed" / "small").write_bytes(noise(2, 114660))
    with (root / "sparse").open("wb") as file:
        file.seek(5 * MIB)
        file.write(noise(3, 10 * KIB))
        file.truncate(9 * MIB)
    os.link(root / "sub" / "big", root / "twin")
    (root / "link").symlink_to("sub/big")
    os.mkfifo(root / "fifo")
    os.setxattr(root / "empty", "user.label", b"cat")
    os.setxattr(root, "user.source", b"camera")
    os.setxattr(root / "sparse", "system.posix_acl_access", ACL)
    os.setxattr(root, "system.posix_acl_default", ACL)
    (root / "sub" / "closed").chmod(0o555)
    os.utime(root / "sub", ns=(1, -(10**18)))


def describe(root):
    """All that a copy should keep, by relative path."""
    tree = {}
    for path in [root, *root.rglob("*")]:
        info = path.lstat()
        names = os.listxattr(path, follow_symlinks=False)
        tree[str(path.relative_to(root))] = (
            (info.st_mode, info.st_uid, info.st_gid, info.st_nlink, info.st_mtime_ns),
            (info.st_size, info.st_blocks),
            {name: os.getxattr(path, name, follow_symlinks=False) for name in names},
            hash(path.read_bytes()) if stat.S_ISREG(info.st_mode) else None,
            os.readlink(path) if path.is_symlink() else None,
        )
    return tree


def snapshot(*arguments, **options):
    return millrace("snapshot", *arguments, **options)


def report(*arguments):
    return json.loads(snapshot(*arguments, "--json").stdout)


def errno_of(call):
    with pytest.raises(OSError) as failure:
        call()
    return failure.value.errno


def test_snapshots_and_clones_keep_everything(cluster):
    mount = cluster.mount()
    data = mount / "data"
    populate(data)
    before = describe(data)
    made = report("create", data, "v1", "-m", "first\nof all")
    assert (made["name"], made["message"], made["files"]) == ("v1", "first\nof all", 8)
    assert report("list", data)["snapshots"] == [made]
    assert describe(data) == before
    millrace("clone", data, mount / "live")
    millrace("clone", data / "sparse", mount / "file")

    (data / "sub" / "big").write_bytes(b"overwritten")
    (data / "sparse").unlink()
    cluster.down()
    cluster.up()
    other = cluster.mount()
    frozen = other / "data" / ".snapshots" / "v1"
    assert describe(frozen) == before
    assert (frozen / "twin").stat().st_ino == (data / ".snapshots/v1/sub/big").stat().st_ino
    with (frozen / "sparse").open("rb") as file:
        assert os.lseek(file.fileno(), 0, os.SEEK_DATA) == 5 * MIB
        fcntl.flock(file, fcntl.LOCK_SH)

    millrace("clone", frozen, mount / "data" / "inner")
    assert describe(data / "inner") == before
    snapshot("restore", data, "v1")
    for copy in (other / "live", other / "data", data):
        assert describe(copy) == before
    assert describe(mount / "file")["."] == before["sparse"]
    assert report("create", data, "v2")["cloned_from"]["id"] == made["id"]
    assert snapshot("diff", data, "v1", "v2").stdout == ""


def test_a_snapshot_is_hidden_and_read_only(cluster):
    mount = cluster.mount()
    populate(mount / "data")
    snapshot("create", mount / "data", "v1")
    frozen = mount / "data" / ".snapshots" / "v1"
    assert ".snapshots" not in os.listdir(mount / "data")
    for change in (
        lambda: (frozen / "empty").open("ab"),
        (frozen / "new").touch,
        (frozen / "empty").unlink,
        (frozen.parent / "v2").mkdir,
        frozen.rmdir,
        lambda: frozen.chmod(0o700),
        lambda: os.truncate(frozen / "twin", 0),
        lambda: os.setxattr(frozen / "empty", "user.a", b""),
        lambda: (frozen / "empty").rename(mount / "out"),
    ):
        assert errno_of(change) == errno.EROFS
    assert errno_of(lambda: os.link(frozen / "empty", mount / "out")) == errno.EXDEV
    machine.run("cp", frozen / "twin", mount / "copy")
    assert_holds(mount / "copy", noise(1, 3 * MIB + 5))

    part = cluster.mount("--subdir", "/data/.snapshots/v1/sub")
    assert describe(part) == describe(frozen / "sub")
    assert os.getxattr(part / "closed", "system.millrace.path") == b"/data/.snapshots/v1/sub/closed"
    millrace("clone", part / "big", mount / "cloned")
    assert_holds(mount / "cloned", noise(1, 3 * MIB + 5))
    assert "stored-" in millrace("locate", part / "big").stdout


@pytest.mark.parametrize("flags", [(), ("-o", "no_epoch")])
def test_a_mount_sees_snapshots_come_and_go_at_once(cluster, flags):
    mount = cluster.mount(*flags)
    version = mount / ".snapshots" / "v"
    for number in range(5):
        assert not version.exists()
        assert os.listdir(version.parent) == []
        (mount / "file").write_text(str(number))
        snapshot("create", mount, "v")
        assert os.listdir(version.parent) == ["v"]
        for _ in range(3):
            assert (version / "file").read_text() == str(number)
        snapshot("delete", mount, "v")


def test_the_kernel_reads_a_snapshot_while_metad_is_frozen(cluster):
    mount = cluster.mount()
    populate(mount / "data")
    before = describe(mount / "data")
    snapshot("create", mount / "data", "v1")
    frozen = cluster.mount("--subdir", "/data/.snapshots/v1", "-o", "timeout=20")
    cluster.freeze("metad-0")
    assert describe(frozen) == before
    cluster.thaw("metad-0")


def test_deleting_frees_the_space_and_readers_get_estale(cluster):
    data = cluster.mount() / "data"
    data.mkdir()
    (data / "file").write_bytes(noise(1, 8 * MIB))
    snapshot("create", data, "v1")
    frozen = cluster.mount("--subdir", "/data/.snapshots/v1")
    machine.eventually(lambda: cluster.used_bytes() >= 16 * MIB)
    (data / "file").unlink()
    assert errno_of(data.rmdir) in (errno.ENOTEMPTY, errno.EBUSY)
    with (frozen / "file").open("rb", buffering=0) as file:
        snapshot("delete", data, "v1")
        data.rmdir()
        machine.eventually(lambda: cluster.used_bytes() == 0)
        assert errno_of(file.read) == errno.ESTALE
    assert errno_of(lambda: os.listdir(frozen)) == errno.ESTALE


def test_diff_goes_by_contents_and_not_by_where_they_lie(cluster):
    mount = cluster.mount()

    def write(name, contents):
        (mount / name).unlink(missing_ok=True)
        (mount / name).write_bytes(contents)
        os.utime(mount / name, ns=(1, 1))

    for name in ("moved", "disguised", "removed", "chmod", "fragmented"):
        write(name, noise(1, 2 * MIB))
    snapshot("create", mount, "1.0")
    write("moved", noise(1, 2 * MIB))
    write("disguised", noise(1, 2 * MIB)[:-1] + b"!")
    write("\x1b[2J", b"")
    (mount / "removed").unlink()
    (mount / "chmod").chmod(0o400)
    # Enough scattered writes for the file to be compacted.
    expected = bytearray(noise(1, 2 * MIB))
    with (mount / "fragmented").open("r+b", buffering=0) as file:
        for offset in range(0, 2 * MIB, KIB):
            os.pwrite(file.fileno(), b"x", offset)
            expected[offset] = ord("x")
    snapshot("create", mount, "007")
    assert report("diff", mount, "1.0", "007") == {
        "added": ["\x1b[2J"],
        "removed": ["removed"],
        "changed": ["chmod", "disguised", "fragmented"],
    }
    lines = snapshot("diff", mount, "1.0", "007").stdout
    assert "- removed\n" in lines and "M chmod\n" in lines and "\x1b" not in lines
    assert [item["name"] for item in report("list", mount)["snapshots"]] == ["1.0", "007"]
    assert_holds(mount / ".snapshots/1.0/fragmented", noise(1, 2 * MIB))
    assert_holds(mount / ".snapshots/007/fragmented", bytes(expected))


def test_refusals_say_why(cluster):
    mount = cluster.mount()
    (mount / "dir").mkdir()
    (mount / "file").touch()
    snapshot("create", mount, "v1")
    snapshot("create", mount / "dir", "inner")
    for arguments, words in [
        (("snapshot", "create", mount, "v1"), '"v1"'),
        (("snapshot", "create", mount, "a/b"), "name"),
        (("snapshot", "create", mount / "file", "v1"), "only directories"),
        (("snapshot", "restore", mount, "v9"), 'no snapshot named "v9"'),
        (("snapshot", "restore", mount, "v1"), "/dir"),
        (("snapshot", "delete", mount, "v9"), '"v9"'),
        (("snapshot", "list", mount / ".snapshots"), "without .snapshots"),
        (("clone", mount / "file", mount / "dir"), "exists"),
        (("clone", mount / ".snapshots", mount / "new"), ".snapshots/NAME"),
        (("clone", mount / "file", mount.parent / "new"), "not under a Millrace mount"),
    ]:
        assert words in millrace(*arguments, expect=1).stderr
    assert sorted(os.listdir(mount)) == ["dir", "file"]


def test_an_ordinary_user_versions_a_read_only_tree(cluster):
    machine.need_root()
    mount = cluster.mount()
    home, user = mount / "home", machine.as_ordinary_user()
    populate(home / "data")
    machine.run("chown", "-hR", f"{machine.NOBODY}:{machine.NOBODY}", home)
    (home / "data").chmod(0o555)
    before = describe(home / "data")
    machine.run(*user, "millrace", "snapshot", "create", home / "data", "v1")
    machine.run(*user, "millrace", "clone", home / "data/.snapshots/v1", home / "copy")
    assert describe(home / "copy") == before

    (mount / "secret").touch(mode=0o600)
    snapshot("create", mount, "all")
    frozen = mount / ".snapshots" / "all"
    assert "denied" in machine.run(*user, "cat", frozen / "secret", expect=1).stderr
    refusal = machine.run(*user, "millrace", "clone", frozen, home / "all", expect=1)
    assert "holds things that this user may not read" in refusal.stderr
    refusal = machine.run(*user, "millrace", "clone", mount, home / "all", expect=1)
    assert 'no permission to read "/secret"' in refusal.stderr


@pytest.mark.parametrize("victim", ["client", "metad"])
def test_a_kill_leaves_the_old_state_or_the_new(cluster, victim):
    mount = cluster.mount()
    data = mount / "data"
    (data / "0").mkdir(parents=True)
    for number in range(50):
        (data / "0" / str(number)).write_bytes(noise(number, number * 200))
    for number in range(1, 7):
        millrace("clone", data, data / str(number))
    whole = set(data.rglob("*"))
    clients = cluster.status()["clients"]
    started = time.monotonic()
    snapshot("create", data, "whole")
    millrace("clone", data, mount / "timing")
    usual, chance = (time.monotonic() - started) / 2, random.Random(1)

    def interrupt(*arguments):
        process = machine.start("millrace", *arguments)
        time.sleep(chance.uniform(0.2, 1.2) * usual)
        if victim == "client":
            process.kill()
        else:
            cluster.kill("metad-0")
            cluster.up()
        output = process.communicate()[0]
        assert victim == "client" or process.returncode == 0, output
        return process.returncode == 0

    def is_whole(root):
        same = {data / path.relative_to(root) for path in root.rglob("*")} == whole
        return same and (root / "6/5/4/0/49").read_bytes() == noise(49, 9800)

    for number in range(3 if victim == "client" else 1):
        frozen, copy = data / ".snapshots" / str(number), mount / str(number)
        if interrupt("snapshot", "create", data, number) or frozen.exists():
            assert is_whole(frozen)
        if interrupt("clone", data, copy) or copy.exists():
            assert is_whole(copy)
        (data / "extra").touch()
        if interrupt("snapshot", "restore", data, "whole"):
            assert not (data / "extra").exists()
        (data / "extra").unlink(missing_ok=True)
        assert is_whole(data)

    # Until its registration ends, a killed client holds space, and its last call may take effect.
    machine.eventually(lambda: cluster.status()["clients"] <= clients, seconds=120)
    for item in report("list", data)["snapshots"]:
        snapshot("delete", data, item["name"])
    for tree in mount.iterdir():
        shutil.rmtree(tree)
    machine.eventually(lambda: cluster.used_bytes() == 0, seconds=120)
    machine.eventually(lambda: cluster.status()["inodes"] == 1, seconds=120)


def test_o_tmpfile(cluster):
    mount = cluster.mount()
    contents = noise(1, MIB)
    for keep in (False, True):
        with open(os.open(mount, os.O_TMPFILE | os.O_RDWR, 0o640), "r+b", buffering=0) as file:
            file.write(contents)
            assert os.fstat(file.fileno()).st_nlink == 0
            assert os.listdir(mount) == []
            if keep:
                os.link(f"/proc/self/fd/{file.fileno()}", mount / "kept", src_dir_fd=file.fileno())
    assert_holds(cluster.mount() / "kept", contents)
    assert (mount / "kept").stat().st_nlink == 1
    (mount / "kept").unlink()
    machine.eventually(lambda: cluster.status()["inodes"] == 1)
