"""A full cluster says so, harms nothing, and can be emptied."""

import contextlib
import errno
import os
import time

import machine
from cluster import TARGETS
from contents import MIB, assert_holds, fails_with, noise

# Far less than the five minutes for which a call waits for a daemon that is away.
PROMPT_SECONDS = 60


@contextlib.contextmanager
def prompt_enospc():
    start = time.monotonic()
    with fails_with(errno.ENOSPC):
        yield
    assert time.monotonic() - start < PROMPT_SECONDS


def bytes_on_disk(cluster):
    total = 0
    for name in TARGETS:
        for file in cluster.containers(name):
            with contextlib.suppress(FileNotFoundError):
                total += file.stat().st_blocks * 512
    return total


def test_filling_and_emptying(make_cluster):
    cluster = make_cluster("--capacity", "32M")
    mount = cluster.mount()
    kept, block = noise(1, 3 * MIB), noise(2, MIB)
    (mount / "kept").write_bytes(kept)

    endless = os.open(mount / "endless", os.O_WRONLY | os.O_CREAT)
    with prompt_enospc():
        for _ in range(1024):
            os.write(endless, block)
    with prompt_enospc():
        os.close(endless)

    # A short write is only buffered, so it is `close` that must speak.
    with prompt_enospc():
        for number in range(100):
            (mount / f"short-{number}").write_bytes(block)
    assert bytes_on_disk(cluster) > 48 * MIB
    assert all(t["used_bytes"] <= t["capacity_bytes"] for t in cluster.status()["targets"])

    other = cluster.mount()
    assert_holds(other / "kept", kept)
    for earlier in range(number):
        assert_holds(other / f"short-{earlier}", block)

    for name in set(os.listdir(mount)) - {"kept"}:
        (mount / name).unlink()
    machine.eventually(lambda: bytes_on_disk(cluster) < 2 * len(kept) + MIB)
    machine.eventually(lambda: cluster.used_bytes() < 2 * len(kept) + MIB)
    (mount / "again").write_bytes(block * 24)
    assert_holds(other / "again", block * 24)
    assert_holds(other / "kept", kept)


def test_bench_on_a_small_cluster_says_what_to_do(make_cluster):
    cluster = make_cluster("--capacity", "16M")
    assert "smaller --size" in cluster.run("bench", expect=1).stderr
    machine.eventually(lambda: bytes_on_disk(cluster) < MIB)
