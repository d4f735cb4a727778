"""The cache on a compute node's drive, through mounts, the SDK and `warm`."""

import errno
import fcntl
import json
import os
import shutil
import struct
import sys
import tomllib
import zlib

import machine
import pytest
from cluster import TARGETS, millrace, mount_pid
from contents import (
    KIB,
    MIB,
    assert_all_hold,
    assert_holds,
    assert_unreadable,
    fails_with,
    noise,
    prose,
)
from sync_trees import store, write, write_sparse

SNAPSHOT = "data/.snapshots/v1"
CHANNEL = ".millrace-cache"
VARIED = {f"{i % 3}/{i:03}": noise(i, 1500 * i) for i in range(60)}
VARIED["large"] = noise("large", 9 * MIB + 77)

# Prints the CRC of each sample of one shuffled epoch. With "fork", a child reads them.
EPOCH = """
import json, os, sys, time, zlib, millrace
dataset = millrace.Dataset(sys.argv[1])
if "fork" in sys.argv and (child := os.fork()):
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
if "pause" in sys.argv:
    print(flush=True)
    while not os.path.exists(sys.argv[-1]):
        time.sleep(0.05)
found = {}
for batch in millrace.Loader(dataset, 16, shuffle=True, seed=int(sys.argv[2])):
    found |= {dataset.path(i): zlib.crc32(sample) for i, sample in zip(batch.indices, batch)}
print(json.dumps(found))
"""


def crcs(files):
    return {name: zlib.crc32(data) for name, data in files.items()}


def epoch(path, seed=0, *words):
    return json.loads(machine.run(sys.executable, "-c", EPOCH, path, seed, *words).stdout)


def stats(mount):
    return tomllib.loads(os.getxattr(mount, "system.millrace.cache").decode())


