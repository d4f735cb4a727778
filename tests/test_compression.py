"""Compressed data takes less room, and is like any other in all else."""

import os
import random

import machine
import pytest
from contents import KIB, MIB, assert_all_hold, assert_holds, assert_same, noise, prose

# Inline, one frame, around the end of a segment, and several stripes and pages of segments.
SIZES = (100, 4 * KIB + 1, 64 * KIB - 1, 64 * KIB, 64 * KIB + 1, 13 * MIB + 17)


def compress(cluster, codec="zstd", *flags):
    cluster.run("layout", "set", "millrace:///", "--compress", codec, *flags)


def write_prose(directory, sizes=SIZES):
    files = {f"file-{i}": prose(i, size) for i, size in enumerate(sizes)}
    directory.mkdir()
    for name, data in files.items():
        (directory / name).write_bytes(data)
    return files


def located(cluster, path):
    return sum(t["bytes"] for t in cluster.json("locate", f"millrace:///{path}")["targets"])


def total(files):
    return sum(map(len, files.values()))


@pytest.mark.parametrize("layout", [("--copies", 2), ("--erasure", "2+1")], ids=str)
def test_text_shrinks_survives_a_loss_and_gives_its_room_back(make_cluster, layout):
    cluster = make_cluster(*layout)
    compress(cluster)
    mount = cluster.mount()
    files = write_prose(mount / "data")
    assert cluster.json("layout", "get", mount / "data/file-0")["compress"] == "zstd"
    machine.eventually(lambda: MIB < cluster.used_bytes() < total(files) * 0.8)
    cluster.run("fsck", "--data")

    cluster.stop("stored-1")
    assert_all_hold(cluster.mount() / "data", files)
    cluster.down()
    cluster.up()
    assert_all_hold(cluster.mount() / "data", files)
    for name in files:
        (mount / "data" / name).unlink()
    cluster.await_no_leak(0)


def test_noise_is_stored_as_it_is(cluster):
    compress(cluster)
    data = noise(1, 3 * MIB)
    (cluster.mount() / "file").write_bytes(data)
    assert located(cluster, "file") == 2 * len(data)
    assert cluster.holders(data[MIB:][:64])


def test_writes_truncations_and_reads_at_random(cluster):
    compress(cluster)
    generator = random.Random(1)
    model = bytearray(prose(0, 5 * MIB))
    path = cluster.mount() / "file"
    path.write_bytes(model)
    other = cluster.mount() / "file"
    for step in range(25):
        with path.open("r+b", buffering=0) as file:
            for _ in range(generator.randrange(1, 12)):
                offset = generator.randrange(len(model) + 100 * KIB)
                data = generator.choice((prose, prose, noise))(
                    step, generator.randrange(1, 200_000)
                )
                os.pwrite(file.fileno(), data, offset)
                model.extend(bytes(max(0, offset - len(model))))
                model[offset : offset + len(data)] = data
            if step % 5 == 4:
                del model[-generator.randrange(1, 300 * KIB) :]
                file.truncate(len(model))
        with other.open("rb", buffering=0) as file:
            offset, length = generator.randrange(len(model)), generator.randrange(300 * KIB)
            assert_same(os.pread(file.fileno(), length, offset), model[offset : offset + length])
    assert_holds(other, model)
    cluster.run("fsck", "--data")


def test_a_file_of_several_blobs(cluster):
    compress(cluster)
    block = prose(1, 1001) * 1000
    with (cluster.mount() / "file").open("wb") as file:
        file.writelines(b"%8d" % number + block for number in range(300))
    assert located(cluster, "file") < 20 * MIB
    with (cluster.mount() / "file").open("rb") as file:
        for number in range(300):
            assert_same(file.read(8 + len(block)), b"%8d" % number + block)


def test_snapshots_and_clones_outlive_their_source_and_a_conversion(cluster):
    compress(cluster)
    mount = cluster.mount()
    files = write_prose(mount / "data")
    cluster.run("snapshot", "create", mount / "data", "v1")
    cluster.run("clone", mount / "data", mount / "live")
    cluster.run("clone", mount / "data/.snapshots/v1", mount / "thawed")
    for name in files:
        (mount / "data" / name).unlink()
    before = located(cluster, "live/file-5")
    cluster.run("layout", "set", "millrace:///", "--erasure", "2+1", "--apply")
    assert located(cluster, "live/file-5") == pytest.approx(before * 0.75, rel=0.01)

    fresh = cluster.mount()
    for tree in ("data/.snapshots/v1", "live", "thawed"):
        assert_all_hold(fresh / tree, files)
    assert cluster.json("layout", "get", fresh / "thawed/file-1")["compress"] == "zstd"
    assert cluster.json("layout", "get", fresh / "data/.snapshots/v1")["compress"] == "zstd"
    cluster.run("fsck", "--data")


def test_packs_shrink_and_are_rewritten_when_mostly_dead(cluster, scratch):
    compress(cluster)
    files = write_prose(scratch / "source", [1000 + 997 * i for i in range(120)])
    cluster.run("sync", scratch / "source", "millrace:///data")
    mount = cluster.mount()
    assert_all_hold(mount / "data", files)
    machine.eventually(lambda: MIB < cluster.used_bytes() < total(files))
    before = cluster.used_bytes()

    for name in [name for i, name in enumerate(files) if i % 5]:
        (mount / "data" / name).unlink()
        del files[name]
    machine.eventually(lambda: cluster.used_bytes() < before / 3)
    assert_all_hold(cluster.mount() / "data", files)
    cluster.run("fsck", "--data")


def test_apply_compresses_what_is_stored_and_undoes_it(cluster):
    mount = cluster.mount()
    files = write_prose(mount / "data", (*SIZES, 20 * MIB))
    (mount / "data/file-6").chmod(0o444)
    times = {name: (mount / "data" / name).stat().st_mtime_ns for name in files}

    compress(cluster, "zstd", "--apply")
    assert located(cluster, "data/file-6") < 20 * MIB
    machine.eventually(lambda: cluster.used_bytes() < total(files))
    assert_all_hold(cluster.mount() / "data", files)

    compress(cluster, "none", "--apply")
    assert located(cluster, "data/file-6") == 40 * MIB
    assert_all_hold(mount / "data", files)
    assert times == {name: (mount / "data" / name).stat().st_mtime_ns for name in files}
    cluster.run("fsck", "--data")


def test_apply_makes_no_second_copy_of_noise_that_a_snapshot_holds(cluster):
    (cluster.mount() / "file").write_bytes(noise(1, 3 * MIB))
    cluster.run("snapshot", "create", "millrace:///", "v1")
    blobs = cluster.json("fsck")["blobs"]["total"]
    compress(cluster, "zstd", "--apply")
    assert cluster.json("fsck")["blobs"]["total"] == blobs
