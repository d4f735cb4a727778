"""Three metads of `up`, on its etcd. tests/campaign also cuts them off, and has three members."""

import fcntl
import os
import shutil
import subprocess
import sys
import tomllib

import machine
import pytest
from cluster import millrace
from contents import KIB, MIB, assert_all_hold, noise, write_files
from steady_writer import SteadyWriter

METADS = ("metad-0", "metad-1", "metad-2")
SIZES = (100, 100 * KIB, 3 * MIB)

# These are processes of their own for the reason that steady_writer.py gives.
HOLDER = """
import fcntl, os, sys
locked, nameless = open("locked", "w"), open("nameless", "rb")
fcntl.flock(locked, fcntl.LOCK_EX)
os.unlink("nameless")
print("ready", flush=True)
sys.stdin.readline()
locked.write("still mine")
locked.close()
print(len(nameless.read()))
"""
ONCE = """
import itertools, os
log = os.open("appends", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
for number in itertools.takewhile(lambda _: not os.path.exists("stop"), itertools.count()):
    os.close(os.open(f"new/{number}", os.O_CREAT | os.O_EXCL))
    os.write(log, b"%d\\n" % number)
    os.fsync(log)
"""
EPOCHS = """
import millrace, sys
dataset = millrace.Dataset(sys.argv[1])
for line in iter(lambda: print("ready", flush=True) or sys.stdin.readline(), ""):
    print(sum(batch.nbytes for batch in millrace.Loader(dataset, 2)))
"""


