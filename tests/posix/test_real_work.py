"""Whole programs, each of which checks its own results."""

import os
import shutil
import stat
from pathlib import Path

import machine
import pytest
from acls import ACCESS_ACL, DEFAULT_ACL, acl
from calls import run_quietly
from children import OTHER_USER, TEAM, USER
from contents import MIB, noise

pytestmark = [
    pytest.mark.full,
    pytest.mark.limit(900),
    pytest.mark.parametrize("kind", ["default"]),
]

REPOSITORY = Path(__file__).resolve().parents[2]


def need_program(name):
    machine.need(shutil.which(name), f"the Debian package {name}")


def test_git_clones_collects_and_checks(a, b):
    machine.need((REPOSITORY / ".git").exists(), "a git checkout")
    machine.run("git", "clone", "--no-local", REPOSITORY, a / "clone")
    machine.run("git", "gc", "--aggressive", "--prune=now", cwd=b / "clone")
    for mount in (a, b):
        machine.run("git", "fsck", "--full", "--strict", cwd=mount / "clone")
        assert run_quietly(mount / "clone", "git", "status", "--short") == ""


def test_rsync_there_and_back(scratch, a, b):
    machine.need_root()
    need_program("rsync")
    original = scratch / "original"
    shutil.copytree(Path(os.__file__).with_name("encodings"), original / "many")
    (original / "large").write_bytes(noise(1, 20 * MIB + 1))
    os.link(original / "large", original / "many/link")
    os.symlink("large", original / "symlink")
    os.mkfifo(original / "fifo")
    os.mknod(original / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    os.chown(original / "large", USER, TEAM)
    os.setxattr(original / "large", "user.note", b"kept")
    os.setxattr(original / "large", ACCESS_ACL, acl(7, 5, 0, mask=5, users={OTHER_USER: 5}))
    os.setxattr(original / "many", DEFAULT_ACL, acl(7, 5, 0, mask=7, groups={TEAM: 7}))
    (original / "large").chmod(0o6750)

    rsync = ["rsync", "-aHAX", "--modify-window=-1"]  # Times count to the nanosecond.
    machine.run(*rsync, f"{original}/", a / "copy")
    machine.run(*rsync, f"{b}/copy/", scratch / "back")
    for copy in (b / "copy", scratch / "back"):
        compare = [*rsync, "--checksum", "--delete", "--dry-run", "--itemize-changes"]
        assert machine.run(*compare, f"{original}/", copy).stdout == ""


@pytest.mark.parametrize(
    "job",
    [
        "--rw=write --bs=1M --size=128M",
        "--rw=randwrite --bsrange=4k-128k --size=32M",
        "--rw=randwrite --bs=4k --size=16M --ioengine=mmap",
        "--rw=randwrite --bs=64k --size=32M --ioengine=libaio --iodepth=16 --direct=1",
    ],
    ids=["sequential", "random", "mmap", "direct"],
)
def test_fio_verifies(scratch, a, b, job):
    need_program("fio")
    fio = ["fio", "--name=job", "--numjobs=2", "--verify=crc32c", "--verify_fatal=1", *job.split()]
    machine.run(*fio, f"--directory={a}", cwd=scratch)
    machine.run(*fio, f"--directory={b}", "--verify_only", cwd=scratch)


def test_dbench(a):
    need_program("dbench")
    output = machine.run("dbench", "--directory", a, "--timelimit", 20, 4).stdout
    assert "Throughput" in output
    assert "ERROR" not in output
    # dbench takes semaphore 0, a machine's first, for a failure.
    assert "failed" not in output.replace("failed to create barrier semaphore", "")
