"""The commands and probes that the chart gives metad and the targets, run for real."""

import json
import os
import random

import chart
import machine
import pytest
from api_server import start_etcd
from cluster import millrace
from containers import Host
from driver import Controller, Kubelet

NODES = ("store1", "store2", "store3")


class Release:
    """The example's storage nodes, each with an address of its own for the chart's fixed ports."""

    def __init__(self, scratch, make_secrets, metad_count):
        network = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))
        addresses = [f"{network}.{number}" for number in (1, 2, 3)]
        flags = ["--metad", ",".join(addresses[:metad_count])]
        if metad_count > 1:
            flags += ["--etcd", start_etcd(scratch / "etcd")]
        self.secrets = make_secrets(millrace("init", *flags).stdout)
        nodes = [{"name": name, "directory": "/mnt/ssd/metad"} for name in NODES[:metad_count]]
        self.pods = chart.pods(chart.render({"metad": {"nodes": nodes}}))
        self.hosts = [
            Host(scratch, name, self.secrets, address)
            for name, address in zip(NODES, addresses, strict=True)
        ]
        self.metads, self.targets = [], []
        for number, host in enumerate(self.hosts):
            if number < metad_count:
                request = "standby = true\n" if number else "copies = 2\n"
                ask_to_format(host.path("/mnt/ssd/metad"), request)
                self.metads.append(host.container(self.pods[f"millrace-metad-{number}"], "metad"))
            for drive in (0, 1):
                ask_to_format(host.path(f"/mnt/nvme{drive}"))
                pod = self.pods[f"millrace-stored-{host.name}"]
                self.targets.append(host.container(pod, f"drive-{drive}"))
        self.controller = Controller(self.hosts[0], self.pods)

    def status(self):
        return json.loads(self.controller.container.exec("millrace", "status", "--json").stdout)

    def await_health(self):
        for daemon in self.metads + self.targets:
            daemon.await_probe("readiness")
            assert daemon.passes("liveness")
        machine.eventually(lambda: self.status()["health"] == "ok")


def ask_to_format(directory, request=""):
    directory.mkdir(parents=True)
    (directory / "format-me.toml").write_text(request)


def test_serves_a_volume_and_formats_no_drive_twice(scratch, make_secrets):
    release = Release(scratch, make_secrets, metad_count=1)
    # Pods start in any order, and one that waits for metad must not be killed for that.
    for target in release.targets:
        target.start()
    assert not release.targets[0].await_probe("startup").passes("readiness")
    release.metads[0].start()
    release.await_health()
    assert sorted(target["host"] for target in release.status()["targets"]) == sorted(2 * NODES)
    assert "millrace_" in release.targets[1].get("metrics-1", "/metrics")
    assert json.loads(release.metads[0].log.read_text().splitlines()[0])

    volume = release.controller.create()
    target = Kubelet(scratch, "gpu1", release.secrets, release.pods).publish(volume)
    contents = os.urandom(3 << 20)
    (target / "file").write_bytes(contents)

    for daemon, path in ((release.targets[0], "/mnt/nvme0"), (release.metads[0], "/mnt/ssd/metad")):
        assert daemon.stop() == 0
        drive = daemon.host.path(path)
        unmounted = drive.rename(drive.with_name("unmounted"))
        drive.mkdir()
        assert daemon.start().process.wait() == 1
        assert "Is its drive mounted?" in daemon.log.read_text()
        assert os.listdir(drive) == []
        unmounted.rename(drive)
        daemon.start()
        release.await_health()
    assert (target / "file").read_bytes() == contents


@pytest.mark.full
def test_three_metads_are_ready_and_outlive_the_leader(scratch, make_secrets):
    release = Release(scratch, make_secrets, metad_count=3)
    for daemon in release.metads + release.targets:
        daemon.start()
    release.await_health()
    volume = release.controller.create()
    roles = [metad["role"] for metad in release.status()["metads"]]
    assert sorted(roles) == ["leader", "standby", "standby"]

    leader = release.metads[roles.index("leader")]
    leader.kill()
    machine.eventually(lambda: "leader" in [metad["role"] for metad in release.status()["metads"]])
    assert release.controller.create() == volume
    leader.start()
    release.await_health()
