"""Clusters whose networks fail or are out of the ordinary, on the machines of nodes.py."""

import machine
import pytest
from contents import MIB, assert_holds, noise
from nodes import Node, connect

CLUSTER = ("--cluster", "../../a/home/cluster.toml")


@pytest.fixture
def hosts(scratch):
    hosts = [Node(scratch, name) for name in "abc"]
    connect(hosts, "eth0", "192.0.2")
    return hosts


def join_all(hosts, *flags):
    hosts[0].shell("millrace init --metad 192.0.2.1 >cluster.toml")
    hosts[0].run("millrace", "join", CLUSTER[1], "--metad", "/mnt/ssd")
    for host in hosts:
        host.run("millrace", "join", CLUSTER[1], "--drive", "/mnt/nvme0", *flags)


def mount_on(host):
    host.path("/mnt/data").mkdir()
    host.run("millrace", "mount", "/mnt/data", *CLUSTER)
    return host.path("/mnt/data")


@pytest.mark.full
def test_a_pulled_cable_loses_nothing(hosts):
    a, b, c = hosts
    join_all(hosts)
    # Host c has two drives, and must not get both copies of anything.
    c.run("millrace", "join", CLUSTER[1], "--drive", "/mnt/nvme1")
    data = noise(1, 40 * MIB)
    on_a, on_b = mount_on(a), mount_on(b)
    (on_b / "file").write_bytes(data)
    placement = b.json("locate", "/mnt/data/file")
    assert [share["host"] for share in placement["hosts"]] == ["a", "b", "c"]

    # Unlike a killed process, it resets no connection.
    a.ip("link set eth0-c down")
    assert_holds(on_a / "file", data)
    (on_a / "later").write_bytes(data)
    assert_holds(on_b / "later", data)


@pytest.mark.full
def test_doctor_tells_which_network_has_failed(hosts):
    a, _, _ = hosts
    connect(hosts, "ib0", "198.51.100")
    join_all(hosts, "--interface", "ib0")
    a.ip("link set ib0-b down")
    a.ip("link set eth0-c down")
    machine.eventually(lambda: a.json("status", *CLUSTER)["targets"][2]["state"] == "down")
    checks = a.json("doctor", expect=1)["checks"]
    on_a, on_b, on_c = [check for check in checks if check["check"] == "target"]
    assert on_a["state"] == "ok"
    assert "route to 198.51.100.2 on the data network" in on_b["remedy"]
    assert "control network from c" in on_c["remedy"]


def test_a_node_can_join_before_metad_does(hosts):
    a, b, _ = hosts
    # Debian has a host's own name mean loopback.
    a.shell("echo 127.0.1.1 a >/etc/hosts && millrace init --metad a >cluster.toml")
    b.shell("echo 192.0.2.1 a >/etc/hosts")
    early = b.run("millrace", "join", CLUSTER[1], "--drive", "/mnt/nvme0")
    assert "once metad answers" in early.stdout
    join = ("millrace", "join", CLUSTER[1], "--metad", "/mnt/ssd", "--drive", "/mnt/nvme0")
    assert "--interface" in a.run(*join, expect=1).stderr
    a.run(*join, "--interface", "eth0")
    machine.eventually(lambda: len(b.json("status", *CLUSTER)["targets"]) == 2)
    b.run("millrace", "doctor")


def test_up_can_serve_other_hosts(hosts, scratch):
    a, b, _ = hosts
    up = ("millrace", "up", scratch / "cluster", "--listen")
    assert "one address" in a.run(*up, "0.0.0.0", expect=2).stderr
    assert "not an address of this machine" in a.run(*up, "192.0.2.2", expect=1).stderr
    assert not (scratch / "cluster").exists()
    a.run(*up, "192.0.2.1")
    b.run("millrace", "bench", "--size", "8M", "--cluster", scratch / "cluster/cluster.toml")
