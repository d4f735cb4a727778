"""Tokens as people use them: the command, mounts, and what a mount hands to local processes."""

import os
import stat
import subprocess
import tomllib

import machine
import pytest
from cluster import Cluster, millrace
from contents import noise

USER = 1234


def token(cluster, scratch, *flags):
    """A client that has only the file that `token create` prints."""
    path = scratch / f"client-{len(list(scratch.glob('client-*.toml')))}.toml"
    with path.open("w") as file:
        command = ["millrace", "--cluster", cluster.path, "token", "create", *flags]
        subprocess.run(list(map(str, command)), stdout=file, check=True)
    return Cluster(path)


def handed_out(mountpoint, scratch, uid):
    """A client with what the mount gives a process of that user."""
    machine.need_root()
    become = ("setpriv", f"--reuid={uid}", f"--regid={uid}", "--groups=77")
    read = ("getfattr", "--only-values", "--absolute-names", "-n", "system.millrace.cluster")
    path = scratch / f"handed-{mountpoint.name}-{uid}.toml"
    path.write_text(machine.run(*become, *read, mountpoint).stdout)
    return Cluster(path)


@pytest.fixture
def teams(cluster):
    """The administrator's mount, with two directories that are open to all."""
    mount = cluster.mount()
    for team in "ab":
        (mount / "teams" / team).mkdir(parents=True)
        (mount / "teams" / team).chmod(0o777)
        (mount / "teams" / team / "data").write_bytes(noise(ord(team), 50_000))
    return mount / "teams"


def test_create_list_and_revoke(cluster, scratch):
    assert "no tokens" in cluster.run("token", "list").stdout
    nodes = token(cluster, scratch, "--name", "nodes", "--mount")
    token(cluster, scratch, "--name", "guest", "--user", "7:8,9", "--read-only", "--expires", "1d")
    token(cluster, scratch, "--name", "old", "--expires", "0")
    assert nodes.status()["health"] == "ok"

    cluster.run("token", "revoke", "nodes")
    assert "revoked" in nodes.run("layout", "get", "millrace:///", expect=1).stderr
    token(cluster, scratch, "--name", "nodes", "--mount").run("layout", "get", "millrace:///")

    def listed():
        tokens = cluster.json("token", "list")["tokens"]
        return sorted((one["name"], one["state"], one["mount"], one["read_only"]) for one in tokens)

    expected = [
        ("guest", "valid", False, True),
        ("nodes", "revoked", True, False),
        ("nodes", "valid", True, False),
        ("old", "expired", False, False),
    ]
    machine.eventually(lambda: listed() == expected)
    cluster.down()
    cluster.up()
    assert listed() == expected


def test_bad_input_makes_no_token(cluster, make_cluster, scratch):
    client = token(cluster, scratch, "--name", "taken", "--mount")
    for flags, status, words in [
        (("--name", "taken"), 1, "already a token"),
        (("--name", "a\nb"), 2, "printable"),
        (("--user", "no-such-user"), 1, "no user"),
        (("--user", "1:x"), 2, "UID:GID"),
        (("--user", "0", "--mount"), 2, "every user"),
        (("--path", "/absent"), 1, "No such file"),
        (("--path", "relative"), 2, "path in the cluster"),
    ]:
        result = cluster.run("token", "create", *flags, expect=status)
        assert words in result.stderr
        assert result.stdout == ""
    assert "no token named" in cluster.run("token", "revoke", "absent", expect=1).stderr
    for command in (("token", "create"), ("token", "list"), ("fsck",), ("target", "drain", 1)):
        assert "administrator" in client.run(*command, expect=1).stderr
    assert len(cluster.json("token", "list")["tokens"]) == 1
    insecure = make_cluster("--insecure", "--targets", 1)
    assert "insecure" in insecure.run("token", "create", expect=1).stderr
    insecure.run("bench", "--size", "4M", "--files", 20)


def test_secrets_are_only_in_private_files(cluster, scratch):
    client = token(cluster, scratch, "--mount")
    mount = client.mount()
    (mount / "file").write_bytes(noise(1, 50_000))
    cluster.run("meta", "backup", scratch / "backup")
    key = tomllib.loads((cluster.path / "cluster.toml").read_text())["key"]
    secrets = [key[:40], tomllib.loads(client.path.read_text())["token"][-30:]]
    assert key not in client.path.read_text()
    for pid in machine.own_processes():
        assert not any(secret in machine.proc(pid, "cmdline") for secret in secrets)
    millrace("umount", mount)
    holders = {
        path.name: stat.S_IMODE(path.stat().st_mode)
        for path in scratch.rglob("*")
        if path.is_file() and any(secret.encode() in path.read_bytes() for secret in secrets)
    }
    assert holders == dict.fromkeys(["cluster.toml", "up.toml", client.path.name], 0o600)


