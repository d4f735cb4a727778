"""`up` reaches a serving cluster from any state, and `down` a stopped one."""

import os
import shutil
import signal
import socket
from pathlib import Path

import machine
import pytest
from cluster import DAEMONS, TARGETS, Cluster, millrace

# A second run of `bench` with these flags checks the bytes that the first one stored.
STORED = ("bench", "--dir", "millrace:///kept", "--keep", "--size", "8M", "--only")


def addresses(cluster):
    status = cluster.status()
    return {daemon["name"]: daemon["address"] for daemon in status["metads"] + status["targets"]}


def test_up_returns_serving_and_down_keeps_the_data(cluster):
    assert cluster.status()["health"] == "ok"
    assert cluster.json("layout", "get", "millrace:///")["copies"] == 2
    for name in DAEMONS:
        assert (cluster.path / name).is_dir()
        assert (cluster.path / f"{name}.log").is_file()
    cluster.run(*STORED, "seq_write")
    before = addresses(cluster)

    cluster.down()
    assert machine.own_processes() == []
    assert cluster.pids() == {}
    assert "No daemon" in cluster.down().stdout

    cluster.up()
    assert addresses(cluster) == before
    cluster.run(*STORED, "seq_read")


def test_daemons_are_detached_and_on_stable_loopback_ports(scratch):
    cluster = Cluster(scratch / "cluster")
    read_end, write_end = os.pipe()
    cluster.up(pass_fds=[write_end])
    os.close(write_end)
    os.set_blocking(read_end, False)
    assert os.read(read_end, 1) == b"", "a daemon has inherited the pipe"
    os.close(read_end)
    assert all(os.getsid(pid) == pid for pid in cluster.pids().values())

    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    for address in addresses(cluster).values():
        host, port = address.split(":")
        assert host == "127.0.0.1"
        assert not low <= int(port) <= high or high - low > 50_000


@pytest.mark.parametrize("victims", [(), ("stored-1",), ("metad-0",), DAEMONS], ids=str)
def test_up_starts_only_what_is_not_running(cluster, victims):
    before = cluster.pids()
    for name in victims:
        os.kill(before[name], signal.SIGKILL)  # Without waiting for it to die.
    cluster.up()
    after = cluster.pids()
    assert {name for name in DAEMONS if after[name] != before[name]} == set(victims)
    assert sorted(machine.own_processes()) == sorted(after.values())
    cluster.run("status", "--check")


def test_a_zombie_is_not_running(cluster):
    cluster.kill("stored-0")
    zombie = machine.start("true")
    machine.eventually(lambda: not machine.is_alive(zombie.pid))
    (cluster.path / "stored-0.pid").write_text(f"{zombie.pid}\n")
    assert "Started stored-0." in cluster.up().stdout
    zombie.communicate()


def test_pid_files_mislead_neither_up_nor_down(make_cluster):
    cluster, other = make_cluster(), make_cluster("--targets", 1)
    stranger = machine.start("sleep", 600)
    strangers = {"stored-0": other.pid("stored-0"), "stored-1": stranger.pid}

    def mislead():
        for name, pid in strangers.items():
            (cluster.path / f"{name}.pid").write_text(f"{pid}\n")
        (cluster.path / "stored-2.pid").write_text("-1")
        (cluster.path / "metad-0.pid").unlink()

    before = cluster.pids()
    cluster.kill(*strangers)
    mislead()
    assert "Started stored-0, stored-1." in cluster.up().stdout
    assert all(cluster.pid(name) == before[name] for name in ("metad-0", "stored-2"))
    mislead()
    cluster.down()
    assert set(machine.own_processes()) == {stranger.pid, *other.pids().values()}


def test_several_ups_at_once_make_one_cluster(scratch):
    cluster = Cluster(scratch / "cluster")
    for process in [machine.start("millrace", "up", cluster.path) for _ in range(3)]:
        output = process.communicate()[0]
        assert process.returncode == 0, output
    assert sorted(machine.own_processes()) == sorted(cluster.pids().values())
    assert len(cluster.status()["targets"]) == 3


def test_settings_are_kept_and_some_can_change(make_cluster):
    def capacities():
        return [target["capacity_bytes"] for target in cluster.status()["targets"]]

    cluster = make_cluster("--targets", 1, "--capacity", "64mib")
    assert cluster.json("layout", "get", "millrace:///")["copies"] == 1
    cluster.run(*STORED, "seq_write")
    cluster.down()
    cluster.up("--targets", 2)
    assert capacities() == [64 << 20] * 2
    cluster.up("--capacity", "128M")
    assert capacities() == [128 << 20] * 2
    cluster.run(*STORED, "seq_read")

    before = cluster.pids()
    assert "none can be taken away" in cluster.up("--targets", 1, expect=1).stderr
    assert "layout set" in cluster.up("--copies", 2, expect=1).stderr
    assert "millrace down" in cluster.up("--listen", "127.0.0.2", expect=1).stderr
    cluster.up("--targets", 2, "--copies", 1, "--capacity", "128M")
    assert cluster.pids() == before

    cluster.down()
    cluster.up("--listen", "127.0.0.2")
    assert all(address.startswith("127.0.0.2:") for address in addresses(cluster).values())
    cluster.run(*STORED, "seq_read")


