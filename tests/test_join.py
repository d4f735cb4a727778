"""`init` and `join`: the files that they write, and what they refuse."""

import os
import shutil
import stat
import tomllib

import machine
import pytest
from cluster import millrace
from nodes import Node

KEY_FILE = "/etc/millrace/cluster.toml"


def init(path, metad="127.0.0.1"):
    machine.run("sh", "-c", 'millrace init --metad "$0" >"$1"', metad, path)
    return path


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def tree(top):
    return {
        path: (path.lstat().st_mode, path.lstat().st_uid, path.is_file() and path.read_bytes())
        for path in top.rglob("*")
    }


@pytest.fixture
def root(scratch):
    machine.need(shutil.which("systemd-analyze"), "systemd")
    return scratch / "root"


@pytest.fixture
def join(scratch, root):
    file = init(scratch / "cluster.toml")
    return lambda *flags, **options: millrace("join", file, "--root", root, *flags, **options)


@pytest.fixture
def node(scratch):
    node = Node(scratch, "node")
    node.shell("millrace init --metad 127.0.0.1 >cluster.toml")
    return node


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("a", "a:7700"),
        ("10.0.0.1:81", "10.0.0.1:81"),
        ("::1", "[::1]:7700"),
        ("[::1]:81", "[::1]:81"),
    ],
)
def test_init_prints_a_secret_file(scratch, typed, address):
    one, other = (init(scratch / name, typed) for name in ("one", "other"))
    assert mode(one) == 0o600
    one, other = (tomllib.loads(file.read_text()) for file in (one, other))
    assert one["metads"] == [address]
    assert all(one[key] != other[key] for key in ("cluster", "key", "certificate"))


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 2, "--metad HOST"),
        ("--metad a:0", 2, "HOST:PORT"),
        ("--metad a:http", 2, "HOST:PORT"),
        ("--metad 0.0.0.0", 2, "one address"),
        ("--metad a,b,c", 2, "need etcd"),
        ("--metad a,a --etcd https://e:1", 2, "twice"),
        ("--metad a,b --etcd e:1", 2, "is not like"),
        ("--metad a,b --etcd http://e:1 --etcd-ca /ca", 2, "need https"),
        ("--metad a,b --etcd https://e:1 --etcd-ca ca", 2, "whole path"),
        ("--metad a,b --etcd https://e:1 --etcd-key /key", 2, "go together"),
    ],
)
def test_init_refuses(flags, status, words):
    result = millrace("init", *flags.split(), expect=status)
    assert words in result.stderr
    assert result.stdout == ""


def test_join_again_adds_drives_and_keeps_the_rest(join, root):
    def settings(name):
        return tomllib.loads((root / f"etc/millrace/{name}.toml").read_text())

    join("--metad", "/srv/metad", "--drive", "/mnt/a", "--drive", "/mnt/b,c", umask=0o077)
    assert mode(root / KEY_FILE[1:]) == 0o600
    assert [mode(root / path) for path in ("etc/millrace", "mnt", "mnt/a")] == [0o755, 0o755, 0o700]
    with (root / "etc/millrace/stored-1.toml").open("a") as file:
        file.write("workers = 2  # Mine.\n")
    before = tree(root)
    join("--drive", "/mnt/b,c/", "--drive", "/mnt/a", "--metad", "/srv/metad")
    assert tree(root) == before

    join("--drive", "/mnt/new", "--drive", "/mnt/b,c", "--interface", "127.0.0.2")
    assert [
        (s["dir"], s["listen"]) for s in map(settings, ("stored-0", "stored-1", "stored-2"))
    ] == [
        ("/mnt/a", "127.0.0.1:7710"),
        ("/mnt/b,c", "127.0.0.2:7711"),
        ("/mnt/new", "127.0.0.2:7712"),
    ]
    assert settings("stored-1")["workers"] == 2
    assert settings("stored-1")["metrics"] == "127.0.0.2:8711"
    assert settings("metad") == {
        "cluster": KEY_FILE,
        "dir": "/srv/metad",
        "listen": "127.0.0.1:7700",
        "metrics": "127.0.0.1:8700",
        "name": "metad-0",
    }
    assert machine.own_processes() == []


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 2, "--drive DIR"),
        ("--drive /new --copies 3", 2, "go with --metad"),
        ("--metad /metad --copies 3 --erasure 4+2", 2, "not both"),
        ("--drive /new --interface l0", 1, 'did you mean "lo"'),
        ("--drive /new --interface 0.0.0.0", 2, "one address"),
        ("--drive /new --drive /new/", 2, "directory of its own"),
        ("--drive /new --drive /drive/inside", 2, "directory of its own"),
        ("--drive /new --drive /metad", 2, "directory of its own"),
        ("--drive /new --drive /..", 2, "directory of its own"),
        ("--drive /new --drive relative", 2, "absolute"),
        ("--drive /new --drive /it's", 2, "a quote"),
        ("--drive /new --drive /photos", 1, "not empty"),
        ("--drive /new --drive /photos/cat", 1, "Not a directory"),
        ("--drive /new --metad /second", 1, "already"),
    ],
)
def test_bad_input_changes_nothing(join, root, flags, status, words):
    join("--metad", "/metad", "--drive", "/drive")
    (root / "photos").mkdir()
    (root / "photos/cat").touch()
    before = tree(root)
    assert words in join(*flags.split(), expect=status).stderr
    assert tree(root) == before


