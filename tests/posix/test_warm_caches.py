"""Each kind of change, against each way of looking that may have been cached.

A look can refresh what the next one would have found stale, so each gets a tree of its own. A local
directory that goes through the same change says what should be seen.
"""

import contextlib
import os
import stat

import machine
import pytest
from acls import ACCESS_ACL, DEFAULT_ACL, acl
from calls import (
    KEEP_SIZE,
    PUNCH_HOLE,
    RENAME_EXCHANGE,
    attempt,
    copy_file_range,
    create,
    fallocate,
    opened,
    renameat2,
    try_open,
    write_to,
)
from children import TEAM, USER, as_user
from contents import KIB, MIB, noise

FILES = ("dir/file", "dir/large", "dir/linked", "other/linked", "dir/sub/deep")
PATHS = (*FILES, ".", "dir", "dir/sub", "dir/empty", "dir/symlink", "dir/new", "other", "other/new")
PATHS += ("other/new/deep",)
AN_ACL = acl(6, 4, 0, mask=6, users={USER: 6})


def build(top):
    for directory in ("dir/sub", "dir/empty", "other"):
        (top / directory).mkdir(parents=True)
    for name in ("dir/file", "dir/linked", "dir/sub/deep"):
        (top / name).write_text(name)
    (top / "dir/large").write_bytes(noise(1, 40 * KIB))
    os.link(top / "dir/linked", top / "other/linked")
    os.symlink("file", top / "dir/symlink")
    os.setxattr(top / "dir/file", "user.old", b"old")


def punch():
    with opened("dir/large", os.O_WRONLY) as fd:
        fallocate(fd, PUNCH_HOLE | KEEP_SIZE, 100, 20_000)


def copy_range():
    with opened("dir/large") as source, opened("dir/file", os.O_WRONLY) as target:
        assert copy_file_range(source, target, 30_000, 5, 2) == 30_000


def retarget_symlink():
    os.unlink("dir/symlink")
    os.symlink("large", "dir/symlink")


def move_and_then_change():
    os.rename("dir/file", "other/new")
    os.chmod("other/new", 0o600)
    write_to("other/new", b"longer than it was")


def unlink_and_then_change():
    os.unlink("other/linked")
    os.chmod("dir/linked", 0o600)


CHANGES = {
    "chmod": lambda: os.chmod("dir/file", 0o600),
    "chmod_directory": lambda: os.chmod("dir/sub", 0o700),
    "chmod_other_link": lambda: os.chmod("other/linked", 0o600),
    "chown": lambda: os.chown("dir/file", USER, TEAM),
    "chown_symlink": lambda: os.lchown("dir/symlink", USER, TEAM),
    "utime": lambda: os.utime("dir/file", (1, 2)),
    "acl": lambda: os.setxattr("dir/file", ACCESS_ACL, AN_ACL),
    "default_acl": lambda: os.setxattr("dir/sub", DEFAULT_ACL, AN_ACL),
    "first_xattr": lambda: os.setxattr("dir/large", "user.new", b"new"),
    "change_xattr": lambda: os.setxattr("dir/file", "user.old", b"new"),
    "remove_xattr": lambda: os.removexattr("dir/file", "user.old"),
    "link": lambda: os.link("dir/file", "other/new"),
    "unlink": lambda: os.unlink("dir/file"),
    "unlink_and_then_change": unlink_and_then_change,
    "mkdir": lambda: os.mkdir("dir/new"),
    "rmdir": lambda: os.rmdir("dir/empty"),
    "move_directory": lambda: os.rename("dir/sub", "other/new"),
    "replace_directory": lambda: os.rename("dir/sub", "dir/empty"),
    "replace_a_link": lambda: os.rename("dir/file", "other/linked"),
    "move_and_then_change": move_and_then_change,
    "exchange": lambda: renameat2("dir/sub", "other/linked", RENAME_EXCHANGE),
    "retarget_symlink": retarget_symlink,
    "overwrite": lambda: write_to("dir/large", b"patch", 5000),
    "write_other_link": lambda: write_to("other/linked", b"longer than it was"),
    "append": lambda: write_to("dir/file", b"more", flags=os.O_APPEND),
    "truncate": lambda: os.truncate("dir/large", 5000),
    "punch": punch,
    "copy_range": copy_range,
}


