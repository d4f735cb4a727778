"""The daemons' --config, and what they tell systemd."""

import os
import socket
import uuid

import machine
import pytest


def test_a_file_from_windows_works_and_flags_win(cluster, scratch):
    config = scratch / "stored.toml"
    lines = ['dir = "drive"', f'cluster = "{cluster.path}"', 'listen = "127.0.0.1:0"']
    lines += ['name = "from-file"', 'host = "from-file"', 'capacity = "1G"', "workers = 1"]
    config.write_bytes("\r\n".join([*lines, "insecure = false", ""]).encode("utf-8-sig"))
    name = f"millrace-test-{uuid.uuid4().hex}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(f"\0{name}")
        notices.settimeout(60)
        environment = {**os.environ, "NOTIFY_SOCKET": f"@{name}", "MILLRACE_CLUSTER": "nowhere"}
        flags = ("--config", config, "--format", "--name", "from-flag")
        daemon = machine.start("millrace-stored", *flags, env=environment)
        assert notices.recv(100) == b"READY=1"
        target = cluster.target("from-flag")
        assert (target["host"], target["capacity_bytes"]) == ("from-file", 1 << 30)
        assert target["path"] == str(scratch / "drive")
        daemon.terminate()
        assert notices.recv(100) == b"STOPPING=1"
    assert daemon.wait() == 0


@pytest.mark.parametrize(
    ("role", "line", "words"),
    [
        (
            "stored",
            'cache_size = "1G"',
            '"cache_size" is not a setting (did you mean "cache-size"?)',
        ),
        ("metad", 'repair-dealy = "1m"', 'did you mean "repair-delay"'),
        ("stored", 'provider = "verb"', 'did you mean "verbs"'),
        ("stored", 'provider = "TCP"', 'did you mean "tcp"'),
        ("stored", 'capacity = "lots"', '"capacity" is wrong: "lots" is not a size'),
        ("stored", "workers = 99", '"workers" is wrong'),
        ("stored", "name = true", '"name" must be a string'),
        ("stored", 'cluster = ""', '"cluster" is empty'),
        ("stored", "format = true", "give it as the flag --format"),
        ("metad", "copies = 3", "give it as the flag --copies"),
        ("metad", 'insecure = "yes"', "must be true or false"),
        ("metad", 'listen = "7700"', "HOST:PORT"),
        ("metad", 'cluster = "a"\ncluster-id = "b"', "cannot go with"),
        ("metad", "listen 7700", "expected '='"),
    ],
)
def test_a_mistake_is_named_with_its_line(scratch, role, line, words):
    (scratch / "daemon.toml").write_text(f'dir = "data"\n\n{line}\n')
    result = machine.run(f"millrace-{role}", "--config", "daemon.toml", cwd=scratch, expect=2)
    assert words in result.stderr
    assert '"daemon.toml", line ' + ("4" if "\n" in line else "3") in result.stderr
    assert os.listdir(scratch) == ["daemon.toml"]


@pytest.mark.parametrize("program", ["millrace-metad", "millrace-stored"])
def test_what_is_missing_is_named(scratch, program):
    config = scratch / "daemon.toml"
    assert "No such file" in machine.run(program, "--config", config, expect=2).stderr
    config.write_text('listen = "127.0.0.1:0"\ncluster = "cluster.toml"\n')
    assert "--dir is required" in machine.run(program, "--config", config, expect=2).stderr


def test_a_clusters_file_gets_the_nearest_spelling_too(scratch):
    (scratch / "cluster.toml").write_text('cluster = "c"\nmetad = ["127.0.0.1:1"]\n')
    message = machine.run("millrace", "status", "--cluster", scratch, expect=1).stderr
    assert 'line 2: "metad" is not a setting (did you mean "metads"?)' in message
