import functools

import pytest
import sync_trees
from millrace import _clients

pytest.register_assert_rewrite("scripts")


@pytest.fixture
def cluster(cluster, monkeypatch):
    """This process's client goes before the cluster does."""
    monkeypatch.setenv("MILLRACE_CLUSTER", str(cluster.path))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield cluster
    _clients.disconnect()


@pytest.fixture
def store(cluster, scratch):
    return functools.partial(sync_trees.store, cluster, scratch)


@pytest.fixture(params=["snapshot", "live"])
def either(request, store):
    """The same, but one time in two it returns the live directory."""
    suffix = "/.snapshots/v1" if request.param == "live" else ""
    return lambda *arguments: store(*arguments).removesuffix(suffix)