def room_taken(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def drop_pages(directory):
    for path in directory.glob("*.frames"):
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def even_files(count, seed=0):
    return {f"{i:04}": noise(f"{seed}-{i}", 60 * KIB - i) for i in range(count)}


@pytest.fixture
def cache(scratch):
    return scratch / "drive" / "cache"


@pytest.fixture
def mount_cached(cache):
    def mount_cached(cluster, *flags, size="64M"):
        return cluster.mount("--cache-dir", cache, "--cache-size", size, "-o", "timeout=5", *flags)

    return mount_cached


@pytest.mark.parametrize("layout", [(), ("--erasure", "2+1"), ("--insecure",)])
def test_a_warmed_snapshot_reads_with_every_target_stopped(
    make_cluster, scratch, cache, mount_cached, layout
):
    cluster = make_cluster(*layout)
    store(cluster, scratch, VARIED)
    store(cluster, scratch, {"file": noise(0, MIB)}, "cold")
    mount = mount_cached(cluster)
    assert os.listdir(mount / SNAPSHOT)  # This machine has the manifest now, but will lose it.
    report = json.loads(millrace("warm", mount / SNAPSHOT, "--json").stdout)
    assert (report["files"], report["bytes"]) == (len(VARIED), sum(map(len, VARIED.values())))

    cluster.stop(*TARGETS)
    assert_all_hold(mount / SNAPSHOT, VARIED)
    machine.kill(mount_pid(mount))
    shutil.rmtree(scratch / "manifests")
    drop_pages(cache)
    mount = mount_cached(cluster, "--read-only")
    assert epoch(mount / SNAPSHOT) == crcs(VARIED)
    assert epoch(mount / SNAPSHOT, 1, "fork") == crcs(VARIED)
    assert_all_hold(mount / SNAPSHOT, VARIED)
    millrace("warm", mount / SNAPSHOT)
    assert stats(mount)["misses"] == 0
    assert_unreadable(mount / "cold/file")


def test_the_mount_and_the_sdk_fill_it_for_each_other(cluster, scratch, mount_cached):
    store(cluster, scratch, first := even_files(40, 1), "first")
    store(cluster, scratch, second := even_files(40, 2), "second")
    cluster.run("layout", "set", "millrace:///second", "--chunk-size", "64K")
    second["striped"] = noise(3, 3 * MIB + 5)
    (cluster.mount() / "second/striped").write_bytes(second["striped"])
    mount = mount_cached(cluster)
    assert_all_hold(mount / "first", first)
    assert epoch(mount / "second") == crcs(second)
    cluster.stop(*TARGETS)
    assert epoch(mount / "first") == crcs(first)
    assert_all_hold(mount / "second", second)


def test_compressed_data_stays_compressed(cluster, scratch, mount_cached):
    cluster.run("layout", "set", "millrace:///", "--compress", "zstd")
    files = {f"{i}": prose(i, size) for i, size in enumerate([5000, 70_000, 200_000, 9 * MIB])}
    store(cluster, scratch, files)
    mount = mount_cached(cluster, size="6M")
    millrace("warm", mount / SNAPSHOT)
    cluster.stop(*TARGETS)
    assert_all_hold(mount / SNAPSHOT, files)
    assert epoch(mount / SNAPSHOT) == crcs(files)


def test_a_changed_file_is_never_stale(cluster, mount_cached):
    writer, mount = cluster.mount(), mount_cached(cluster)
    (writer / "data").mkdir()
    data = bytearray(noise(0, 2 * MIB))
    (writer / "data/file").write_bytes(data)
    for number, (offset, size) in enumerate([(5000, 10), (70_001, 9000), (MIB - 3, 200_000)]):
        assert_holds(mount / "data/file", data)
        data[offset : offset + size] = noise(number + 1, size)
        with (writer / "data/file").open("r+b") as file:
            os.pwrite(file.fileno(), data[offset : offset + size], offset)
        assert epoch(mount / "data") == crcs({"file": data})
    assert stats(mount)["hits"] > 0


def test_half_a_dataset_gives_half_the_hits(cluster, scratch, cache, mount_cached):
    store(cluster, scratch, files := even_files(400))
    size = sum(map(len, files.values())) // 2
    mount = mount_cached(cluster, size=size)
    assert epoch(mount / SNAPSHOT) == crcs(files)
    for seed in range(1, 4):
        before = stats(mount)
        assert epoch(mount / SNAPSHOT, seed) == crcs(files)
        hits, misses = (stats(mount)[key] - before[key] for key in ("hits", "misses"))
        assert hits / (hits + misses) >= 0.45
        assert room_taken(cache) <= size


def test_warm_makes_room_and_says_what_does_not_fit(cluster, scratch, cache, mount_cached):
    store(cluster, scratch, even_files(200, 1), "huge")
    store(cluster, scratch, files := even_files(100, 2))
    mount = mount_cached(cluster, size="8M")
    assert "does not fit" in millrace("warm", mount / "huge", expect=1).stderr
    assert 7 * MIB < room_taken(cache) <= 8 * MIB
    assert "Warmed 100 files" in millrace("warm", "data", cwd=mount).stdout
    write_sparse(mount / "sparse", 1 << 50, [0, 1 << 49])
    assert "Warmed 1 file" in millrace("warm", mount / "sparse").stdout
    assert "No such file" in millrace("warm", mount / "absent", expect=1).stderr
    assert "has no cache" in millrace("warm", cluster.mount() / "data", expect=1).stderr
    cluster.stop(*TARGETS)
    assert_all_hold(mount / "data", files)
    with (mount / "sparse").open("rb") as file:
        assert os.pread(file.fileno(), 8 * KIB, 1 << 49) == noise(1 << 49, 8 * KIB)


def test_warm_follows_blobs_that_have_moved(cluster, scratch, cache, mount_cached):
    store(cluster, scratch, VARIED)
    mount = mount_cached(cluster)
    millrace("warm", mount / SNAPSHOT)
    cluster.run("layout", "set", "millrace:///data", "--erasure", "2+1", "--apply")
    cluster.await_rest()
    shutil.rmtree(cache)
    millrace("warm", mount / SNAPSHOT)
    millrace("umount", mount)
    cluster.stop(*TARGETS)
    assert_all_hold(mount_cached(cluster) / SNAPSHOT, VARIED)


def scribble(cache):
    for path in cache.iterdir():
        path.write_bytes(noise(path.name, path.stat().st_size))


def truncate(cache):
    for path in cache.iterdir():
        os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("harm", [scribble, truncate, shutil.rmtree])
def test_harm_to_the_directory_costs_only_speed(cluster, scratch, cache, mount_cached, harm):
    store(cluster, scratch, VARIED)
    mount = mount_cached(cluster)
    millrace("warm", mount / SNAPSHOT)
    harm(cache)
    drop_pages(cache)
    assert epoch(mount / SNAPSHOT) == crcs(VARIED)
    millrace("warm", mount / SNAPSHOT)
    harm(cache)
    assert_all_hold(mount / SNAPSHOT, VARIED)
    millrace("warm", mount / SNAPSHOT)
    millrace("umount", mount)
    harm(cache)
    mount = mount_cached(cluster)
    assert_all_hold(mount / "data", VARIED)
    cluster.stop(*TARGETS)
    assert epoch(mount / "data") == crcs(VARIED)


def test_a_full_drive_costs_only_speed(cluster, scratch, cache, mount_cached):
    machine.need_root()
    store(cluster, scratch, VARIED)
    store(cluster, scratch, small := even_files(30), "small")
    cache.parent.mkdir()
    machine.run("mount", "-t", "tmpfs", "-o", "size=4M", "tmpfs", cache.parent)
    (cache.parent / "filler").write_bytes(bytes(4 * MIB))
    mount = mount_cached(cluster)
    assert epoch(mount / SNAPSHOT) == crcs(VARIED)
    assert "make room" in millrace("warm", mount / "small", expect=1).stderr

    (cache.parent / "filler").unlink()
    assert "make room" in millrace("warm", mount / SNAPSHOT, expect=1).stderr
    assert_all_hold(mount / SNAPSHOT, VARIED)
    millrace("warm", mount / "small")
    cluster.stop(*TARGETS)
    assert_all_hold(mount / "small", small)


def test_the_sdk_outlives_the_mount(cluster, scratch, mount_cached):
    store(cluster, scratch, VARIED)
    mount = mount_cached(cluster)
    reader = machine.start(
        sys.executable, "-c", EPOCH, mount / SNAPSHOT, 0, "pause", scratch / "go"
    )
    assert reader.stdout.readline() == "\n"
    millrace("umount", mount)
    (scratch / "go").touch()
    warning, result = reader.stdout.read().splitlines()
    assert "without the mount's cache" in warning
    assert json.loads(result) == crcs(VARIED)


def test_another_cluster_gets_nothing_from_it(make_cluster, scratch, mount_cached):
    """Both give the same ids to their blobs."""
    for seed in range(2):
        cluster = make_cluster("--insecure")
        store(cluster, scratch, files := even_files(20, seed))
        mount = mount_cached(cluster)
        assert stats(mount)["used_bytes"] == 0
        assert_all_hold(mount / SNAPSHOT, files)
        assert stats(mount)["used_bytes"] > MIB
        millrace("umount", mount)


def test_directories_that_will_not_do(cluster, scratch, cache, mount_cached):
    mount_cached(cluster)
    (point := scratch / "point").mkdir()
    (scratch / "file").touch()
    (newer := scratch / "newer").mkdir()
    (newer / "millrace-cache.toml").touch(0o600)
    (newer / "millrace-cache.toml").write_text("format = 2\n")
    for directory, words in [
        (cache, "another mount"),
        ("file", "Not a directory"),
        ("point/cache", "under the mountpoint"),
        (newer, "format 2"),
    ]:
        flags = ("--cache-dir", directory, "--cache-size", "1G")
        assert words in cluster.run("mount", point, *flags, cwd=scratch, expect=1).stderr
    assert machine.mounts_under(point) == []
    assert os.listdir(point) == []


def test_users_share_it_and_get_only_their_own(cluster, scratch, cache, mount_cached):
    machine.need_root()
    user = machine.as_ordinary_user()
    mount = mount_cached(cluster)
    write(mount, {"public": noise(1, MIB), "private": noise(2, MIB)})
    (mount / "public").chmod(0o644)
    (mount / "private").chmod(0o600)
    millrace("warm", mount / "private")
    machine.run(*user, "millrace", "warm", mount / "public")
    cluster.stop(*TARGETS)
    assert_holds(mount / "public", noise(1, MIB))
    machine.run(*user, "millrace", "warm", mount / "public")
    for command in (["cat"], ["millrace", "warm"]):
        assert "denied" in machine.run(*user, *command, mount / "private", expect=1).stderr
    assert {path.stat().st_mode & 0o077 for path in [cache, *cache.iterdir()]} == {0}


def test_it_is_reached_through_a_bind_mount(cluster, scratch, mount_cached):
    """As in a container, which sees one directory of the mount and none of the cache's."""
    machine.need_root()
    store(cluster, scratch, VARIED)
    mount = mount_cached(cluster)
    millrace("warm", mount / "data")
    (bound := scratch / 'a "bound"\n\udcff').mkdir()
    machine.run("mount", "--bind", mount / "data", bound)
    cluster.stop(*TARGETS)
    assert epoch(bound) == crcs(VARIED)


def ask(channel, cluster, parts, count=None):
    """Speaks client/cache/protocol.h. Gives which parts were served."""
    crc = 2**64 - 1
    for byte in tomllib.loads((cluster.path / "cluster.toml").read_text())["cluster"].encode():
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xC96C5795D7870F42 if crc & 1 else 0)
    exchange = bytearray(16 + 448)
    exchange += struct.pack("<QqII", crc ^ (2**64 - 1), 0, 0, count or len(parts))
    exchange += b"".join(struct.pack("<QIIIIQ", *part) for part in parts).ljust(32 * 448, b"\0")
    fcntl.ioctl(channel, 3 << 30 | len(exchange) << 16 | ord("M") << 8 | 0xC1, exchange)
    return list(exchange[16 : 16 + len(parts)])


