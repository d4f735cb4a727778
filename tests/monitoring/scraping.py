"""Reading a process's endpoint, on loopback."""

import re
import shutil
import urllib.error
import urllib.request
from pathlib import Path

import machine

DEPLOY = Path(__file__).parents[2] / "deploy/monitoring"


def program(name):
    machine.need(shutil.which(name), "Debian's prometheus package")
    return name


def get(url, path=None):
    """The status and the text. `path` takes the place of /metrics."""
    assert url.startswith("http://127.0.0.1:")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url.replace("/metrics", path) if path else url, timeout=60) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def total(url, name, **labels):
    """The sum of the series that have these labels."""
    series = re.findall(rf"^millrace_{name}(\{{.*\}})? (\S+)$", get(url)[1], re.MULTILINE)
    wanted = [f'{key}="{value}"' for key, value in labels.items()]
    return sum(float(value) for found, value in series if all(pair in found for pair in wanted))


def endpoints(cluster):
    """Their URLs by name. The last mount's is under "mount"."""
    status = cluster.status()
    urls = {daemon["name"]: daemon["metrics"] for daemon in status["metads"] + status["targets"]}
    mounts = [client["metrics"] for client in status["client_list"] or [] if client["metrics"]]
    return urls | ({"mount": mounts[-1]} if mounts else {})
