"""millrace.Dataset."""

import errno
import gzip
import io
import os
import pickle
import tarfile
from pathlib import Path

import millrace
import pytest
from contents import MIB, fails_with, noise, prose
from millrace import Dataset

NAMES = ["a-b/x.jpg", "a.txt", "a/b/y.jpg", "a/z.JPG", "a0/w.jpg", "b/" + os.fsdecode(b"\xff.jpg")]


def shard(members, kind=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=kind) as archive:
        for name, contents in members:
            info = tarfile.TarInfo(name)
            info.type, info.size = (
                (tarfile.DIRTYPE, 0) if contents is None else (tarfile.REGTYPE, len(contents))
            )
            archive.addfile(info, io.BytesIO(contents))
    return packed.getvalue()


def test_files_are_sorted_and_filtered(either):
    files = {name: noise(i, [0, 100, 3901, 114_660, 5 * MIB, 1][i]) for i, name in enumerate(NAMES)}
    path = either(files)
    dataset = Dataset(path)
    assert dataset.paths() == NAMES and dataset.path(-1) == NAMES[-1]
    assert list(dataset) == [dataset[i] for i in range(6)] == list(files.values())
    assert dataset.subset([4, 1, 1]).subset([2, 0]).paths() == [NAMES[1], NAMES[4]]
    assert list(pickle.loads(pickle.dumps(dataset.subset([3])))) == [files[NAMES[3]]]
    assert Dataset(path, "*.jpg").paths() == [name for name in NAMES if name.endswith(".jpg")]
    assert Dataset(path, ["a/*", "w.*"]).paths() == NAMES[2:5]
    assert Dataset(path + "/a").paths() == ["b/y.jpg", "z.JPG"]
    assert Dataset(path + "/a/", "b/*").paths() == ["b/y.jpg"]
    assert list(Dataset(path + "/a/z.JPG")) == [files["a/z.JPG"]]
    assert list(Dataset(path, "nothing")) == []
    with pytest.raises(IndexError):
        dataset[6]
    with pytest.raises(FileNotFoundError, match="missing"):
        Dataset(path + "/missing")


def test_a_snapshot_stays_and_a_live_directory_follows(cluster, store):
    frozen = Dataset(store({"a": noise(1, 50_000), "b": b"b"}))
    data = cluster.mount() / "data"
    (data / "link").symlink_to("a")
    live = Dataset(data)
    assert (frozen.is_live, live.is_live, live.paths()) == (False, True, ["a", "b"])
    assert live[0] == frozen[0]
    (data / "a").write_bytes(b"changed")
    (data / "b").unlink()
    assert live[0] == b"changed" and list(frozen) == [noise(1, 50_000), b"b"]
    with pytest.raises(FileNotFoundError, match="/data/b"):
        live[1]

    pickled = pickle.dumps(frozen)
    cluster.run("snapshot", "delete", data, "v1")
    with fails_with(errno.ESTALE):
        pickle.loads(pickled)[0]


def test_records(either):
    files = {
        "0.bin": noise(0, 3 * MIB + 17),
        "1.bin": b"ab",
        "2.bin": noise(2, 5007),
        "notes": bytes(9999),
    }
    path = either(files)
    dataset = Dataset.records(path, 5000, header=7, include="*.bin")
    expected = [files["0.bin"][7 + 5000 * i :][:5000] for i in range(629)] + [files["2.bin"][7:]]
    assert list(dataset) == expected
    assert dataset.__getitems__([629, 3, 3]) == [expected[629], expected[3], expected[3]]
    assert (dataset.path(628), dataset.path(629)) == ("0.bin", "2.bin")
    assert list(Dataset.records(path + "/1.bin", 1)) == [b"a", b"b"]
    with pytest.raises(ValueError, match="record_size"):
        Dataset.records(path, 0)


