"""Logs as JSON, their rotation, and floods."""

import json
import os
import signal

import machine
from cluster import millrace
from contents import MIB, noise


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_daemon_logs_json_and_rotates_its_file(make_cluster, scratch):
    cluster = make_cluster("--targets", 1)
    cluster.stop("stored-0")
    name = 'odd "name"\\\x1b\n'
    log = scratch / "logs/stored.log"
    log.parent.mkdir()
    config = scratch / "stored.toml"
    config.write_text('log-format = "json"\nlog-file = "logs/stored.log"\nlog-size = "1K"\n')
    flags = ["--dir", cluster.path / "stored-0", "--cluster", cluster.path, "--config", config]

    def run_once():
        ready, for_daemon = os.pipe()
        more = ["--listen", "127.0.0.1:0", "--name", name * 10, "--ready-fd", for_daemon]
        daemon = machine.start("millrace-stored", *flags, *more, pass_fds=[for_daemon])
        os.close(for_daemon)
        assert os.read(ready, 16) == b"ready\n"
        os.close(ready)
        daemon.send_signal(signal.SIGTERM)
        assert (daemon.communicate()[0], daemon.returncode) == ("", 0)

    for _ in range(8):
        run_once()
    files = sorted(log.parent.iterdir())
    assert [file.name for file in files] == [
        "stored.log",
        *(f"stored.log.{n}" for n in range(1, 5)),
    ]
    assert all(1024 <= file.stat().st_size < 2048 for file in files[1:])
    lines = records("".join(file.read_text() for file in reversed(files)))
    assert all(list(line) == ["time", "level", "name", "message"] for line in lines)
    assert (lines[-1]["level"], lines[-1]["message"]) == ("info", "stopping on SIGTERM")
    assert "odd" in lines[-1]["name"]


def test_a_mount_counts_a_flood_and_does_not_write_it(make_cluster, scratch):
    cluster = make_cluster("--targets", 1)
    data = noise(1, MIB)
    (cluster.mount() / "file").write_bytes(data)
    cluster.stop("stored-0")
    log = scratch / "mount.log"
    mount = cluster.mount("--log-format", "json", "--log-file", log, "-o", "timeout=0.01")
    for _ in range(30):
        machine.run("dd", f"if={mount}/file", "iflag=direct", "bs=4096", "count=1", expect=1)
    millrace("umount", mount)

    failures = [
        line["message"] for line in records(log.read_text()) if "gave up" in line["message"]
    ]
    summaries = [line for line in failures if line.startswith("left out ")]
    written = len(failures) - len(summaries)
    assert written < 30
    assert written + sum(int(line.split()[2]) for line in summaries) == 30


def test_wrong_settings_are_named(scratch):
    start = ["millrace-metad", "--dir", scratch / "metad", "--listen", "127.0.0.1:0"]
    assert "neither text nor json" in machine.run(*start, "--log-format", "xml", expect=2).stderr
    assert "at least 1K" in machine.run(*start, "--log-size", "10", expect=2).stderr
    assert "HOST:PORT" in machine.run(*start, "--metrics", "yes", expect=2).stderr
    result = machine.run(*start, "--log-file", scratch / "absent/log", expect=1)
    assert "cannot open the log" in result.stderr
