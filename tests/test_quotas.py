"""Quotas as people meet them: the command, mounts, `df`, and daemons that die."""

import errno
import json
import os
import shutil
import stat
import subprocess
import sys

import machine
import pytest
from cluster import millrace
from contents import KIB, MIB, assert_holds, fails_with, noise
from test_tokens import handed_out, token

CHURN = """
import itertools, os
for number in itertools.takewhile(lambda _: not os.path.exists("stop"), itertools.count()):
    os.mkdir(f"a/{number}")
    with open(f"a/{number}/file", "wb") as file:
        file.write(bytes(number % 7 * 2000))
    os.link(f"a/{number}/file", f"a/{number}/link")
    if number % 2:
        os.rename(f"a/{number}", f"b/{number}")
    if number % 3 == 1:
        os.unlink(f"{'ab'[number % 2]}/{number}/file")
"""


def used(path):
    quota = json.loads(millrace("quota", "get", path, "--json").stdout)
    return quota["used_bytes"], quota["used_files"]


def walked(path):
    inodes = {info.st_ino: info for info in map(os.lstat, path.rglob("*"))}
    return sum(info.st_size for info in inodes.values() if stat.S_ISREG(info.st_mode)), len(inodes)


def directories(mount, *names):
    for name in names:
        (mount / name).mkdir()
    return [mount / name for name in names]


def test_get_and_set(cluster):
    mount = cluster.mount()
    (team,) = directories(mount, "team")
    (team / "file").write_bytes(noise(1, MIB))
    (team / "link").symlink_to("file")
    report = {"path": "millrace:///team", "used_bytes": MIB, "used_files": 2}
    unlimited = report | {"limit_bytes": None, "limit_files": None}
    assert cluster.json("quota", "get", "millrace:///team") == unlimited
    assert "1 MiB of 4 MiB (25%)" in millrace("quota", "set", team, "--bytes", "4M").stdout
    assert cluster.json("quota", "set", "millrace:///team", "--files", 10**10) == report | {
        "limit_bytes": 4 * MIB,
        "limit_files": 10**10,
    }
    assert "already beyond" in millrace("quota", "set", team, "--files", 1).stderr
    removed = cluster.json("quota", "set", "millrace:///team", "--bytes", "none", "--files", 0)
    assert removed == unlimited

    millrace("snapshot", "create", team, "v1")
    for path, words in [
        (team / "file", "only a directory"),
        (team / "missing", "No such file"),
        (team / ".snapshots/v1", "a snapshot has no quota"),
    ]:
        assert words in millrace("quota", "get", path, expect=1).stderr
        assert words in millrace("quota", "set", path, "--files", 1, expect=1).stderr


def test_writers_on_two_mounts_stop_at_the_limit_and_leak_nothing(cluster):
    one, two = cluster.mount(), cluster.mount()
    directories(one, "team")
    millrace("quota", "set", one / "team", "--bytes", "3M", "--files", 5)
    block = noise(1, MIB)
    for number, mount in enumerate([one, two, one]):
        (mount / f"team/{number}").write_bytes(block)
    with fails_with(errno.EDQUOT):
        (two / "team/short").write_bytes(b"x")
    endless = os.open(one / "team/endless", os.O_WRONLY | os.O_CREAT)
    with fails_with(errno.EDQUOT):
        for _ in range(1024):
            os.write(endless, block)
    with fails_with(errno.EDQUOT):
        os.close(endless)
    with fails_with(errno.EDQUOT):
        (two / "team/directory").mkdir()
    assert used(one / "team") == walked(one / "team") == (3 * MIB, 5)
    cluster.await_no_leak(2 * 3 * MIB)

    (one / "team/0").unlink()
    (two / "team/again").write_bytes(block)
    assert_holds(one / "team/again", block)


def test_df(cluster):
    mount = cluster.mount()
    team, _ = directories(mount, "team", "team/below")
    (team / "file").write_bytes(noise(1, MIB))
    millrace("quota", "set", team, "--bytes", "10M", "--files", 100)
    subdir = cluster.mount("--subdir", "/team")
    confined = token(cluster, cluster.path.parent, "--mount", "--path", "/team").mount()

    def df(path):
        report = machine.run("df", "-B1", "--output=size,used,avail,itotal,iused", path).stdout
        return [int(word) for word in report.splitlines()[1].split()]

    for path in (subdir, subdir / "below", subdir / "file", team, confined / "team"):
        assert df(path) == [10 * MIB, MIB, 9 * MIB, 100, 2]
    assert min(df(mount)[0], df(confined)[0]) > 10 * MIB
    millrace("quota", "set", team, "--bytes", "512K")
    assert df(subdir)[:3] == [512 * KIB, 512 * KIB, 0]
    millrace("quota", "set", team, "--bytes", "1E")
    assert df(subdir)[0] == 1 << 60
    assert df(subdir)[2] <= len(cluster.members()) * shutil.disk_usage(cluster.path).total


