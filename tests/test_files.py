"""What goes in through one mount comes out of another."""

import errno
import os
import random
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import machine
import pytest
from cluster import TARGETS
from contents import (
    GIB,
    KIB,
    MIB,
    assert_holds,
    assert_same,
    check_large,
    fails_with,
    noise,
    write_large,
)

SLOW = [pytest.mark.full, pytest.mark.limit(1200)]


@pytest.mark.parametrize(
    "tree",
    [
        pytest.param(sysconfig.get_path("include"), id="python-headers"),
        pytest.param("/usr/include", marks=SLOW),
    ],
)
def test_a_real_tree(cluster, tree):
    machine.need(Path(tree).is_dir(), tree)
    first, second = cluster.mount(), cluster.mount()
    machine.run("cp", "-rL", tree, first / "tree")
    machine.run("diff", "-r", tree, second / "tree")
    machine.run("rm", "-r", second / "tree")
    assert os.listdir(first) == []


@pytest.mark.parametrize("size", [300 * MIB, pytest.param(4 * GIB + MIB, marks=SLOW)])
def test_a_large_file_lies_on_every_target(cluster, size):
    first, second = cluster.mount(), cluster.mount()
    write_large(first / "large", size)
    check_large(second / "large", size)
    shares = {
        share["name"]: share["bytes"]
        for share in cluster.json("locate", first / "large")["targets"]
    }
    assert sum(shares.values()) == 2 * size
    for name in TARGETS:
        on_disk = sum(file.stat().st_blocks * 512 for file in cluster.containers(name))
        assert on_disk >= shares[name] > size / 3
    machine.eventually(lambda: cluster.used_bytes() >= 2 * size)


@pytest.mark.parametrize("seed", range(3))
def test_random_operations_agree_with_a_model(cluster, seed):
    cluster.run("layout", "set", "millrace:///", "--chunk-size", ["64K", "256K", "1M"][seed])
    mounts = [cluster.mount(), cluster.mount()]
    choose = random.Random(seed)
    model = bytearray()

    def resize(size):
        model[size:] = bytes(max(size - len(model), 0))

    for session in range(12):
        with open(
            os.open(choose.choice(mounts) / "file", os.O_RDWR | os.O_CREAT), "r+b", 0
        ) as file:
            for step in range(40):
                offset = choose.randrange(choose.choice([8 * KIB, 6 * MIB]))
                length = 1 + choose.randrange(choose.choice([16, 8 * KIB, 200 * KIB, 2 * MIB]))
                action = choose.choices(["write", "read", "truncate", "sync"], [8, 8, 1, 1])[0]
                file.seek(offset)
                if action == "write":
                    data = choose.randbytes(length)
                    assert file.write(data) == length
                    resize(max(len(model), offset))
                    model[offset : offset + length] = data
                elif action == "read":
                    where = f"session {session}, step {step}: the range at {offset}"
                    assert_same(file.read(length), model[offset : offset + length], where)
                elif action == "truncate":
                    file.truncate(offset)
                    resize(offset)
                else:
                    os.fsync(file.fileno())
                assert os.fstat(file.fileno()).st_size == len(model)
    for mount in [*mounts, cluster.mount()]:
        assert_holds(mount / "file", model)


def test_writers_of_disjoint_ranges_share_a_file(cluster):
    mounts = [cluster.mount(), cluster.mount()]
    (mounts[0] / "checkpoint").touch()
    part = MIB + 123
    data = noise(1, 8 * part)

    def write(rank):
        with (mounts[rank % 2] / "checkpoint").open("r+b") as file:
            file.seek(rank * part)
            file.write(data[rank * part :][:part])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8)))
    for mount in mounts:
        assert_holds(mount / "checkpoint", data)


def test_changes_of_names_show_in_the_other_mount(cluster):
    first, second = cluster.mount(), cluster.mount()
    names = ["plain", "caf\udce9", "new\nline", "x" * 255]
    assert not (second / "dir").exists()
    (first / "dir").mkdir()
    for name in names:
        (first / "dir" / name).write_bytes(os.fsencode(name))
    assert sorted(os.listdir(second / "dir")) == sorted(names)
    (second / "dir").rename(second / "moved")
    assert os.listdir(first) == ["moved"]
    (first / "moved/new\nline").rename(first / "moved/plain")
    assert (second / "moved/plain").read_text() == "new\nline"

    for call, code in [
        ((first / "moved").rmdir, errno.ENOTEMPTY),
        ((first / "moved").mkdir, errno.EEXIST),
        ((second / "moved/new\nline").stat, errno.ENOENT),
        ((first / ("x" * 256)).touch, errno.ENAMETOOLONG),
    ]:
        with fails_with(code):
            call()