def test_a_trillion_records_in_a_fragmented_file(cluster):
    marked = [i * 333_333_333 for i in range(3000)]
    with millrace.open("millrace:///tokens", "wb") as file:
        for index in marked:
            file.seek(8 * index)
            file.write(index.to_bytes(8))
        file.truncate(8 * 10**12)
    cluster.run("snapshot", "create", "millrace:///", "v1")
    for path in ("millrace:///tokens", "millrace:///.snapshots/v1/tokens"):
        dataset = Dataset.records(path, 8)
        assert len(dataset) == 10**12
        assert [int.from_bytes(one) for one in dataset.__getitems__(marked[::-1])] == marked[::-1]
        assert list(next(iter(millrace.Loader(dataset, 3, shuffle=True)))) == [bytes(8)] * 3


def test_tar_shards_of_every_kind(either):
    files, expected, paths = {"empty.tar": shard([]), "README": b"no tar"}, [], []
    for number, kind in enumerate((tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)):
        members = [("dir", None), ("LICENSE", b"no extension")]
        for i in range(40):
            key = f"{'long.' * 25}/ü{i}" if i % 2 else f"./{i}"
            sample = {"jpg": noise(i, 9000 * i), "seg.png": noise(number, 511), "cls": b""}
            members += [(f"{key}.{name.upper()}", contents) for name, contents in sample.items()]
            expected.append(sample)
            paths.append(f"{number}.tar/{key}")
        files[f"{number}.tar"] = shard(members, kind)
    dataset = Dataset.tar(either(files))
    assert list(dataset) == expected and dataset.paths() == paths
    assert pickle.loads(pickle.dumps(dataset))[-1] == expected[-1]


def test_the_index_is_kept_and_checked(cluster, store):
    path = store({"0.tar": shard([("a.txt", noise(1, 9000))])})
    assert len(Dataset.tar(path)) == 1
    cluster.freeze("stored-0", "stored-1", "stored-2")
    assert len(Dataset.tar(path)) == 1
    cluster.thaw("stored-0", "stored-1", "stored-2")
    (index,) = Path(os.environ["MILLRACE_MANIFEST_CACHE"]).glob("tar*.manifest")
    index.write_bytes(index.read_bytes().replace(b"txt", b"bad"))
    assert list(Dataset.tar(path)) == [{"txt": noise(1, 9000)}]

    live = Dataset.tar("millrace:///data")
    with millrace.open("millrace:///data/0.tar", "wb") as file:
        file.write(shard([("b.txt", b"1"), ("c.txt", b"2")]))
    with pytest.raises(OSError, match="has changed"):
        live[0]
    assert list(Dataset.tar("millrace:///data")) == [{"txt": b"1"}, {"txt": b"2"}]


def test_a_bad_shard_is_named(store):
    good = shard([("a.txt", noise(1, 9000)), ("b.txt", b"")], tarfile.GNU_FORMAT)
    bad = {
        "not an uncompressed": gzip.compress(good),
        "cut short": good[:5000],
        "is damaged": good.replace(b"b.txt", b"c.txt"),
        "twice": shard([("a.txt", b"1"), ("a.txt", b"2")]),
    }
    path = store({f"{i}.tar": contents for i, contents in enumerate(bad.values())})
    for i, complaint in enumerate(bad):
        with pytest.raises(OSError, match=f"{i}.tar.*{complaint}"):
            Dataset.tar(path, f"{i}.tar")


def test_records_and_ranges_of_compressed_files(cluster, either):
    cluster.run("layout", "set", "millrace:///", "--compress", "zstd")
    files = {"large": prose(1, 700 * 8000), "small": prose(2, 3 * 8000)}
    path = either(files)
    joined = b"".join(files.values())
    records = [joined[at : at + 8000] for at in range(0, len(joined), 8000)]
    batches = millrace.Loader(Dataset.records(path, 8000), 50, shuffle=True)
    assert sorted(bytes(sample) for batch in batches for sample in batch) == sorted(records)
    ranges = [(65_530, 12), (4 * MIB - 5, 100_000), (7, 0), (700 * 8000, 9)]
    assert millrace.read_many([(f"{path}/large", *one) for one in ranges]) == [
        files["large"][offset:][:length] for offset, length in ranges
    ]
