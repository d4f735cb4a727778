"""The CSI driver's parts, each started as the chart says, for a cluster of `millrace up`."""

import os

import pytest

# The tests start programs, and never go on in a forked child.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
pytest.register_assert_rewrite("api_server", "chart", "containers", "driver")

import chart  # noqa: E402
import machine  # noqa: E402
from cluster import can_mount  # noqa: E402
from containers import Host  # noqa: E402
from driver import Controller, Kubelet  # noqa: E402


@pytest.fixture(autouse=True)
def own_home(scratch, monkeypatch):
    """Helm and kubectl neither use nor leave anything of the user's."""
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"HELM_{kind}_HOME", str(scratch / "helm"))
    monkeypatch.setenv("KUBECACHEDIR", str(scratch / "kubectl"))
    monkeypatch.setenv("KUBECONFIG", str(scratch / "kubeconfig"))


@pytest.fixture(scope="session")
def pods():
    return chart.pods(chart.render())


@pytest.fixture
def make_secrets(scratch):
    def make(cluster_file):
        cluster, node = scratch / "cluster-secret", scratch / "node-secret"
        cluster.mkdir()
        node.mkdir()
        (cluster / "cluster.toml").write_text(cluster_file)
        key = machine.run("millrace-csi", "node-key", "--cluster", cluster / "cluster.toml")
        (node / "node.toml").write_text(key.stdout)
        return {"millrace-cluster": cluster, "millrace-node": node}

    return make


@pytest.fixture
def secrets(make_secrets, cluster):
    return make_secrets((cluster.path / "cluster.toml").read_text())


@pytest.fixture
def controller(scratch, secrets, pods):
    return Controller(Host(scratch, "store1", secrets), pods)


@pytest.fixture
def make_node(scratch, secrets, pods):
    machine.need(can_mount(), "access to /dev/fuse")
    return lambda name: Kubelet(scratch, name, secrets, pods)


@pytest.fixture
def node(make_node):
    return make_node("gpu1")