def test_join_refuses_what_is_not_this_clusters(join, root, cluster, scratch):
    token = scratch / "token.toml"
    token.write_text(cluster.run("token", "create").stdout)
    flags = ("--root", root, "--drive", "/new")
    assert "has no key" in millrace("join", token, *flags, expect=1).stderr
    assert not root.exists()

    join("--drive", "/drive")
    cluster.down()
    shutil.move(cluster.path / "stored-0", root / "foreign")
    before = tree(root)
    assert "another cluster" in millrace("join", cluster.path, *flags, expect=1).stderr
    assert "another cluster" in join("--drive", "/foreign", expect=1).stderr
    assert tree(root) == before


def test_a_node_runs_programs_from_any_prefix(node):
    drive = "/mnt/nvme0/50% full"
    flags = ("--metad", "/mnt/ssd", "--drive", drive, "--drive", "/mnt/nvme1")
    node.run("millrace", "join", "cluster.toml", *flags, "--drive", "/mnt/more", "--erasure", "2+1")
    layout = node.json("layout", "get", "millrace:///", "--cluster", KEY_FILE)
    assert layout["copies"] is None
    unit = node.path("/etc/systemd/system/millrace-stored@.service")
    assert f"ExecStart={machine.programs()[2]} " in unit.read_text()

    units = ("millrace-metad.service", "millrace-stored@0.service")
    verify = ("env", "SYSTEMD_LOG_LEVEL=debug", "systemd-analyze", "verify", "--man=no", *units)
    assert node.run(*verify[2:]).stderr == ""
    understood = node.run(*verify).stdout
    assert f"RequiresMountsFor: {drive} " in understood
    assert f"ReadWritePaths: -{drive}\n" in understood
    assert "After: millrace-metad.service" in understood

    # Once the package is there its units take over, and the daemons keep running.
    before = node.daemons()
    node.run("apt", "install")
    node.run("millrace", "join", "cluster.toml", *flags)
    assert not unit.exists()
    assert node.daemons() == before
    node.run("systemctl", "restart", "millrace-*")
    assert len(node.daemons()) == 4


def test_a_drive_that_failed_to_mount_is_never_formatted(node):
    join = ("millrace", "join", "cluster.toml", "--metad", "/mnt/ssd", "--drive", "/mnt/nvme0")
    node.run(*join, "--copies", 1)
    node.run("systemctl", "stop", "millrace-*")
    for unit, drive in (("millrace-metad", "/mnt/ssd"), ("millrace-stored@0", "/mnt/nvme0")):
        node.run("mount", "-t", "tmpfs", "tmpfs", drive)  # As empty as a bare mountpoint.
        node.run("systemctl", "start", unit, expect=1)
        assert "Is its drive mounted?" in node.run(*join, expect=1).stderr
        assert f"has no data in {drive}" in node.run("millrace", "doctor", expect=1).stdout
        assert os.listdir(node.path(drive)) == []
        node.run("umount", drive)
    node.boot()
    node.run("millrace", "status", "--check", "--cluster", KEY_FILE)

    # After the node's system has been installed anew, its drives are taken as they are.
    node.run("systemctl", "stop", "millrace-*")
    node.shell("rm -r /etc/millrace && chown -R root /mnt")
    assert node.run(*join).stdout.count("kept") == 2
    assert [target["id"] for target in node.json("status", "--cluster", KEY_FILE)["targets"]] == [1]


def test_join_refuses_what_the_daemons_could_not_use(node):
    node.shell("millrace init --metad 192.0.2.1 >elsewhere.toml && mkdir -m 700 /mnt/closed")
    node.shell("chmod 644 cluster.toml")
    nobody = f"setpriv --reuid={machine.NOBODY}"
    for command, words in {
        "millrace join elsewhere.toml --metad /mnt/ssd": "not an address of this machine",
        "millrace join elsewhere.toml --drive /mnt/nvme0": "--interface",
        "millrace join cluster.toml --drive /mnt/closed/drive": "cannot enter",
        f"{nobody} millrace join cluster.toml --drive /mnt/nvme0": "only root",
    }.items():
        assert words in node.shell(command, expect=1).stderr
    assert not node.path("/etc/millrace").exists()


def test_without_systemd_join_says_what_to_run(node):
    node.run("rmdir", "/run/systemd/system")
    said = node.run("millrace", "join", "cluster.toml", "--metad", "/mnt/ssd").stdout
    assert "millrace-metad --config /etc/millrace/metad.toml" in said
    assert node.daemons() == {}


def test_join_again_leaves_a_strangers_drive_alone(join, root):
    join("--drive", "/mnt/a")
    shutil.rmtree(root / "mnt/a")
    (root / "mnt/a").mkdir()
    (root / "mnt/a/thesis").write_text("mine")
    before = tree(root)
    assert "Is its drive mounted?" in join("--drive", "/mnt/a", expect=1).stderr
    assert tree(root) == before


def test_join_refuses_a_device(join):
    assert "make a file system" in join("--drive", "/dev/nvme9n1", expect=2).stderr


def test_join_waits_for_the_drive_and_needs_only_to_pass_through_it(node):
    node.shell("echo 'tmpfs /mnt/ssd/ tmpfs mode=711 0 0' >>/etc/fstab")
    command = "millrace join cluster.toml --metad /mnt/ssd/metad"
    assert "is not mounted" in node.shell(command, expect=1).stderr
    assert list(node.path("/mnt/ssd").iterdir()) == []
    node.shell(f"mount /mnt/ssd; {command}")
    assert list(node.daemons()) == ["millrace-metad.service"]
