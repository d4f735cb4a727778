"""Troubles that give no error until it is too late, and so must show in `status --check`."""

import os
import signal

import machine
import pytest
from cluster import mount_pid
from contents import MIB, noise
from nodes import Node
from scraping import endpoints, get


def test_metads_drive_is_filling(scratch):
    node = Node(scratch, "store1")
    node.shell("""
        mount -t tmpfs -o size=512m tmpfs /mnt/ssd
        millrace up /mnt/ssd/cluster --targets 1""")
    check = ("millrace", "status", "--check", "--cluster", "/mnt/ssd/cluster")
    assert "metad's drive has" not in node.run(*check).stdout

    def leave(room):
        node.shell("rm -f /mnt/ssd/filler")
        space = os.statvfs(node.path("/mnt/ssd"))
        node.shell(f"fallocate -l {space.f_bavail * space.f_frsize - room} /mnt/ssd/filler")

    leave(40 * MIB)
    assert "Warning:  metad's drive has only" in node.run(*check, expect=None).stdout
    leave(15 * MIB)
    assert "Problem:  metad's drive has only" in node.run(*check, expect=1).stdout
    node.shell("rm /mnt/ssd/filler")
    machine.eventually(lambda: node.run(*check, expect=None).returncode == 0)


@pytest.mark.full
def test_a_drive_hangs(make_cluster):
    drive = make_cluster().mount()  # Another cluster's mount, which can be frozen.
    cluster = make_cluster("--targets", 1)
    cluster.stop("stored-0")
    machine.run("mv", cluster.path / "stored-0", drive)
    (cluster.path / "stored-0").symlink_to(drive / "stored-0")
    cluster.up()
    mount, url = cluster.mount(), endpoints(cluster)["stored-0"]
    (cluster.path / "data").write_bytes(noise(1, MIB))

    os.kill(mount_pid(drive), signal.SIGSTOP)
    copy = machine.start("cp", cluster.path / "data", mount / "file")
    machine.eventually(lambda: "drive has stopped answering" in str(cluster.status()["problems"]))
    assert get(url, "/readyz")[0] == 503
    os.kill(mount_pid(drive), signal.SIGCONT)
    assert copy.wait() == 0
    cluster.await_rest()
    assert get(url, "/readyz")[0] == 200
    cluster.down()
    cluster.killed.update(cluster.pids().values())
