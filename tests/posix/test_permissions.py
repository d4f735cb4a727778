"""Owners, modes, groups and ACLs."""

import os

import machine
import pytest
from acls import ACCESS_ACL, DEFAULT_ACL, acl
from calls import (
    copy_file_range,
    create,
    fallocate,
    mode_of,
    names,
    opened,
    outcome,
    put,
    try_open,
    write_to,
)
from children import OTHER_USER, TEAM, USER, as_user
from contents import MIB


@pytest.fixture(autouse=True)
def _root():
    machine.need_root()


def allocate():
    with opened("file", os.O_WRONLY) as fd:
        fallocate(fd, 0, 0, MIB)


def copy_into():
    with opened("file") as source, opened("file", os.O_WRONLY) as target:
        copy_file_range(source, target, 2, 0, 10)


MODIFICATIONS = {
    "write": lambda: write_to("file", b"x"),
    "append": lambda: write_to("file", b"x", flags=os.O_APPEND),
    "truncate": lambda: os.truncate("file", 1),
    "open_truncating": lambda: os.close(os.open("file", os.O_WRONLY | os.O_TRUNC)),
    "fallocate": allocate,
    "copy_range": copy_into,
}


@pytest.mark.parametrize("how", MODIFICATIONS)
def test_modifying_a_file_drops_its_privileges(a, b, how):
    for uid, groups, before, after in [
        (USER, (), 0o6777, 0o777),
        (USER, (TEAM,), 0o6767, 0o2767),
        (0, (), 0o6777, 0o6777),
    ]:
        (a / "file").write_bytes(b"program")
        os.chown(a / "file", OTHER_USER, TEAM)
        (b / "file").chmod(before)
        assert mode_of(a / "file") == mode_of(b / "file") == oct(before)
        as_user(a, MODIFICATIONS[how], uid=uid, groups=groups)
        assert mode_of(a / "file") == mode_of(b / "file") == oct(after), (uid, groups)


@pytest.mark.parametrize("flags", [0, os.O_APPEND], ids=["write", "append"])
def test_write_drops_privileges_given_after_opening(a, b, flags):
    create(a / "file")
    with opened(a / "file", os.O_WRONLY | flags) as fd:
        (b / "file").chmod(0o4777)
        as_user(a, put, fd, b"x")
    assert mode_of(b / "file") == "0o777"


def test_chown_drops_privileges_of_files_only(here):
    create(here / "file")
    (here / "dir").mkdir()
    for name, before, after in [
        ("file", 0o6755, 0o755),
        ("file", 0o6745, 0o2745),
        ("dir", 0o6755, 0o6755),
    ]:
        (here / name).chmod(before)
        os.chown(here / name, USER, TEAM)
        assert mode_of(here / name) == oct(after)


def test_write_drops_capabilities(here):
    net_raw = bytes.fromhex("01000002 00200000 00000000 00000000 00000000")
    create(here / "file")
    (here / "file").chmod(0o777)
    for how, modify in MODIFICATIONS.items():
        (here / "file").write_bytes(b"program")
        os.setxattr(here / "file", "security.capability", net_raw)
        as_user(here, modify)
        assert os.listxattr(here / "file") == [], how


def test_setgid_directory_hands_down_its_group(here):
    os.chown(here, 0, TEAM)
    here.chmod(0o2777)
    as_user(here, os.mkdir, "dir")
    as_user(here, os.symlink, "target", "symlink")
    as_user(here, create, "outsider", 0o2755)
    as_user(here, create, "member", 0o2755, groups=[TEAM])
    assert {(here / name).lstat().st_gid for name in names(here)} == {TEAM}
    modes = [mode_of(here / name) for name in ("dir", "outsider", "member")]
    assert modes == ["0o2755", "0o755", "0o2755"]


def test_sticky_directory_protects_other_users_names(here):
    here.chmod(0o1777)
    as_user(here, create, "theirs", uid=OTHER_USER)
    as_user(here, create, "mine")
    assert as_user(here, outcome, os.unlink, "theirs") == "EPERM"
    assert as_user(here, outcome, os.rename, "theirs", "stolen") == "EPERM"
    assert as_user(here, outcome, os.rename, "mine", "theirs") == "EPERM"
    assert as_user(here, outcome, os.unlink, "mine") == "ok"


def test_supplementary_groups(here):
    many = [*range(60_000, 60_200), TEAM]
    (here / "team").mkdir()
    os.chown(here / "team", 0, TEAM)
    (here / "team").chmod(0o770)
    assert as_user(here, outcome, create, "team/file") == "EACCES"
    as_user(here, create, "team/file", groups=many)
    assert as_user(here, outcome, os.chown, "team/file", -1, TEAM, groups=many) == "ok"
    assert as_user(here, outcome, os.chown, "team/file", -1, 1, groups=many) == "EPERM"


def test_acl_and_mode_follow_each_other(here):
    create(here / "file")
    os.setxattr(here / "file", ACCESS_ACL, acl(6, 0, 0, mask=6, groups={TEAM: 6}))
    assert mode_of(here / "file") == "0o660"
    assert as_user(here, try_open, "file") == "EACCES"
    assert as_user(here, try_open, "file", os.O_RDWR, groups=[TEAM]) == "ok"
    (here / "file").chmod(0o640)
    assert os.getxattr(here / "file", ACCESS_ACL) == acl(6, 0, 0, mask=4, groups={TEAM: 6})
    assert as_user(here, try_open, "file", os.O_RDWR, groups=[TEAM]) == "EACCES"
    os.removexattr(here / "file", ACCESS_ACL)
    assert (os.listxattr(here / "file"), mode_of(here / "file")) == ([], "0o640")


def test_default_acl_is_inherited_in_place_of_the_umask(here):
    default = acl(7, 5, 0, mask=7, users={USER: 7})
    os.setxattr(here, DEFAULT_ACL, default)
    create(here / "file", 0o666)
    (here / "dir").mkdir()
    assert (mode_of(here / "file"), mode_of(here / "dir")) == ("0o660", "0o770")
    assert os.getxattr(here / "file", ACCESS_ACL) == acl(6, 5, 0, mask=6, users={USER: 7})
    assert os.getxattr(here / "dir", DEFAULT_ACL) == default
    assert as_user(here, outcome, create, "dir/file") == "ok"


@pytest.mark.parametrize(("groups", "mode"), [((), "0o750"), ((TEAM,), "0o2750")])
def test_acl_from_an_outsider_clears_setgid(here, groups, mode):
    create(here / "file")
    os.chown(here / "file", USER, TEAM)
    (here / "file").chmod(0o2755)
    as_user(here, os.setxattr, "file", ACCESS_ACL, acl(7, 5, 0, 5, {1: 5}), groups=groups)
    assert mode_of(here / "file") == mode


def test_trusted_attributes_are_hidden_from_users(here):
    os.setxattr(here, "trusted.secret", b"1")
    os.setxattr(here, "user.plain", b"2")
    assert as_user(here, os.listxattr, ".") == ["user.plain"]
    assert sorted(os.listxattr(here)) == ["trusted.secret", "user.plain"]
