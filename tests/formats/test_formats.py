"""Whatever an earlier version has stored opens, whole. `make` in this folder adds a version."""

import os
import re
import shutil
import socket
import tarfile
from pathlib import Path

import machine
import pytest
import s3_servers
import tiered_files
from cluster import Cluster, millrace
from stored_files import FILES


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def archives(folder):
    paths = sorted((Path(__file__).parent / folder).glob("*.tar.xz"))
    return {"params": paths, "ids": [path.name for path in paths]}


@pytest.fixture(**archives("."))
def old(request, scratch):
    return unpack(request.param, scratch)


@pytest.fixture(**archives("tiered"))
def old_tiered(request, scratch):
    return unpack(request.param, scratch)


def unpack(path, scratch):
    """The stopped cluster, on ports that are free."""
    with tarfile.open(path) as archive:
        archive.extractall(scratch, filter="tar")
    cluster = Cluster(scratch / "cluster")
    record = cluster.path / "up.toml"
    record.write_text(
        re.sub(r"(?m)^(port-\S+ = )\d+", lambda key: f"{key[1]}{free_port()}", record.read_text())
    )
    for file in scratch.glob("*.toml"):
        file.write_text(
            re.sub(r"(127.0.0.1:)\d+", rf"\g<1>{cluster.port('metad-0')}", file.read_text())
        )
    return cluster


def check_files(cluster):
    mount = cluster.mount()
    for tree in (mount / "tree", mount / "tree/.snapshots/v1", mount / "clone"):
        for name, data in FILES.items():
            assert (tree / name).read_bytes() == data, tree / name
        assert (tree / "coded/link").samefile(tree / "copies")
        assert os.readlink(tree / "symlink") == "inline"
        assert os.getxattr(tree / "inline", "user.label") == b"cat"
    inodes = {path.lstat().st_ino: path for path in mount.rglob("*")}.values()
    files = [path for path in inodes if path.is_file() and not path.is_symlink()]
    quota = cluster.json("quota", "get", mount)
    assert quota["used_files"] == len(inodes)
    rounded_up = sum(path.stat().st_blocks * 512 for path in files)
    assert 0 <= rounded_up - quota["used_bytes"] < 512 * len(files)
    assert "The first" in cluster.run("snapshot", "list", mount / "tree").stdout
    return mount


def test_stores_manifests_and_tokens(old, scratch):
    old.up()
    mount = check_files(old)
    old.run("fsck", "--data")
    Cluster(scratch / "valid.toml").run(
        "sync", "millrace:///tree/.snapshots/v1/coded", scratch / "out"
    )
    assert (scratch / "out/file").read_bytes() == FILES["coded/file"]
    refused = Cluster(scratch / "revoked.toml").run("layout", "get", "millrace:///", expect=1)
    assert "revoked" in refused.stderr

    (mount / "tree/new").write_bytes(FILES["copies"])
    old.run("snapshot", "restore", mount / "tree", "v1")
    assert not (mount / "tree/new").exists()
    old.stop("stored-0")
    check_files(old)


def test_backup(old, scratch):
    shutil.rmtree(old.path / "metad-0")
    millrace("meta", "restore", scratch / "backup", old.path / "metad-0")
    old.up()
    check_files(old)


def test_journal_compression_quota_and_tier(old_tiered, scratch, monkeypatch):
    s3_servers.isolate(monkeypatch)
    port = s3_servers.start_minio(scratch / "minio")
    shutil.copytree(scratch / "bucket", scratch / "minio/data/bucket", dirs_exist_ok=True)
    old_tiered.up()
    old_tiered.run(*tiered_files.point_tier_at(port))
    machine.eventually(lambda: old_tiered.status()["health"] == "ok")
    mount = old_tiered.mount()
    for name, data in tiered_files.FILES.items():
        assert (mount / name).read_bytes() == data, name
        assert bool(old_tiered.json("locate", mount / name)["tiers"]) == ("cold" in name)
    quota = old_tiered.json("quota", "get", mount / "zstd")
    assert (quota["used_files"], quota["limit_files"]) == (3, tiered_files.LIMIT_FILES)
    old_tiered.run("fsck", "--data")
