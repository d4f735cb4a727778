"""`millrace top`, with real jobs and a target behind a narrow link."""

import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios

import machine
import pytest
from cluster import millrace
from contents import MIB, noise
from nodes import Node

READ_FOR_EVER = """
import millrace, sys, time
while True:
    millrace.read_many([(sys.argv[1], 0, int(sys.argv[2]))])
    time.sleep(float(sys.argv[3]))
"""
NAMED = ("--cluster", "/mnt/ssd/cluster")
POKE_FOR_EVER = "while :; do echo x >>$0; sleep 0.1; done"


def read_for_ever(path, size, pause):
    return [sys.executable, "-c", READ_FOR_EVER, path, size, pause]


def names(rows):
    return {row["name"] for row in rows}


def start_cluster_with_a_narrow_link(node, copies):
    """Gives stored-1, all of whose traffic passes the class 1:1."""
    node.shell(f"millrace up /mnt/ssd/cluster --copies {copies} && mkdir /mnt/data")
    node.run("millrace", "mount", "/mnt/data", *NAMED)
    node.path("/mnt/data/file").write_bytes(noise(1, 6 * MIB))
    target = next(t for t in node.json("status", *NAMED)["targets"] if t["name"] == "stored-1")
    node.shell(f"""
        tc qdisc add dev lo root handle 1: htb
        tc class add dev lo parent 1: classid 1:1 htb rate 40mbit burst 128k quantum 65536
        tc filter add dev lo parent 1: protocol ip u32 \
          match ip sport {target["address"].rpartition(":")[2]} 0xffff flowid 1:1""")
    return target


def start_reader(node, job, size, pause):
    variables = [f"MILLRACE_JOB={job}", f"PYTHONPATH={os.environ['PYTHONPATH']}"]
    machine.start(*node.enter, "env", *variables, *read_for_ever("/mnt/data/file", size, pause))


def test_it_names_the_slow_target_and_the_greedy_job(scratch):
    node = Node(scratch, "store1")
    slow = start_cluster_with_a_narrow_link(node, copies=1)
    start_reader(node, "greedy", 6 * MIB, 0)
    start_reader(node, "modest", 4096, 0.5)

    def names_both():
        text = node.run("millrace", "top").stdout  # It finds the cluster by the mount.
        return (
            f"Target {slow['id']} (stored-1 on store1) is slow" in text
            and "Job greedy causes" in text
            and re.search(r"LOADER\ngreedy .*\nmodest ", text, re.DOTALL)
        )

    machine.eventually(names_both)
    machine.eventually(
        lambda: names(t for t in node.json("top")["targets"] if t["slow"]) == {"stored-1"}
    )
    machine.eventually(
        lambda: '"stored-1" on "store1") is slow' in node.run("millrace", "status", *NAMED).stdout
    )


@pytest.mark.full
def test_a_target_that_only_metad_hears_is_a_problem(scratch):
    node = Node(scratch, "store1")
    start_cluster_with_a_narrow_link(node, copies=2)
    node.shell("tc qdisc add dev lo parent 1:1 pfifo limit 0")
    start_reader(node, "reader", 6 * MIB, 0.1)

    def problems():
        return " ".join(node.json("status", *NAMED)["problems"])

    machine.eventually(lambda: '"store1") sends heartbeats, but answers no client' in problems())
    assert "stored-1" in problems() and "stored-0" not in problems()
    node.shell("tc qdisc del dev lo root")
    machine.eventually(lambda: not problems())


def test_jobs_are_named_by_variable_then_by_slurm_then_by_command(cluster, monkeypatch):
    mount = cluster.mount()
    (mount / "file").write_bytes(noise(1, MIB))
    for variable in ("MILLRACE_JOB", "SLURM_JOB_ID"):
        monkeypatch.delenv(variable, raising=False)
    ways = {
        "mount": ["sh", "-c", POKE_FOR_EVER, mount / "log"],
        "sdk": read_for_ever(mount / "file", 4096, 0.1),
    }
    for number, (way, command) in enumerate(ways.items()):
        machine.start("env", f"MILLRACE_JOB=by-{way}", "SLURM_JOB_ID=9", *command)
        machine.start("env", "MILLRACE_JOB=", f"SLURM_JOB_ID=410{number}", *command)
        machine.start(*command)
    wanted = {"by-mount", "by-sdk", "4100", "4101", "sh", os.path.basename(sys.executable)}

    def moving_bytes():
        jobs = cluster.json("top")["jobs"]
        return names(j for j in jobs if j["read_bytes_per_second"] or j["written_bytes_per_second"])

    machine.eventually(lambda: moving_bytes() >= wanted)
    assert "9" not in names(cluster.json("top")["jobs"])

    # Only the administrator is told which processes the clients are.
    clients = machine.eventually(lambda: cluster.json("top")["clients"])
    assert all(client["description"] for client in clients)
    clients = machine.eventually(
        lambda: json.loads(millrace("top", "--json", cwd=mount).stdout)["clients"]
    )
    assert all(client["host"] and not client["description"] for client in clients)


def test_a_job_that_hangs_shows_as_waiting(make_cluster):
    cluster = make_cluster("--targets", 1)
    (cluster.mount() / "file").write_bytes(noise(1, MIB))
    mount = cluster.mount()
    cluster.freeze("stored-0")
    machine.start("env", "MILLRACE_JOB=stuck", "cat", mount / "file")

    def only_waits():
        jobs = [job for job in cluster.json("top")["jobs"] if job["name"] == "stuck"]
        return jobs and jobs[0]["operations_per_second"] == 0 and jobs[0]["waiting"] > 0

    machine.eventually(only_waits)
    machine.eventually(lambda: re.search(r"stored-0.* is down", cluster.run("top").stdout))


def test_in_a_terminal_it_takes_keys_outlasts_metad_and_tidies_up(cluster):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    before = termios.tcgetattr(theirs)
    command = ["millrace", "top", "--cluster", cluster.path]
    top = subprocess.Popen(command, stdin=theirs, stdout=theirs, env=os.environ | {"TERM": "xterm"})

    def await_text(text):
        shown = b""
        while text not in shown:
            assert select.select([ours], [], [], 60)[0]
            shown += os.read(ours, 65536)
        assert max(map(len, re.split(rb"\x1b\[[?\d]*[A-Za-z]", shown)[1:])) <= 80

    await_text(b"JOB ")
    os.write(ours, b"t")
    await_text(b"stored-2")
    cluster.stop("metad-0")
    await_text(b"metad")
    cluster.up()
    await_text(b"LATENCY")
    os.write(ours, b"q")
    await_text(b"\x1b[?1049l")
    assert top.wait() == 0
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)
