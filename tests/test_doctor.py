"""`doctor` on machines with something wrong, and the versions and refusals in `status`."""

import json
import os
import shutil

import machine
import pytest
from cluster import can_mount, millrace
from nodes import Node


def checks(report, name):
    return [check for check in report["checks"] if check["check"] == name]


def states(report, name):
    return [check["state"] for check in checks(report, name)]


@pytest.fixture(autouse=True)
def sound_machine():
    machine.need(can_mount(), "access to /dev/fuse")


@pytest.fixture
def token(cluster, scratch):
    file = scratch / "client.toml"
    file.touch(0o600)
    file.write_text(cluster.run("token", "create", "--name", "mine", "--mount").stdout)
    return file


def doctor(file, *prefix, expect=0):
    command = (*prefix, "millrace", "doctor", "--json", "--cluster", file)
    return json.loads(machine.run(*command, expect=expect).stdout)


def test_a_machine_without_a_cluster(scratch):
    node = Node(scratch, "node")
    report = node.json("doctor", "--drive", "/mnt/nvme0")
    assert report["ok"]
    assert states(report, "fuse") == states(report, "o_direct") == ["ok"]
    assert states(report, "cluster") == ["skipped"]
    assert len(states(report, "io_uring")) == 1
    assert os.listdir(node.path("/mnt/nvme0")) == []

    node.shell("mount -t ramfs ramfs /mnt/nvme0")
    assert states(node.json("doctor", "--drive", "/mnt/nvme0"), "o_direct") == ["warning"]
    node.shell("mount -t tmpfs tmpfs /dev")
    said = node.run("millrace", "doctor", "--drive", "/absent", expect=1)
    assert "modprobe fuse" in said.stdout
    assert "mount its drive" in said.stdout
    assert "2 problems" in said.stderr


def test_an_rdma_card_that_cannot_serve(scratch):
    node = Node(scratch, "node")
    port = "/sys/class/infiniband/mlx5_0/ports/1"
    node.shell(f"mount -t tmpfs tmpfs /sys/class && mkdir -p {port} && echo 1: DOWN >{port}/state")
    assert "cable" in checks(node.json("doctor"), "rdma")[0]["remedy"]
    node.shell(f"echo 4: ACTIVE >{port}/state")
    user = f"ulimit -l 64 && setpriv --reuid={machine.NOBODY} millrace doctor --json"
    report = json.loads(node.shell(user, expect=1).stdout)
    assert states(report, "rdma") == ["warning"]
    assert states(report, "locked_memory") == ["problem"]
    assert "limits.conf" in checks(report, "locked_memory")[0]["remedy"]


def test_each_daemon_is_tried(cluster, token):
    for file in (cluster.path, token):
        report = doctor(file)
        for name in ("secrets", "metad_grpc", "metad_session", "clock"):
            assert states(report, name) == ["ok"]
        assert states(report, "target") == ["ok"] * 3

    cluster.stop("stored-1")
    report = doctor(token, expect=1)
    (silent,) = [check for check in checks(report, "target") if check["state"] == "problem"]
    assert "stored-1" in silent["detail"]
    assert "start it" in silent["remedy"]
    cluster.stop("metad-0")
    (metad,) = checks(doctor(token, expect=1), "metad_grpc")
    assert f"port {cluster.port('metad-0')}" in metad["remedy"]


def test_bad_files_and_a_wrong_clock(token, scratch):
    machine.need(shutil.which("faketime"), "faketime")
    ahead = ("faketime", "-m", "--exclude-monotonic", "-f")
    assert states(doctor(token, *ahead, "+20s"), "clock") == ["warning"]
    (clock,) = checks(doctor(token, *ahead, "+1h", expect=1), "clock")
    assert "ahead of" in clock["detail"]

    token.chmod(0o640)
    assert f"chmod 600 {token}" in checks(doctor(token, expect=1), "secrets")[0]["remedy"]
    assert states(doctor(scratch / "absent", expect=1), "cluster") == ["problem"]


def test_status_shows_versions_and_a_refusal(cluster, token, scratch):
    version = millrace("--version").stdout.split()[1]
    (scratch / "mount").mkdir()
    millrace("mount", scratch / "mount", "--cluster", token)
    status = cluster.status()
    everyone = status["metads"] + status["targets"] + status["client_list"]
    assert [one["version"] for one in everyone] == [version] * 5
    assert status["client_list"][0]["token"] == "mine"
    assert cluster.run("status").stdout.count(version) == 5

    def as_client(**options):
        return json.loads(millrace("status", "--json", "--cluster", token, **options).stdout)

    assert (as_client()["client_list"], as_client()["refused"]) == (None, False)
    cluster.run("token", "revoke", "mine")
    assert as_client(expect=1)["refused"]
    message = millrace("status", "--cluster", token, expect=1).stderr
    assert "revoked" in message
    assert "millrace token create" in message
    assert "token create" in checks(doctor(token, expect=1), "metad_grpc")[0]["remedy"]