@pytest.mark.parametrize(
    ("name", "emptied"), [("stored-1", True), ("metad-0", False), ("metad-0", True)]
)
def test_a_drive_that_may_not_be_mounted_is_never_formatted_again(cluster, scratch, name, emptied):
    cluster.run(*STORED, "seq_write")
    cluster.down()
    data = cluster.path / name
    data.rename(scratch / "away")
    if emptied:
        data.mkdir()
    message = cluster.up(expect=1).stderr
    assert name in message
    assert "will not be formatted" in message
    assert list(data.iterdir()) == [] if emptied else not data.exists()
    running = {daemon for daemon, pid in cluster.pids().items() if machine.is_alive(pid)}
    assert running == set(DAEMONS) - {name}

    (scratch / "away").rename(data)
    cluster.up()
    cluster.run(*STORED, "seq_read")


@pytest.mark.parametrize("how", ["running", pytest.param("down", marks=pytest.mark.full)])
def test_a_target_whose_directory_is_gone_is_replaced(cluster, how):
    cluster.run(*STORED, "seq_write")
    old = cluster.target("stored-1")
    if how == "down":
        cluster.down()
    shutil.rmtree(cluster.path / "stored-1")
    assert "stored-1 has lost its data" in cluster.up().stdout
    new = cluster.target("stored-1")
    assert (new["id"], new["address"], new["state"]) == (4, old["address"], "up")
    assert sorted(machine.own_processes()) == sorted(cluster.pids().values())
    cluster.await_rest()
    assert "already running" in cluster.up().stdout
    assert len(cluster.status()["targets"]) == 3
    cluster.stop("stored-0")
    cluster.run(*STORED, "seq_read")


@pytest.mark.full
def test_an_empty_drive_is_formatted_once_its_target_is_removed(cluster):
    cluster.destroy("stored-1")
    (cluster.path / "stored-1/lost+found").mkdir(parents=True)
    old = cluster.target("stored-1")["id"]
    assert f"target remove {old} --dead" in cluster.up(expect=1).stderr
    cluster.await_down("stored-1")
    cluster.run("target", "remove", old, "--dead")
    cluster.up()
    assert cluster.target("stored-1")["id"] == 4


def test_the_erasure_code_and_the_repair_delay_are_kept(make_cluster):
    cluster = make_cluster("--erasure", "2+1", "--repair-delay", "1h")
    assert cluster.json("layout", "get", "millrace:///")["erasure"] == "2+1"
    assert "layout set" in cluster.up("--copies", 2, expect=1).stderr
    assert "layout set" in cluster.up("--erasure", "2+2", "--targets", 4, expect=1).stderr
    assert "already running" in cluster.up("--erasure", "2+1").stdout
    assert "Started metad-0." in cluster.up("--repair-delay", "90s").stdout
    cluster.kill("metad-0")
    cluster.up()
    assert "--repair-delay 90" in " ".join(machine.arguments(cluster.pid("metad-0")))


def test_up_refuses_a_directory_that_is_something_else(cluster, scratch):
    (scratch / "home").mkdir()
    (scratch / "home/thesis").write_text("precious")
    assert "not empty" in millrace("up", scratch / "home", expect=1).stderr
    assert os.listdir(scratch / "home") == ["thesis"]
    assert "Not a directory" in millrace("up", scratch / "home/thesis", expect=1).stderr
    assert "not a cluster's" in millrace("up", cluster.path / "stored-0", expect=1).stderr


def test_a_cluster_can_be_moved_even_before_it_is_stopped(cluster):
    cluster.run(*STORED, "seq_write")
    cluster.path = cluster.path.rename(cluster.path.with_name("it's moved \udcff"))
    cluster.down()
    assert machine.own_processes() == []
    millrace("up", f"./{cluster.path.name}/", cwd=cluster.path.parent)
    cluster.run(*STORED, "seq_read")
    assert cluster.target("stored-0")["path"].endswith("it's moved \ufffd/stored-0")
    assert cluster.run("status").stdout.isascii()


def test_up_names_a_frozen_daemon_and_down_ends_it(cluster):
    cluster.freeze("stored-2")
    assert f"kill -CONT {cluster.pid('stored-2')}" in cluster.up(expect=1).stderr
    cluster.freeze("metad-0", *TARGETS)
    cluster.down()
    assert machine.own_processes() == []


@pytest.mark.parametrize("name", ["metad-0", "stored-2"])
def test_a_port_in_use_is_reported_from_the_log(cluster, name):
    cluster.kill(name)
    with socket.create_server(("127.0.0.1", cluster.port(name))):
        message = cluster.up(expect=1).stderr
    assert f"{name} did not start" in message
    assert str(cluster.port(name)) in message
    assert "in use" in message
    cluster.up()
    cluster.run("status", "--check")


def test_a_new_cluster_that_cannot_start_leaves_no_process(scratch):
    programs = scratch / "bin"
    programs.mkdir()
    for name in ("millrace", "millrace-metad"):
        shutil.copy(shutil.which(name), programs)
    environment = {**os.environ, "PATH": str(programs)}
    message = millrace("up", scratch / "cluster", env=environment, expect=1).stderr
    assert "cannot find millrace-stored" in message
    assert machine.own_processes() == []
    millrace("up", scratch / "cluster")