def test_mounts_with_confined_and_read_only_tokens(cluster, scratch, teams):
    confined = token(cluster, scratch, "--mount", "--path", "/teams/a")
    whole, part = confined.mount(), confined.mount("--subdir", "/teams/a")
    (part / "new").write_text("new")
    os.link(part / "new", part / "second")
    assert (whole / "teams/a/second").read_text() == "new"
    with pytest.raises(PermissionError):
        (whole / "teams/b/data").read_bytes()

    reader = token(cluster, scratch, "--mount", "--read-only").mount()
    assert (reader / "teams/b/data").read_bytes() == noise(ord("b"), 50_000)
    with pytest.raises(OSError, match="Read-only"):
        (reader / "teams/b/data").write_text("x")


def test_a_revoked_mount_fails_without_waiting(cluster, scratch, teams):
    mount = token(cluster, scratch, "--mount", "--name", "node").mount()
    cluster.run("token", "revoke", "node")
    with pytest.raises(PermissionError):
        (mount / "teams/a/data").read_bytes()
    millrace("umount", mount)


def test_a_mount_hands_out_only_what_it_shows_to_that_user(cluster, scratch, teams):
    (scratch / "source").mkdir()
    (scratch / "source/file").write_text("x")
    (teams / "a/private").mkdir(mode=0o700)
    (teams / "a/group").mkdir(mode=0o770)
    os.chown(teams / "a/group", 0, 77)
    (teams / "a/group").chmod(0o770)
    node = token(cluster, scratch, "--mount", "--name", "node")

    def store(client, path, **options):
        return client.run("sync", scratch / "source", f"millrace:///teams/{path}", **options)

    user = handed_out(node.mount("--subdir", "/teams/a"), scratch, USER)
    store(user, "a/group/mine")
    assert (teams / "a/group/mine/file").stat().st_uid == USER
    store(user, "a/private/mine", expect=1)
    store(user, "b/mine", expect=1)
    reader = handed_out(node.mount("--read-only"), scratch, 0)
    assert "read-only" in store(reader, "b/mine", expect=1).stderr.lower()

    # Not even root gets the key from a mount that has it.
    root = handed_out(teams.parent, scratch, 0)
    assert "key" not in tomllib.loads(root.path.read_text())
    root.run("token", "list", expect=1)

    cluster.run("token", "revoke", "node")
    assert "revoked" in store(user, "a/later", expect=1).stderr
    assert sorted(path.name for path in (teams / "b").iterdir()) == ["data"]


def test_sync_gives_its_files_to_the_tokens_user_whoever_runs_it(cluster, scratch, teams):
    (scratch / "source/inner").mkdir(parents=True)
    (scratch / "source/inner/file").write_text("x")
    (scratch / "source/inner").chmod(0o555)
    (teams / "a").chmod(0o777)
    user = token(cluster, scratch, "--user", f"{USER}:{USER}")
    for name in ("first", "second"):
        (scratch / "source" / name).touch()
        user.run("sync", scratch / "source", "millrace:///teams/a/copy")
    assert {path.stat().st_uid for path in (teams / "a/copy").rglob("*")} == {USER}


def test_a_users_own_token_is_handed_to_nobody_else(cluster, scratch, teams):
    mount = token(cluster, scratch, "--user", 4321).mount()
    handed_out(mount, scratch, 0).run("layout", "get", "millrace:///teams")
    with pytest.raises(AssertionError, match="Permission denied"):
        handed_out(mount, scratch, USER)


def test_others_read_a_partly_private_snapshot_through_a_mount(cluster, scratch, teams):
    machine.need_root()
    (teams / "a/secret").write_text("secret")
    (teams / "a/secret").chmod(0o600)
    cluster.run("snapshot", "create", teams / "a", "v1")
    become = ("setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups")
    machine.run(*become, "cmp", teams / "a/.snapshots/v1/data", teams / "a/data")
    machine.run(*become, "cat", teams / "a/.snapshots/v1/secret", expect=1)


def test_an_overlay_does_not_pass_on_the_token_of_whoever_mounted_it(scratch, teams):
    machine.need_root()
    overlay = scratch / "overlay"
    overlay.mkdir()
    layers = f"lowerdir={teams}/a:{teams}/b"
    machine.run("mount", "-t", "overlay", "-o", layers, "overlay", overlay)
    with pytest.raises(AssertionError, match="Permission denied"):
        handed_out(overlay, scratch, USER)
