"""Ray Data through fsspec. pytest does not find this file by itself: see `run`, beside it."""

import sys
import tempfile

import machine
import pytest

JOB = """
import os, sys
{imports}
import fsspec
import ray.data

ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20,
         _node_ip_address="127.0.0.1")
files = fsspec.filesystem("millrace", cluster=sys.argv[1])  # The workers learn it from this alone.

ray.data.range(1000, override_num_blocks=4).write_parquet("millrace:///table", filesystem=files)
assert len(files.ls("/table")) == 4
table = ray.data.read_parquet("millrace:///table", filesystem=files)
assert sorted(row["id"] for row in table.take_all()) == list(range(1000))

samples = [os.urandom(300_000 * i) for i in range(1, 6)]
for i, sample in enumerate(samples):
    files.pipe_file(f"/samples/{{i}}", sample)
rows = ray.data.read_binary_files("millrace:///samples", filesystem=files).take_all()
assert sorted((row["bytes"] for row in rows), key=len) == samples
ray.shutdown()
"""


@pytest.fixture(autouse=True)
def keep_ray_to_itself(scratch, monkeypatch):
    # Without this file Ray asks the clouds' metadata services, even with usage statistics off.
    (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(scratch))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, means loopback.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with tempfile.TemporaryDirectory() as short:  # Its sockets' paths would not fit under scratch.
        monkeypatch.setenv("RAY_TMPDIR", short)
        yield


@pytest.mark.parametrize("imports", ["import ray, millrace.fsspec", "import millrace.fsspec, ray"])
def test_workers_write_and_read(cluster, imports):
    machine.run(sys.executable, "-c", JOB.format(imports=imports), cluster.path)
