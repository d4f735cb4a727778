"""The same programs over real verbs, in an emulated machine with a Soft-RoCE card."""

import json
import shutil
from pathlib import Path

import machine
import pytest

SCRIPT = """
set -eu
cd "$1"
millrace up cautious --targets 1 --insecure >cautious.out
grep -q 'on tcp' cautious.out
millrace down cautious >&2

export MILLRACE_CLUSTER=$PWD/cluster
trap '[ $? = 0 ] || tail -n 20 cluster/*.log state/millrace/*.log >&2' EXIT
export XDG_STATE_HOME=$PWD/state
millrace up cluster >&2
millrace status --check --json
millrace bench --size 16M --files 50 --threads 2 >&2

head -c 20000001 /dev/urandom >original
mkdir first second third
millrace mount first
millrace mount second
cp original first/file
cmp original second/file

kill -9 "$(cat cluster/stored-1.pid)"
cp original first/later
cmp original second/later
millrace up cluster >&2
kill -9 "$(cat cluster/stored-0.pid)"
millrace mount third
cmp original third/file

for mountpoint in first second third; do millrace umount $mountpoint; done
millrace down cluster >&2
"""


@pytest.mark.full
@pytest.mark.limit(1000)
def test_write_and_read_over_verbs(scratch, monkeypatch):
    machine.need(shutil.which("qemu-system-x86_64"), "qemu-system-x86: see tests/softroce-run")
    monkeypatch.setenv("SOFTROCE_MEMORY", "4G")
    monkeypatch.setenv("SOFTROCE_TIMEOUT", "900")
    runner = Path(__file__).with_name("softroce-run")
    status = json.loads(machine.run(runner, "bash", "-c", SCRIPT, "bash", scratch).stdout)
    assert status["provider"] == "verbs"
    assert [target["address"].split(":")[0] for target in status["targets"]] == ["192.0.2.1"] * 3
