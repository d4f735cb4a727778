"""A cluster with the tier `cold`: real MinIO, behind a proxy that can fail in many ways."""

import pytest
import s3_servers

pytest.register_assert_rewrite("cold_storage")

from cold_storage import Proxy, add_tier  # noqa: E402


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    s3_servers.isolate(monkeypatch)


@pytest.fixture
def s3(scratch, isolated):
    with Proxy(scratch / "minio") as proxy:
        yield proxy


@pytest.fixture
def make_tiered(make_cluster, s3, monkeypatch):
    """Only `tier add` has credentials, so all others must do without or get them from metad."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def make(*flags):
        cluster = make_cluster(*flags)
        add_tier(cluster, s3)
        return cluster

    return make


@pytest.fixture
def cluster(make_tiered):
    return make_tiered()
