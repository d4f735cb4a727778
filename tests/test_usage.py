"""What the program says and returns when it is asked for help, or used wrongly."""

import re

import machine
import pytest
from cluster import millrace

COMMANDS = ["", "up", "down", "mount", "umount", "status", "locate", "bench", "demo", "warm"]
COMMANDS += ["top"]
COMMANDS += ["init", "join", "doctor", "layout", "layout get", "layout set"]
COMMANDS += ["clone", "snapshot", "fsck", "meta", "meta backup", "meta restore"]
COMMANDS += ["quota", "quota get", "quota set"]
COMMANDS += ["node", "node pause", "node resume", "target"]
COMMANDS += [f"target {verb}" for verb in ("list", "drain", "reopen", "remove")]
COMMANDS += ["tier"]
COMMANDS += [f"tier {verb}" for verb in ("add", "list", "remove", "offload", "recall", "policy")]
COMMANDS += [f"snapshot {verb}" for verb in ("create", "list", "diff", "restore", "delete")]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    example = millrace(*command.split(), "--help").stdout.partition("Example:\n")[2]
    assert f"millrace {command}" in example


@pytest.mark.parametrize("name", ["millrace", "millrace-metad", "millrace-stored", "millrace-csi"])
def test_version(name):
    assert re.fullmatch(name + r" \d+\.\d+\.\d+\n", machine.run(name, "--version").stdout)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "name a command"),
        ("frobnicate", "frobnicate"),
        ("layout", "get, set"),
        ("status --frobnicate", "--frobnicate"),
        ("up", "DIR"),
        ("up c extra", "extra"),
        ("up c --targets 0", "from 1 to"),
        ("up c --targets -1", "--targets"),
        ("up c --targets three", "not a number"),
        ("up c --targets 2 --copies 3", "--targets 3"),
        ("up c --copies 4", "--targets 4"),
        ("up c --copies 2 --erasure 4+2", "not both"),
        ("up c --erasure 4", "K+M"),
        ("up c --erasure 4+2 --targets 5", "--targets 6"),
        ("up c --repair-delay soon", "not a time"),
        ("up c --capacity 10X", "not a size"),
        ("up c --capacity 0", "more than 0"),
        ("up c --capacity 99999999E", "too large"),
        ("up c --provider shm", "auto, tcp, verbs, efa"),
        ("up c --listen 127.0.0.1:7700", "no port"),
        ("layout set millrace:///", "say what to change"),
        ("layout set millrace:/// --chunk-size 100K", "power of two"),
        ("layout set millrace:/// --chunk-size 4G", "power of two"),
        ("layout set millrace:/// --copies 9", "from 1 to 8"),
        ("layout set millrace:/// --erasure 1+1", "K from 2"),
        ("layout set millrace:/// --erasure 4+2 --copies 2", "not both"),
        ("layout set millrace:/// --erasure 4+2 --stripe-width 3", "--stripe-width"),
        ("quota get", "PATH"),
        ("quota set millrace:///", "say what to change"),
        ("quota set millrace:/// --bytes lots", "not a size"),
        ("quota set millrace:/// --bytes 99999999E", "too large"),
        ("quota set millrace:/// --files -1", "--files"),
        ("quota set millrace:/// --files 1.5", "not a number"),
        ("mount . --cache-dir d", "go together"),
        ("mount . --cache-size 1G", "go together"),
        ("mount . --cache-dir d --cache-size 100K", "at least 2 MiB"),
        ("warm millrace:///data", "belongs to a mount"),
        ("target drain", "ID"),
        ("tier add cold bucket/prefix", "s3://bucket/prefix"),
        ("tier add cold s3://bucket/../x", "s3://bucket/prefix"),
        ("tier add cold s3://bucket --endpoint 127.0.0.1", "https://"),
        ("tier add cold s3://bucket --endpoint http://me:pw@127.0.0.1", "no password"),
        ("tier offload millrace:///", "NAME"),
        ("tier policy millrace:/// cold", "--idle"),
        ("tier policy millrace:/// cold --idle 0", "at least 1s"),
        ("tier policy millrace:/// cold --off", "either"),
        ("node pause a --for 0", "node resume"),
        ("meta restore backup", "DIR"),
        ("bench --only seq_write,fast", '"fast"'),
        ("layout set millrace:/// --compress lz4", "zstd"),
        ("bench --keep", "--dir"),
    ],
)
def test_wrong_usage_exits_with_2_and_does_nothing(scratch, line, words):
    result = millrace(*line.split(), cwd=scratch, expect=2)
    assert words in result.stderr
    assert "--help" in result.stderr
    assert result.stdout == ""
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("status", "MILLRACE_CLUSTER"),
        ("status --cluster nowhere", "nowhere"),
        ("fsck", "MILLRACE_CLUSTER"),
        ("meta backup new/", "MILLRACE_CLUSTER"),
        ("meta restore nowhere new", "No such file"),
        ("meta restore . new", "holds no file"),
        ("mount .", "MILLRACE_CLUSTER"),
        ("locate millrace:///file", "MILLRACE_CLUSTER"),
        ("locate .", "mount"),
        ("warm .", "not under a Millrace mount"),
        ("down .", "not a cluster"),
        ("down nowhere", "No such file"),
        ("umount .", "nothing is mounted"),
        ("demo nowhere", "No such file"),
    ],
)
def test_refusal_exits_with_1_and_does_nothing(scratch, line, words):
    assert words in millrace(*line.split(), cwd=scratch, expect=1).stderr
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("command", [["down"], ["status", "--cluster"], ["status"]])
def test_errors_are_safe_for_a_terminal(scratch, command):
    message = millrace(*command, "\x1b[2J\udcff", cwd=scratch, expect=None).stderr
    assert "[2J" in message
    assert message.isascii()
    assert "\x1b" not in message
