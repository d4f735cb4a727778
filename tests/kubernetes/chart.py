"""What the Helm chart renders."""

import json
import os
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "deploy/kubernetes/chart"
EXAMPLES = ROOT / "examples/kubernetes"


def helm(*arguments, values=None, expect=0):
    """`values` go on top of the example's."""
    files = ["-f", EXAMPLES / "values.yaml", "-f", "-"]
    result = subprocess.run(
        ["helm", *arguments, *files],
        input=json.dumps(values or {}),
        capture_output=True,
        text=True,
        env={"KUBECONFIG": os.devnull} | os.environ,
    )
    assert result.returncode == expect, result.stdout + result.stderr
    return result


def render(values=None, *flags):
    text = helm("template", "millrace", CHART, "--namespace=millrace", *flags, values=values).stdout
    return [item for item in yaml.safe_load_all(text) if item]


def pods(objects):
    """The specification of each workload's pod, by the workload's name."""
    workloads = [item for item in objects if "template" in item.get("spec", {})]
    return {item["metadata"]["name"]: item["spec"]["template"]["spec"] for item in workloads}
