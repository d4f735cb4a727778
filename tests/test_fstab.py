"""Mounting through mount(8), and so through `millrace` as its helper."""

import errno

import machine
import pytest
from cluster import mount_pid
from contents import fails_with
from nodes import Node


@pytest.fixture
def node(scratch):
    node = Node(scratch, "node")
    node.shell("apt install && millrace up /mnt/ssd --targets 1 && mkdir /mnt/data /mnt/part")
    return node


def test_fstab_lines_mount(node):
    node.path("/etc/fstab").write_text(
        "/mnt/ssd/cluster.toml /mnt/data millrace "
        "defaults,_netdev,nofail,relatime,x-systemd.mount-timeout=30,timeout=60 0 0\n"
        "/mnt/ssd/cluster.toml /mnt/part fuse.millrace noauto,ro,noexec,subdir=/sets,"
        "cache_dir=/mnt/ssd/cache,cache_size=1G 0 0\n"
    )
    node.shell("mount -a && mkdir /mnt/data/sets && echo text >/mnt/data/sets/file")
    node.shell("mount -a && mount /mnt/part")
    assert node.path("/mnt/part/file").read_text() == "text\n"
    with fails_with(errno.EROFS):
        node.path("/mnt/part/new").touch()
    assert "Warmed 1 file" in node.run("millrace", "warm", "/mnt/part").stdout
    assert "noexec" in node.run("findmnt", "/mnt/part").stdout
    assert "FUSE" in node.path("/var/log/millrace/mnt-data.log").read_text()

    machine.kill(mount_pid("/mnt/data"))
    node.run("mount", "/mnt/data")
    assert node.path("/mnt/data/sets/file").read_text() == "text\n"
    assert len(node.run("findmnt", "-n", "/mnt/data").stdout.splitlines()) == 1
    pid = mount_pid("/mnt/data")
    node.run("umount", "/mnt/data")
    machine.eventually(lambda: not machine.is_alive(pid))


def test_the_flags_and_exit_statuses_of_mount(node):
    mount = "mount -t millrace /mnt/ssd /mnt/data"
    for command, status, words in [
        (f"{mount} -o frobnicate", 1, "frobnicate"),
        (f"{mount} -o timeout=soon", 1, "seconds"),
        (f"{mount} -o subdir=/absent", 32, "/absent"),
        ("mount -t millrace /absent.toml /mnt/data", 32, "/absent.toml"),
        ("mount -f -t millrace /absent.toml /mnt/data", 32, "/absent.toml"),
        ("mount.millrace /mnt/ssd", 1, "Usage"),
        ("mount.millrace /mnt/ssd /mnt/data -z", 1, "Usage"),
        ("mount.millrace /mnt/ssd /mnt/data -o remount", 1, "unmount it"),
        ("mount.millrace --help", 0, "/etc/fstab"),
        (f"{mount} -f -v -r", 0, "--read-only"),
    ]:
        result = node.shell(command, expect=status)
        assert words in result.stdout + result.stderr
        node.run("findmnt", "/mnt/data", expect=1)
    node.shell(f"{mount} -n -s -o frobnicate,nosuid && touch /mnt/data/file")
    assert "already" in node.shell(mount, expect=32).stderr
