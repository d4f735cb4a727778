"""Follows docs/failover.md on three storage nodes, whose etcd wants certificates."""

import re
import shutil
from pathlib import Path

import machine
import pytest
from nodes import Node, connect
from steady_writer import SteadyWriter

MANUAL = Path(__file__).parents[1] / "docs/failover.md"
KEY_FILE = "/etc/millrace/cluster.toml"
ADDRESSES = [f"10.0.0.{number}" for number in (1, 2, 3)]


def make_certificates(directory):
    def make(name, *flags):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        machine.run("openssl", "req", "-x509", *key, *files, *flags, cwd=directory)

    make("ca")
    names = "subjectAltName=" + ",".join(f"IP:{address}" for address in ADDRESSES)
    for name in ("server", "client"):
        make(name, "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", names)


class Site:
    def __init__(self, scratch):
        self.stores = [Node(scratch, f"store{number}") for number in (1, 2, 3)]
        self.gpu = Node(scratch, "gpu1")
        connect([*self.stores, self.gpu], "eth0", "10.0.0")
        make_certificates(scratch)
        self.etcds = {}
        for store, address in zip(self.stores, ADDRESSES, strict=True):
            store.run("mkdir", "/etc/etcd-tls")
            store.shell(f"install -m 644 {scratch}/*.pem {scratch}/client.key /etc/etcd-tls")
            self.start_etcd(store, address, scratch)

    def start_etcd(self, store, address, scratch):
        members = ",".join(f"{other}=http://{other}:2380" for other in ADDRESSES)
        flags = f"""--name={address} --data-dir=/mnt/ssd/etcd --initial-cluster={members}
            --listen-peer-urls=http://{address}:2380 --logger=zap --log-level=error
            --initial-advertise-peer-urls=http://{address}:2380 --enable-grpc-gateway=false
            --listen-client-urls=https://{address}:2379 --client-cert-auth --pre-vote
            --advertise-client-urls=https://{address}:2379 --trusted-ca-file={scratch}/ca.pem
            --cert-file={scratch}/server.pem --key-file={scratch}/server.key
            --log-outputs={store.directory}/etcd.log"""
        self.etcds[address] = machine.start(*store.enter, shutil.which("etcd"), *flags.split())

    def follow(self, heading):
        section = MANUAL.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
        assert blocks
        for block in blocks:
            where = {"# On store1:": self.stores[:1], "# On store2 and store3:": self.stores[1:]}
            for node in where[block.partition("\n")[0]]:
                node.shell(block)

    def metads(self):
        return self.stores[0].json("status", "--cluster", KEY_FILE)["metads"]

    def await_health(self):
        check = ("millrace", "status", "--check", "--cluster", KEY_FILE)
        machine.eventually(lambda: self.stores[0].run(*check, expect=None).returncode == 0)

    def start_writer(self):
        token = self.stores[0].run("millrace", "token", "create", "--mount", "--cluster", KEY_FILE)
        self.gpu.path("/mnt/client.toml").touch(0o600)
        self.gpu.path("/mnt/client.toml").write_text(token.stdout)
        self.gpu.shell("mkdir /mnt/data && millrace mount /mnt/data --cluster /mnt/client.toml")
        writer = SteadyWriter(self.gpu.path("/mnt/data"))
        writer.await_more()
        return writer


@pytest.fixture
def site(scratch):
    site = Site(scratch)
    for node in site.stores:
        node.run("apt", "install")
    return site


def test_set_up_and_cut_off_the_leaders_node(site):
    site.follow("Set up")
    site.await_health()
    assert [metad["name"] for metad in site.metads()] == ["metad-0", "metad-1", "metad-2"]
    writer = site.start_writer()
    if site.metads()[0]["role"] == "leader":  # Its node is the switch.
        site.stores[0].run("systemctl", "restart", "millrace-metad.service")
        site.await_health()
    (leader,) = [at for at, metad in enumerate(site.metads()) if metad["role"] == "leader"]
    site.stores[0].ip(f"link set eth0-store{leader + 1} nomaster")
    writer.await_more()
    site.stores[0].ip(f"link set eth0-store{leader + 1} master eth0")
    site.await_health()
    assert site.metads()[leader]["role"] == "standby"
    writer.finish()
    writer.check(writer.mount)
    assert "as a standby" in site.gpu.run("millrace", "doctor", "--cluster=/mnt/client.toml").stdout


def test_status_names_a_failed_member_of_etcd(site, scratch):
    site.follow("Set up")
    site.await_health()
    machine.kill(site.etcds["10.0.0.3"].pid)

    def names_it_alone():
        problems = site.stores[0].json("status", "--cluster", KEY_FILE)["problems"]
        return len(problems) == 1 and 'member at "https://10.0.0.3:2379"' in problems[0]

    machine.eventually(names_it_alone)
    site.start_etcd(site.stores[2], "10.0.0.3", scratch)
    site.await_health()


def test_gain_standbys_under_a_running_job(site):
    first, *others = site.stores
    first.shell("millrace init --metad 10.0.0.1 >cluster.toml")
    first.shell("millrace join cluster.toml --metad /mnt/ssd/metad --drive /mnt/nvme0")
    for node in others:
        node.shell("scp store1:cluster.toml . && millrace join cluster.toml --drive /mnt/nvme0")
    writer = site.start_writer()
    site.follow("Gain standbys")
    site.await_health()
    first.cut_power()
    writer.await_more()
    writer.finish()
    writer.check(writer.mount)