def summary(status):
    size = None if stat.S_ISDIR(status.st_mode) else status.st_size
    mtime = status.st_mtime if status.st_mtime < 1000 else "recent"
    return oct(status.st_mode), status.st_nlink, status.st_uid, status.st_gid, size, mtime


def list_with_attributes(path):
    return {entry.name: summary(entry.stat(follow_symlinks=False)) for entry in os.scandir(path)}


LOOKS_BY_PATH = {
    "stat": lambda path: summary(os.lstat(path)),
    "list": list_with_attributes,
    "read": lambda path: hash(path.read_bytes()),
    "xattrs": lambda path: {name: os.getxattr(path, name) for name in os.listxattr(path)},
}
LOOKS_BY_DESCRIPTOR = {
    "fstat": lambda fd: summary(os.fstat(fd)),
    "pread": lambda fd: hash(os.pread(fd, MIB, 0)),
}


def watch(top, look, stack):
    """Returns a function that looks at the whole tree."""
    if look in LOOKS_BY_PATH:
        return lambda: {path: attempt(LOOKS_BY_PATH[look], top / path) for path in PATHS}
    fds = {path: stack.enter_context(opened(top / path)) for path in (*FILES, "dir/sub")}
    return lambda: {path: attempt(LOOKS_BY_DESCRIPTOR[look], fd) for path, fd in fds.items()}


@pytest.mark.parametrize("change", CHANGES)
def test_change_is_seen_at_once(a, b, scratch, change):
    if change.startswith("chown"):
        machine.need_root()
    for look in (*LOOKS_BY_PATH, *LOOKS_BY_DESCRIPTOR):
        build(scratch / look)
        build(a / look)
        with contextlib.ExitStack() as stack:
            local, on_a, on_b = (watch(top / look, look, stack) for top in (scratch, a, b))
            for _ in range(2):
                assert on_a() == on_b() == local(), f"{look} before the change"
            for top in (scratch, a):
                with contextlib.chdir(top / look):
                    CHANGES[change]()
            assert on_b() == local(), f"{look} on the other mount"
            assert on_a() == local(), f"{look} on the mount that made the change"


def test_directory_times_follow_its_entries(a, b):
    (a / "dir").mkdir()
    for change in (create, os.unlink, os.mkdir, os.rmdir):
        os.utime(a / "dir", (1, 1))
        assert [(b / "dir").stat().st_mtime for _ in range(2)] == [1, 1]
        change(a / "dir/name")
        assert (b / "dir").stat().st_mtime > 1


DENYING_ACL = acl(7, 5, 5, mask=5, users={USER: 0})
REVOCATIONS = {
    "chmod": lambda path: os.chmod(path, 0o700),
    "chown": lambda path: os.chown(path, 0, USER),
    "acl": lambda path: os.setxattr(path, ACCESS_ACL, DENYING_ACL),
}


@pytest.mark.parametrize("victim", ["dir", "dir/file"])
@pytest.mark.parametrize("revocation", REVOCATIONS)
def test_access_ends_at_once(a, b, revocation, victim):
    machine.need_root()
    (a / "dir").mkdir(0o705)
    create(a / "dir/file", 0o705)
    for _ in range(2):
        assert as_user(b, try_open, "dir/file") == "ok"
    REVOCATIONS[revocation](a / victim)
    assert as_user(b, try_open, "dir/file") == "EACCES"


def test_acl_change_that_keeps_the_mode_is_seen_at_once(a, b):
    machine.need_root()
    create(a / "file")
    for bits, expected in [(4, "ok"), (0, "EACCES")] * 2:
        os.setxattr(a / "file", ACCESS_ACL, acl(6, 4, 0, mask=4, users={USER: bits}))
        os.stat(b / "file")
        assert as_user(b, try_open, "file") == expected