def test_renames_links_clones_and_restores(cluster):
    mount = cluster.mount()
    a, b, tree = directories(mount, "a", "b", "a/tree")
    (tree / "file").write_bytes(noise(1, 100 * KIB))
    os.link(tree / "file", tree / "link")
    assert used(a) == (100 * KIB, 2)
    millrace("snapshot", "create", a, "v1")

    millrace("quota", "set", b, "--bytes", "150K")
    millrace("clone", tree, b / "clone")
    for source in (tree, tree / "file", a / ".snapshots/v1"):
        assert 'on "/b"' in millrace("clone", source, b / "second", expect=1).stderr
    with fails_with(errno.EDQUOT):
        tree.rename(b / "tree")
    with fails_with(errno.EDQUOT):
        os.link(tree / "file", b / "link")
    millrace("quota", "set", b, "--bytes", "200K")
    tree.rename(b / "tree")
    assert (used(a), used(b)) == ((0, 0), (200 * KIB, 4))

    millrace("quota", "set", a, "--bytes", "99K")
    assert "quota" in millrace("snapshot", "restore", a, "v1", expect=1).stderr
    millrace("quota", "set", a, "--bytes", "100K")
    millrace("snapshot", "restore", a, "v1")
    with fails_with(errno.EDQUOT):
        (a / "more").write_bytes(b"x")
    for path in (a, b, mount):
        assert used(path) == walked(path)
    cluster.run("fsck")


def test_sync_says_why_it_stops_and_a_full_tree_takes_snapshots(cluster, scratch):
    mount = cluster.mount()
    (team,), (source,) = directories(mount, "team"), directories(scratch, "source")
    for number in range(50):
        (source / str(number)).write_bytes(noise(number, KIB))
    millrace("quota", "set", team, "--bytes", "49K")
    assert "quota of 49 KiB" in millrace("sync", source, team, expect=1).stderr
    assert used(team) == walked(team)
    millrace("quota", "set", team, "--bytes", "50K")
    millrace("sync", source, team)
    millrace("snapshot", "create", team, "v1")
    assert used(mount) == (50 * KIB, 51)


def test_who_may_set_one(cluster, scratch):
    machine.need_root()
    mount = cluster.mount()
    team, _ = directories(mount, "team", "team/member")
    os.chown(team, 1234, 1234)
    lead, member = handed_out(mount, scratch, 1234), handed_out(mount, scratch, 1235)
    confined = token(cluster, scratch, "--mount", "--path", "/team")
    reader = token(cluster, scratch, "--mount", "--read-only")
    for client, path, words in [
        (lead, "team", "owner of the directory above"),
        (member, "team/member", "owner of the directory above"),
        (confined, "team", "its own top directory"),
        (confined, "", "outside"),
        (reader, "team", "read"),
    ]:
        refused = client.run("quota", "set", f"millrace:///{path}", "--files", 9, expect=1)
        assert words in refused.stderr
    for client in (lead, confined):
        client.run("quota", "set", "millrace:///team/member", "--files", 9)
    for client in (member, reader, confined):
        assert client.json("quota", "get", "millrace:///team")["limit_files"] is None
    confined.run("quota", "get", "millrace:///", expect=1)


@pytest.mark.parametrize("metads", [1, 3])
def test_usage_and_limits_outlive_metad(make_cluster, metads):
    cluster = make_cluster("--metads", metads)
    mount = cluster.mount()
    a, b, full = directories(mount, "a", "b", "full")
    (full / "only").touch()
    millrace("quota", "set", full, "--files", 1)
    churn = subprocess.Popen([sys.executable, "-c", CHURN], cwd=mount)
    for _ in range(2):
        goal = len(os.listdir(b)) + 20
        machine.eventually(lambda goal=goal: len(os.listdir(b)) >= goal)
        cluster.kill(cluster.leader())
        if metads > 1:
            cluster.leader()
        cluster.up()
    (mount / "stop").touch()
    assert churn.wait() == 0
    for path in (a, b, mount):
        assert used(path) == walked(path)
    with fails_with(errno.EDQUOT):
        (full / "another").touch()
    cluster.run("fsck")
    assert not any("counting the usage" in log.read_text() for log in cluster.path.glob("*.log"))
