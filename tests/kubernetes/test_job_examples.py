"""The commands of the example Job and of the Slurm script, each on a network of its own."""

import os
import shlex

import machine
import pytest
import yaml
from chart import EXAMPLES, ROOT

pytestmark = [pytest.mark.full, pytest.mark.limit(900)]

SET_UP = """
ip link set lo up
hostname localhost
millrace up "$1/cluster"
mkdir "$1/data"
millrace mount "$1/data" --cluster "$1/cluster"
"""

# Starts two tasks.
SRUN = """#!/bin/bash
shift
export SLURM_NTASKS=2
SLURM_PROCID=1 "$@" &
SLURM_PROCID=0 "$@" && wait $!
"""


def run_apart(scratch, *commands):
    """PyTorch listens on every address, so there is none but loopback."""
    machine.need_root()
    script = SET_UP + "\n".join(map(shlex.join, commands))
    script = script.replace(" /data", f" {scratch}/data").replace(" /examples", " examples")
    return machine.run("unshare", "--net", "--uts", "bash", "-ec", script, "-", scratch, cwd=ROOT)


@pytest.fixture
def job():
    _, job = yaml.safe_load_all((EXAMPLES / "job.yaml").read_text())
    pod = job["spec"]["template"]["spec"]
    return [container["command"] for container in pod["initContainers"] + pod["containers"]]


def test_the_job_trains_and_its_next_pod_resumes(scratch, job):
    output = run_apart(scratch, *job, *job).stdout
    assert "epoch 2" in output
    assert "rank 1 resumes after step" in output


def test_the_slurm_script_trains(scratch, job, monkeypatch):
    (scratch / "srun").write_text(SRUN)
    (scratch / "srun").chmod(0o755)
    monkeypatch.setenv("PATH", str(scratch), prepend=os.pathsep)
    slurm = ["SLURM_JOB_NAME=train", "SLURM_JOB_ID=7", "SLURMD_NODENAME=localhost"]
    script = ["bash", "examples/train.sbatch", "/data/shapes/.snapshots/v1", "/data/shapes.pt"]
    assert "epoch 2" in run_apart(scratch, job[0], ["env", *slurm, *script]).stdout
    assert (scratch / "data/shapes.pt").exists()
