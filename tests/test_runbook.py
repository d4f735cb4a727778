"""Runs the commands of the runbook in docs/operations.md, as they stand there."""

import os
import re
import time
from pathlib import Path

import machine
import pytest
from cluster import millrace
from contents import KIB, MIB, assert_all_hold, write_files
from nodes import Node

MANUAL = Path(__file__).parents[1] / "docs/operations.md"
SIZES = (100, 100 * KIB, MIB + 1, 6 * MIB)


def recipes():
    """The blocks of commands under each heading of the runbook."""
    sections = MANUAL.read_text().partition("\n## Runbook\n")[2].split("\n### ")[1:]
    return {s.partition("\n")[0]: re.findall(r"```sh\n(.*?)```", s, re.DOTALL) for s in sections}


def follow(cluster, block, **variables):
    variables = {key: str(value) for key, value in variables.items()}
    environment = {**os.environ, "MILLRACE_CLUSTER": str(cluster.path), **variables}
    return machine.run("bash", "-euc", block, env=environment).stdout


def test_every_recipe_has_a_test():
    assert list(recipes()) == ["Replace a drive", "Add a node", "Reboot a node", "Restore metadata"]


@pytest.mark.parametrize("drive", ["works", pytest.param("has failed", marks=pytest.mark.full)])
def test_replace_a_drive(cluster, drive):
    drain, give_up, replace, check = recipes()["Replace a drive"]
    files = write_files(cluster.mount() / "data", SIZES)
    old = cluster.target("stored-1")["id"]
    if drive == "has failed":
        cluster.kill("stored-1")
        cluster.await_down("stored-1")
    follow(cluster, drain if drive == "works" else give_up, ID=old)
    follow(cluster, replace, NAME="stored-1")
    assert "all is well" in follow(cluster, check)
    assert cluster.target("stored-1")["id"] != old
    cluster.stop("stored-0")
    assert_all_hold(cluster.mount() / "data", files)


def add_node(cluster, scratch):
    """Its one target is stored-0 there, like the first of `up`."""
    (add,) = recipes()["Add a node"]
    node = Node(scratch, "new-node", own_network=False)
    node.shell(add, MILLRACE_CLUSTER=cluster.path / "cluster.toml", DRIVE="/mnt/nvme0", NIC="lo")
    return node


def new_target(cluster):
    (target,) = [target for target in cluster.members() if target["host"] == "new-node"]
    return target


@pytest.mark.full
def test_add_a_node(cluster, scratch):
    files = write_files(cluster.mount() / "data", SIZES * 3)
    add_node(cluster, scratch)
    machine.eventually(lambda: new_target(cluster)["used_bytes"] > 0)
    cluster.await_rest()
    assert_all_hold(cluster.mount() / "data", files)


@pytest.mark.full
def test_reboot_a_node(make_cluster, scratch):
    pause, resume = recipes()["Reboot a node"]
    cluster = make_cluster("--targets", 2, "--repair-delay", "0.5s")
    node = add_node(cluster, scratch)
    files = write_files(cluster.mount() / "data", SIZES)
    cluster.await_rest()
    placement = cluster.json("locate", "millrace:///data/file-3")["hosts"]
    assert "new-node" in [share["host"] for share in placement]

    follow(cluster, pause, HOST="new-node")
    other = cluster.target("stored-1")["host"]
    assert "--force" in cluster.run("node", "pause", other, expect=1).stderr
    cluster.run("node", "pause", other, "--force")
    cluster.run("node", "resume", other)
    node.cut_power()
    machine.eventually(lambda: new_target(cluster)["state"] == "down")
    assert_all_hold(cluster.mount() / "data", files)
    time.sleep(3)
    assert cluster.status()["problems"] == []
    assert cluster.json("locate", "millrace:///data/file-3")["hosts"] == placement

    node.boot()
    follow(cluster, resume, HOST="new-node")
    assert not new_target(cluster)["paused"]
    cluster.run("fsck")


def test_restore_metadata(cluster, scratch):
    back_up, restore, accept = recipes()["Restore metadata"]
    mount = cluster.mount()
    files = write_files(mount / "data", SIZES)
    follow(cluster, back_up, BACKUPS=scratch / "backups")
    write_files(mount / "later", SIZES, seed=1)
    millrace("umount", mount)
    cluster.destroy("metad-0")

    assert "restored backup" in follow(cluster, restore, BACKUPS=scratch / "backups")
    assert "all is well" in follow(cluster, accept)
    cluster.await_rest()
    mount = cluster.mount()
    assert os.listdir(mount) == ["data"]
    assert_all_hold(mount / "data", files)
