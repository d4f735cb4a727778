"""fsspec's own abstract tests, and the libraries that go through it."""

import pickle
import posixpath

import fsspec
import millrace
import pandas
import pyarrow.dataset
import pyarrow.parquet
import pytest
from fsspec.tests import abstract


@pytest.fixture
def fs(cluster):
    return fsspec.filesystem("millrace")


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, fs):
        return fs

    @pytest.fixture
    def fs_join(self):
        return posixpath.join

    @pytest.fixture
    def fs_path(self):
        return "/"


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    test_copy_glob_edge_cases = pytest.mark.full(
        abstract.AbstractCopyTests.test_copy_glob_edge_cases
    )


class TestGet(abstract.AbstractGetTests, Fixtures):
    test_get_glob_edge_cases = pytest.mark.full(abstract.AbstractGetTests.test_get_glob_edge_cases)


class TestPut(abstract.AbstractPutTests, Fixtures):
    test_put_glob_edge_cases = pytest.mark.full(abstract.AbstractPutTests.test_put_glob_edge_cases)


class TestPipe(abstract.AbstractPipeTests, Fixtures): ...


class TestOpen(abstract.AbstractOpenTests, Fixtures): ...


def test_pandas_and_arrow(fs):
    frame = pandas.DataFrame({"kind": ["a", "b"] * 500, "value": range(1000)})
    for suffix, write, read in (
        ("csv.gz", frame.to_csv, pandas.read_csv),
        ("parquet", frame.to_parquet, pandas.read_parquet),
    ):
        write(f"millrace:///tables/one.{suffix}", index=False)
        pandas.testing.assert_frame_equal(read(f"millrace:///tables/one.{suffix}"), frame)
    assert pyarrow.parquet.read_table("fsspec+millrace:///tables/one.parquet").num_rows == 1000
    pyarrow.parquet.write_to_dataset(pyarrow.table(frame), "/parts", ["kind"], filesystem=fs)
    assert (
        pyarrow.dataset.dataset("/parts", filesystem=fs, partitioning="hive").count_rows() == 1000
    )


def test_pandas_writes_to_the_file_that_it_is_given(fs, scratch):
    frame = pandas.DataFrame({"value": range(10)})
    with fsspec.open(f"millrace://{scratch}/a", "wb") as file:
        frame.to_parquet(file)
    with millrace.open(f"millrace://{scratch}/b", "wb", atomic=True) as file:
        frame.to_parquet(file)
    for name in "ab":
        assert not (scratch / name).exists()
        assert len(pandas.read_parquet(f"millrace://{scratch}/{name}")) == 10


def test_ranges_renames_and_transactions(fs, monkeypatch):
    fs.pipe({"/d/a": b"0123456789", "/d/[a]": b"odd"})
    *found, missing = fs.cat_ranges(["/d/a", "/d/a", "/none"], [2, -3, 0], [4, None, 1])
    assert found == [b"23", b"789"] and isinstance(missing, FileNotFoundError)
    inode = fs.info("/d")["ino"]
    fs.mv("/d", "/e", recursive=True)
    fs.rm("/e/[a]")
    assert fs.info("/e")["ino"] == inode and fs.ls("/e") == ["/e/a"]

    with pytest.raises(KeyError), fs.transaction:
        fs.pipe("/e/a", b"lost")
        raise KeyError
    with fs.transaction:
        fs.pipe("/e/a", b"new")
        assert fs.cat("/e/a") == b"0123456789"
    monkeypatch.delenv("MILLRACE_CLUSTER")
    assert pickle.loads(pickle.dumps(fs)).cat("/e/a") == b"new"


TREE = {"/d/a": b"1", "/d/sub/a": b"2", "/e/b": b"3"}


@pytest.mark.parametrize(
    ("source", "destination", "recursive", "moved"),
    [
        ("/d/a", "/e", False, {"/d/a": "/e/a"}),
        ("/d/a", "/new/", False, {"/d/a": "/new/a"}),
        ("/d", "/e", True, {"/d/a": "/e/d/a", "/d/sub/a": "/e/d/sub/a"}),
        ("/d/", "/new/", True, {"/d/a": "/new/a", "/d/sub/a": "/new/sub/a"}),
        ("/d/*", "/e", False, {"/d/a": "/e/a"}),
        ("/d/**", "/e", True, {"/d/a": "/e/a", "/d/sub/a": "/e/sub/a"}),
        (["/d/a", "/e/b"], "/new", False, {"/d/a": "/new/a", "/e/b": "/new/b"}),
        (["/d/a", "/e/b"], ["/x", "/e/b"], False, {"/d/a": "/x"}),
        ("/d/a", "/d", False, {}),
        ("/d/sub", "/d/", True, {}),
        ("/d/*", "/d", True, {}),
        ("/d", "millrace:///d", True, {}),
    ],
)
def test_moves(fs, source, destination, recursive, moved):
    fs.pipe(TREE)
    fs.mv(source, destination, recursive=recursive)
    assert fs.cat(fs.find("/")) == {moved.get(path, path): data for path, data in TREE.items()}


def test_a_move_that_would_lose_files_is_refused(fs):
    fs.pipe(TREE)
    for source, destination in (("/d", "/d/sub"), (["/d/a", "/d/sub/a"], "/e"), ("/x*", "/e")):
        with pytest.raises(OSError):
            fs.mv(source, destination, recursive=True)
    with pytest.raises(ValueError, match="maxdepth"):
        fs.mv("/d", "/e", recursive=True, maxdepth=1)
    assert fs.cat(fs.find("/")) == TREE


def test_removing_a_tree_follows_no_link(fs, cluster):
    fs.pipe({"/kept/file": b"1", "/tree/file": b"2"})
    (cluster.mount() / "tree/link").symlink_to("../kept")
    with pytest.raises(OSError, match="not empty"):
        fs.rm("/tree")
    fs.rm("/tree", recursive=True)
    assert fs.find("/", withdirs=True) == ["/", "/kept", "/kept/file"]
