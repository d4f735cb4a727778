"""The Helm chart, before Helm and a real API server."""

import json

import chart
import machine
import pytest
import yaml
from api_server import apply, define_resource, get, kubectl, start_api_server, start_logged
from chart import CHART, EXAMPLES, helm
from cluster import millrace

LONG_NAME = "ip-10-0-0-4.a-long-region-name-1.compute.internal"

EVERYTHING = {
    "image": {"tag": 7, "pullSecrets": ["registry"]},
    "secrets": {"etcd": "etcd-client"},
    "metad": {
        "nodes": [{"name": f"store{n}", "directory": "/mnt/ssd/metad"} for n in (1, 2, 3)],
        "flags": ["--repair-delay=30m"],
    },
    "stored": {
        "nodes": [
            {"name": "store1", "drives": ["/mnt/a drive"], "address": "fd00::1"},
            {"name": LONG_NAME, "drives": [f"/mnt/nvme{n}" for n in range(12)]},
        ],
        "tolerations": [{"key": "storage", "operator": "Exists"}],
        "resources": {"limits": {"rdma/hca": 1}},
    },
    "csi": {
        "storageClass": {"parameters": {"erasure": "4+2", "files": 50_000_000}},
        "node": {"kubeletDirectory": "/data/kubelet", "nodeSelector": {"gpu": "true"}},
    },
}
DRIVER_ALONE = {
    "metad": {"nodes": []},
    "stored": {"nodes": []},
    "csi": {"controller": {"nodeSelector": {"trusted": "true"}}},
}


def install(values):
    helm("upgrade", "--install", "millrace", CHART, "--namespace=millrace", values=values)


@pytest.fixture
def api_server(scratch):
    start_api_server(scratch / "control-plane")
    kubectl("create", "namespace", "millrace")


def test_passes_helm_lint():
    for values in ({}, EVERYTHING | {"podMonitor": {"enabled": True}}, DRIVER_ALONE):
        assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=values).stdout
    versions = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert versions["version"] == versions["appVersion"] == millrace("--version").stdout.split()[1]


def test_refuses_values_that_are_wrong_or_unsafe():
    for values, word in (
        ({"image": {"repository": ""}}, "image.repository"),
        ({"stored": {"flags": ["--format"]}}, "flags"),
        ({"metad": {"nodes": [{"name": "store1", "dir": "/mnt/ssd"}]}}, "directory"),
        ({"stored": {"nodes": [{"name": "store1", "drives": ["/a", "/a"]}]}}, "drives"),
        ({"metad": {"nodes": []}}, "cluster's key"),
    ):
        assert word in helm("template", CHART, values=values, expect=1).stderr


def test_the_key_goes_only_to_storage_nodes(pods):
    holders = {name: pod for name, pod in pods.items() if "millrace-cluster" in json.dumps(pod)}
    assert set(pods) - set(holders) == {"millrace-csi-node", "millrace-csi-mounter"}
    for pod in holders.values():
        rule = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        (term,) = rule["nodeSelectorTerms"]
        assert term["matchFields"][0]["values"][0].startswith("store")


@pytest.mark.limit(400)
def test_an_api_server_accepts_the_chart_and_the_examples(api_server):
    for values in ({}, EVERYTHING, DRIVER_ALONE):
        objects = chart.render(values)
        # Only a pod is checked in full, and these would come from controllers.
        for name, spec in chart.pods(objects).items():
            spec = spec | {"serviceAccountName": "default"}
            objects.append({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}})
            objects[-1]["spec"] = spec
        apply([{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}])
        apply(objects, "--dry-run=server")
    for example in ("job.yaml", "dataset.yaml"):
        apply(yaml.safe_load_all((EXAMPLES / example).read_text()), "--dry-run=server")

    install(EVERYTHING)
    assert get("storageclass/millrace")["parameters"] == {"erasure": "4+2", "files": "50000000"}
    account = "--as=system:serviceaccount:millrace:millrace-csi-controller"
    kubectl("auth", "can-i", account, "create", "persistentvolumes")
    kubectl("auth", "can-i", account, "get", "secrets", "--namespace=millrace", expect=1)


@pytest.mark.full
@pytest.mark.limit(600)
def test_budgets_hold_and_an_upgrade_restarts_no_daemon_or_mounter(api_server, scratch):
    define_resource("snapshot.storage.k8s.io", "VolumeSnapshotClass", "snapclasses", "Cluster")
    define_resource("monitoring.coreos.com", "PodMonitor", "podmonitors", "Namespaced")
    apply([{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu1"}}])
    start_logged(
        scratch / "control-plane",
        *("kube-controller-manager", f"--kubeconfig={scratch}/kubeconfig", "--secure-port=0"),
        "--controllers=statefulset,daemonset,deployment,replicaset,disruption,serviceaccount",
        "--leader-elect=false",
    )
    values = {"metad": EVERYTHING["metad"], "podMonitor": {"enabled": True}}
    install(values)
    assert get("snapclasses/millrace")["driver"] == "csi.millrace"

    def images():
        items = get("pods", "--namespace=millrace")["items"]
        return {pod["metadata"]["name"]: pod["spec"]["containers"][0]["image"] for pod in items}

    def new_ones():
        return sorted(
            name.split("-")[2] for name, image in images().items() if image.endswith(":2")
        )

    machine.eventually(lambda: len(images()) == 9)
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    for name in images():
        kubectl("patch", "pod", name, "-nmillrace", "--subresource=status", "-p", json.dumps(ready))
    install(values | {"image": {"tag": "2"}})
    machine.eventually(lambda: new_ones() == ["controller", "node"])

    def evicts(pod):
        file = scratch / "eviction.json"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        file.write_text(json.dumps(eviction))
        path = f"/api/v1/namespaces/millrace/pods/{pod}/eviction"
        return kubectl("create", f"--raw={path}", "-f", file, expect=None).returncode == 0

    for first, second in (("metad-0", "metad-1"), ("stored-store1", "stored-store2")):
        machine.eventually(lambda pod=first: evicts(f"millrace-{pod}-0"))
        assert not evicts(f"millrace-{second}-0")