def converse(script, *arguments, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", script, *arguments], **pipes, **options)
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.fixture
def trio(make_cluster):
    return make_cluster("--metads", 3)


def log_of(cluster, name):
    return (cluster.path / f"{name}.log").read_text()


def test_up_starts_three_and_their_etcd_and_down_stops_them(trio):
    files = write_files(trio.mount() / "files", SIZES)
    assert sorted(trio.roles().values()) == ["leader", "standby", "standby"]
    assert not any("standby" in warning for warning in trio.status()["warnings"])
    assert "metad-2" in trio.run("status", "--check").stdout
    assert (trio.path / "etcd-0").stat().st_mode & 0o077 == 0
    assert "etcd" not in trio.run("token", "create").stdout
    assert "takes none away" in trio.up("--metads", 1, expect=1).stderr

    pids = trio.pids()
    trio.down()
    assert "etcd-0" in pids
    assert not any(map(machine.is_alive, pids.values()))
    trio.up()
    assert_all_hold(trio.mount() / "files", files)


def test_up_without_etcd_says_so_and_makes_nothing(scratch):
    path = os.pathsep.join(str(program.parent) for program in machine.programs())
    result = millrace("up", scratch / "c", "--metads=3", env=os.environ | {"PATH": path}, expect=1)
    assert "etcd on PATH" in result.stderr
    assert not (scratch / "c").exists()


@pytest.mark.parametrize("fault", ["kill", "freeze", "stop"])
def test_calls_locks_and_open_files_outlive_the_leader(trio, fault):
    mount, other = trio.mount(), trio.mount()
    (mount / "nameless").write_bytes(noise(1, MIB))
    (mount / "new").mkdir()
    (mount / "steady").mkdir()
    holder = converse(HOLDER, cwd=other)
    once = machine.start(sys.executable, "-c", ONCE, cwd=mount)
    writer = SteadyWriter(trio.mount("--subdir", "/steady"))
    writer.await_more()

    old = trio.leader()
    getattr(trio, fault)(old)
    writer.await_more()
    assert trio.leader() != old
    assert old in trio.run("status", "--check", expect=1).stdout
    trio.thaw(old) if fault == "freeze" else trio.up()
    trio.await_rest()
    assert trio.roles()[old] == "standby"
    assert ("handed over" in log_of(trio, old)) == (fault == "stop")

    (mount / "stop").touch()
    assert (once.communicate()[0], once.returncode) == ("", 0)
    numbers = list(map(int, (other / "appends").read_text().split()))
    assert numbers == list(range(len(os.listdir(other / "new"))))
    with (mount / "locked").open() as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert holder.communicate("\n")[0] == f"{MIB}\n"
    writer.finish()
    writer.check(other / "steady")
    trio.run("fsck", "--data")


def test_a_deposed_leader_answers_nobody_even_if_it_cannot_hear_of_its_successor(trio, scratch):
    old = trio.leader()
    config = tomllib.loads((trio.path / "cluster.toml").read_text())
    lines = [f"{key} = {config[key]!r}" for key in ("cluster", "certificate", "key")]
    only_old = scratch / "old.toml"
    only_old.write_text("\n".join([*lines, f"metads = ['127.0.0.1:{trio.port(old)}']"]))
    millrace("--cluster", only_old, "status", "--check")

    trio.freeze(old)
    assert trio.leader() != old
    trio.freeze("etcd-0")
    questions = [["status", "--check"], ["token", "create"], ["layout", "get", "millrace:///"]]
    waiting = [machine.start("millrace", "--cluster", only_old, *words) for words in questions]
    trio.thaw(old)
    assert [process.wait() for process in waiting] == [1, 1, 1]
    trio.thaw("etcd-0")


def test_without_etcd_changes_wait_status_says_why_and_epochs_go_on(trio):
    mount = trio.mount()
    write_files(mount / "data", SIZES)
    trio.run("snapshot", "create", mount / "data", "v1")
    reader = converse(EPOCHS, mount / "data/.snapshots/v1")

    trio.kill("etcd-0")
    change = machine.start("mkdir", mount / "later")
    machine.eventually(lambda: trio.status()["health"] == "unavailable")
    assert "no quorum" in trio.run("status", "--check", expect=1).stdout
    print(file=reader.stdin, flush=True)
    assert reader.stdout.readline() == f"{sum(SIZES)}\n"
    assert change.poll() is None

    trio.up()
    assert change.wait() == 0
    trio.await_rest()


def test_a_running_cluster_gains_standbys_and_then_loses_its_first_metads_drive(cluster):
    mount = cluster.mount()
    writer = SteadyWriter(mount)
    writer.await_more()
    cluster.up("--metads", 3)
    writer.await_more()
    cluster.destroy("metad-0")
    writer.await_more()
    assert "metad-0 has lost its data" in cluster.up().stdout
    cluster.stop("metad-1", "metad-2")
    assert cluster.leader() == "metad-0"
    writer.await_more()
    writer.finish()
    writer.check(cluster.mount())


def test_the_way_back_from_the_loss_of_etcd(trio):
    mount = trio.mount()
    assert "leads" in trio.run("meta", "reseed", expect=1).stderr
    behind = next(name for name in METADS if name != trio.leader())
    trio.stop(behind)
    files = write_files(mount / "files", SIZES)
    trio.destroy("etcd-0")
    assert "meta reseed" in trio.up(expect=1).stderr
    assert "has lost this cluster's journal" in trio.run("status").stdout

    trio.freeze(behind)
    assert "--from" in trio.run("meta", "reseed", expect=1).stderr
    trio.thaw(behind)
    assert behind not in trio.run("meta", "reseed").stdout
    trio.up()
    trio.run("fsck", "--repair")
    trio.await_rest()
    later = write_files(mount / "later", SIZES, seed=1)
    trio.stop(*(name for name in METADS if name != behind))
    assert_all_hold(trio.mount() / "files", files)
    assert_all_hold(mount / "later", later)


def test_a_backup_brings_back_all_three(trio, scratch):
    files = write_files(mount := trio.mount() / "files", SIZES)
    trio.run("meta", "backup", scratch / "backup")
    trio.run("umount", mount.parent)
    trio.destroy(*METADS)
    millrace("meta", "restore", scratch / "backup", trio.path / "metad-1")
    assert "meta reseed" in trio.up(expect=1).stderr
    trio.run("meta", "reseed")
    trio.up()
    trio.run("fsck", "--repair")
    trio.await_rest()
    assert_all_hold(trio.mount() / "files", files)


def test_a_new_first_metad_does_not_fill_an_empty_etcd_with_an_empty_tree(trio):
    files = write_files(trio.mount() / "files", SIZES)
    trio.down()
    for name in ("etcd-0", "metad-0"):
        shutil.rmtree(trio.path / name)
    assert "meta reseed" in trio.up(expect=1).stderr
    trio.destroy("metad-0")
    flags = ["--dir=metad-0", "--cluster=.", "--name=metad-0", "--format"]
    address = f"--listen=127.0.0.1:{trio.port('metad-0')}"
    machine.start("millrace-metad", *flags, address, cwd=trio.path)
    machine.eventually(lambda: "waits for the metad that has" in trio.run("status").stdout)
    trio.run("meta", "reseed")
    assert_all_hold(trio.mount() / "files", files)


def test_a_standbys_directory_never_serves_alone(trio, scratch):
    trio.down()
    config = tomllib.loads((trio.path / "cluster.toml").read_text())
    lines = [f"{key} = {config[key]!r}" for key in ("cluster", "certificate", "key")]
    (scratch / "one.toml").write_text("\n".join([*lines, "metads = ['127.0.0.1:1']"]))
    flags = ["--dir", trio.path / "metad-1", "--cluster", scratch / "one.toml"]
    result = machine.run("millrace-metad", *flags, "--listen=127.0.0.1:0", expect=1)
    assert "names no etcd" in result.stderr


def test_the_journal_is_trimmed_and_etcd_compacted(trio):
    def etcdctl(*words):
        command = ["etcdctl", "--endpoints=unix://client:0", *words]
        return machine.run(*command, cwd=trio.path / "etcd-0", expect=None)

    machine.need(shutil.which("etcdctl"), "etcdctl")
    write_files(trio.mount() / "files", [100] * 200)
    machine.eventually(lambda: 0 < len(etcdctl("get", "--prefix", "--keys-only", "/").stdout) < 400)
    machine.eventually(lambda: "compacted" in etcdctl("get", "--rev=200", "/").stderr)