def test_the_channel_serves_only_genuine_grants(cluster, scratch, cache, mount_cached):
    store(cluster, scratch, files := {"a": noise(1, 64 * KIB), "b": noise(2, 64 * KIB)})
    mount = mount_cached(cluster)
    assert_all_hold(mount / "data", files)
    (index,) = cache.glob("*.index")
    a, b = (record[:-1] for record in struct.iter_unpack("<QIIIIQQ", index.read_bytes()))
    assert a[0] == b[0], "they share a pack"
    wide = (0, 1 << 16, a[5])
    with (mount / CHANNEL).open("rb", buffering=0) as channel:
        assert ask(channel, cluster, [a, (*a[:3], *wide)]) == [1, 0]
        assert os.pread(channel.fileno(), MIB, 0) == files["a"]
        for grant in (wide, a[3:], (0, 0, 0), (*b[3:5], b[5] ^ 1)):
            assert ask(channel, cluster, [(*b[:3], *grant)]) == [0]
            assert os.pread(channel.fileno(), MIB, 0) == b""

    # Nor does a grant become genuine by missing together with one that is.
    millrace("umount", mount)
    shutil.rmtree(cache)
    mount = mount_cached(cluster)
    with (mount / CHANNEL).open("rb", buffering=0) as channel:
        assert ask(channel, cluster, [a, (a[0], a[1] + 1, 100, *wide), b]) == [1, 0, 1]
        assert ask(channel, cluster, [(*b[:3], *wide)]) == [0]


