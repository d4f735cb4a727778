"""A release's second archive: a journal on etcd, compression, a quota, and objects in S3."""

import shutil
import sys
from pathlib import Path

import pytest
import s3_servers
from stored_files import millrace, text

FILES = {f"{place}/file": text(place, 200_000) for place in ("zstd", "zstd/cold", "plain/cold")}
LIMIT_FILES = 100


def point_tier_at(port):
    return ("tier", "add", "cold", "s3://bucket/cold", "--endpoint", f"http://127.0.0.1:{port}")


def write(mount, minio):
    millrace(*point_tier_at(s3_servers.start_minio(minio)))
    (mount / "zstd").mkdir()
    millrace("layout", "set", mount / "zstd", "--compress", "zstd")
    millrace("quota", "set", mount / "zstd", "--files", LIMIT_FILES)
    for name, data in FILES.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_bytes(data)
    for cold in mount.glob("*/cold"):
        millrace("tier", "offload", cold, "cold")
    shutil.copytree(minio / "data/bucket", "bucket")


if __name__ == "__main__":
    s3_servers.isolate(pytest.MonkeyPatch())
    write(*map(Path, sys.argv[1:]))
