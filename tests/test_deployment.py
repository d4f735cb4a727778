"""Follows docs/deployment.md, command for command, on three storage nodes and two clients."""

import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import machine
import pytest
from contents import KIB, MIB, assert_all_hold, assert_holds, write_files
from nodes import Node, connect
from steady_writer import SteadyWriter

MANUAL = Path(__file__).parents[1] / "docs/deployment.md"
SIZES = (100, 100 * KIB, MIB + 1, 12 * MIB)
KEY_FILE = "/etc/millrace/cluster.toml"


def recipes():
    """The blocks of commands under each heading that has some."""
    sections = MANUAL.read_text().split("\n## ")[1:]
    blocks = {s.partition("\n")[0]: re.findall(r"```sh\n(.*?)```", s, re.DOTALL) for s in sections}
    return {heading: found for heading, found in blocks.items() if found}


class Site:
    def __init__(self, scratch):
        self.stores = [Node(scratch, f"store{number}") for number in (1, 2, 3)]
        self.gpus = [Node(scratch, f"gpu{number}") for number in (1, 2)]
        connect(self.stores + self.gpus, "eth0", "10.0.0")
        connect(self.stores + self.gpus, "ib0", "10.1.0")
        self.data = [gpu.path("/mnt/data") for gpu in self.gpus]

    def follow(self, block, **variables):
        """Runs a block where its first line says."""
        nodes = {
            "# On every node:": self.stores + self.gpus,
            "# On store1:": self.stores[:1],
            "# On each other storage node:": self.stores[1:],
            "# On each storage node in turn:": self.stores,
            "# On the drive's node:": self.stores[1:2],
            "# On each GPU node:": self.gpus,
            "# On one GPU node:": self.gpus[:1],
        }[block.partition("\n")[0]]
        for node in nodes:
            node.shell(block, **variables)

    def administer(self, *arguments, **options):
        return self.stores[0].run("millrace", *arguments, "--cluster", KEY_FILE, **options)

    def status(self):
        return self.stores[0].json("status", "--cluster", KEY_FILE)

    def await_health(self):
        machine.eventually(
            lambda: self.administer("status", "--check", expect=None).returncode == 0
        )


@pytest.fixture
def site(scratch):
    site = Site(scratch)
    for block in recipes()["Set up"]:
        site.follow(block, GPU_NODES="gpu1 gpu2")
    return site


def test_every_recipe_has_a_test():
    assert list(recipes()) == ["Set up", "Upgrade", "Replace a drive", "Restore metadata"]


def test_set_up_and_lose_a_host(site):
    status = site.status()
    assert status["metads"][0]["address"] == "10.0.0.1:7700"
    assert sorted((t["host"], t["address"], t["path"]) for t in status["targets"]) == [
        (f"store{node}", f"10.1.0.{node}:771{drive}", f"/mnt/nvme{drive}")
        for node in (1, 2, 3)
        for drive in (0, 1)
    ]
    mounts = [c for c in status["client_list"] if c["token"] == "gpu-nodes"]
    assert {client["description"].split()[-1] for client in mounts} == {"gpu1", "gpu2"}
    assert site.data[0].stat().st_uid == 0

    store = site.stores[0]
    uid = int(store.run("id", "-u", "millrace").stdout)
    assert uid != 0
    assert [os.stat(f"/proc/{pid}").st_uid for pid in store.daemons().values()] == [uid] * 3
    key = re.search(r'key = "(.*)"', store.path(KEY_FILE).read_text())[1]
    told = [machine.proc(pid, "cmdline") for pid in machine.own_processes()]
    told += [log.read_text() for log in store.directory.glob("*.log")]
    assert not any(key in text for text in told)
    store.run("millrace", "doctor")
    units = ("millrace-metad.service", "millrace-stored@0.service")
    assert store.run("systemd-analyze", "verify", "--man=no", *units).stderr == ""

    files = write_files(site.data[0] / "scratch", SIZES)
    for name, contents in list(files.items())[1:]:
        hosts = site.gpus[0].json("locate", f"/mnt/data/scratch/{name}")["hosts"]
        assert sum(share["bytes"] for share in hosts) == 2 * len(contents)
        assert max(share["bytes"] for share in hosts) <= len(contents)
    assert "any 1 host" in site.gpus[0].run("millrace", "layout", "get", "/mnt/data").stdout

    site.stores[2].cut_power()
    assert_all_hold(site.data[1] / "scratch", files)
    later = write_files(site.data[1] / "later", SIZES, seed=1)
    assert_all_hold(site.data[0] / "later", later)
    site.stores[2].boot()
    site.await_health()


@pytest.mark.full
def test_upgrade_under_a_reader_and_a_writer(site):
    daemons, clients = recipes()["Upgrade"]
    files = write_files(site.data[0] / "dataset", SIZES)
    before = {pid for store in site.stores for pid in store.daemons().values()}
    writer = SteadyWriter(site.data[0])
    done = threading.Event()

    def read():
        """A process of its own each time, which no cache of the kernel's serves."""
        rounds = 0
        script = "dd if=/mnt/data/dataset/file-3 iflag=direct bs=1M of=copy"
        while not done.is_set():
            site.gpus[1].shell(script)
            assert_holds(site.gpus[1].directory / "home/copy", files["file-3"])
            rounds += 1
        return rounds

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read)
        try:
            writer.await_more()
            site.follow(daemons, MILLRACE_CLUSTER=KEY_FILE, DEB="./new.deb")
            writer.await_more()
        finally:
            done.set()
        assert reader.result() > 1
    writer.finish()
    after = {pid for store in site.stores for pid in store.daemons().values()}
    assert len(after) == 7
    assert not before & after

    site.follow(clients, DEB="./new.deb")
    writer.check(site.data[1])
    site.administer("fsck", "--data")


@pytest.mark.full
def test_replace_a_drive(site):
    forget, add = recipes()["Replace a drive"]
    files = write_files(site.data[0] / "dataset", SIZES)
    (old,) = [t for t in site.status()["targets"] if t["address"] == "10.1.0.2:7710"]
    site.administer("target", "drain", old["id"])
    site.administer("target", "remove", old["id"])
    site.follow(forget, N=0)
    shutil.rmtree(site.stores[1].path("/mnt/nvme0"))
    site.follow(add, DRIVE="/mnt/nvme0")
    site.await_health()
    (new,) = [t for t in site.status()["targets"] if t["address"] == old["address"]]
    assert (new["name"], new["stage"]) == ("stored-0", "active")
    assert new["id"] != old["id"]
    assert_all_hold(site.data[1] / "dataset", files)


@pytest.mark.full
def test_restore_metadata(site):
    (restore,) = recipes()["Restore metadata"]
    files = write_files(site.data[0] / "dataset", SIZES)
    site.administer("meta", "backup", "backups/")
    for gpu in site.gpus:
        gpu.run("umount", "/mnt/data")
    site.stores[0].run("systemctl", "stop", "millrace-metad")
    shutil.rmtree(site.stores[0].path("/mnt/ssd/metad"))
    site.follow(restore, BACKUPS="backups")
    machine.eventually(lambda: all(target["version"] for target in site.status()["targets"]))
    site.administer("fsck", "--repair")
    site.gpus[1].run("mount", "/mnt/data")
    assert_all_hold(site.data[1] / "dataset", files)