def test_the_channel_survives_misuse(cluster, mount_cached):
    mount = mount_cached(cluster)
    path = mount / CHANNEL
    assert os.listdir(mount) == []
    with path.open("rb", buffering=0) as channel:
        assert channel.read(100) == b""
        for parts, count in [
            ([(1, 0, 1, 0, 0, 0)], 2**32 - 1),
            ([(1, 0, 0, 0, 0, 0)], 1),
            ([(1, 2**32 - 1, 2, 0, 0, 0)], 1),
            ([(1, 0, MIB, 0, 0, 0)] * 5, 5),
        ]:
            with fails_with(errno.EINVAL):
                ask(channel, cluster, parts, count)
        assert ask(channel, cluster, [(2**64 - 1, 0, 1, 0, 1, 0)]) == [0]
        for misuse in [
            lambda: path.open("r+b"),
            lambda: path.chmod(0o600),
            lambda: os.link(path, mount / "link"),
            lambda: os.rename(path, mount / "moved"),
            lambda: os.setxattr(path, "user.name", b"value"),
            lambda: fcntl.flock(channel, fcntl.LOCK_EX),
            lambda: fcntl.lockf(channel, fcntl.LOCK_SH),
            lambda: os.lseek(channel.fileno(), 0, os.SEEK_DATA),
            lambda: fcntl.ioctl(channel, 0x80084D01, bytes(8)),
            path.unlink,
        ]:
            with pytest.raises(OSError):
                misuse()
    (mount / "file").write_text("text")
    assert os.listdir(mount) == ["file"]
