"""millrace.open and millrace.read_many."""

import errno
import gc
import io
import os
import pathlib
import pickle
import random
import signal
import sys
import threading

import machine
import millrace
import pytest
from contents import MIB, fails_with, noise
from scripts import write_script

FILE = "millrace:///file"


def put(path, contents, **options):
    with millrace.open(path, "wb", **options) as file:
        file.write(contents)


def get(path):
    with millrace.open(path, "rb") as file:
        return file.read()


def test_it_imports_without_any_framework():
    check = "import sys; from millrace import *; assert not {'torch', 'numpy'} & set(sys.modules)"
    machine.run(sys.executable, "-c", check)


@pytest.mark.parametrize("buffering", [-1, 0])
@pytest.mark.parametrize("mode", ["rb", "r+b", "wb", "w+b", "ab", "a+b"])
def test_it_behaves_as_a_local_file(cluster, scratch, mode, buffering):
    chance = random.Random(mode)
    put(FILE, noise(1, 200_000))
    (scratch / "file").write_bytes(noise(1, 200_000))

    def outcome(file, name, *arguments):
        try:
            return getattr(file, name)(*arguments)
        except (OSError, ValueError) as error:
            return type(error)

    with (
        millrace.open(FILE, mode, buffering) as ours,
        open(scratch / "file", mode, buffering) as local,
    ):
        assert isinstance(ours, type(local) if buffering else io.RawIOBase)
        for step in range(200):
            size = chance.choice([0, 1, 5000, 150_000])
            call = chance.choice(
                [("read", size), ("read",), ("readline",), ("write", noise(step, size)), ("tell",)]
                + [("seek", size - 1, whence) for whence in range(3)]
                + [("truncate", size)]
            )
            assert outcome(ours, *call) == outcome(local, *call), (step, call[0])
            if (
                "a" in mode or call[0] == "truncate"
            ):  # What a buffer then holds depends on its size.
                assert outcome(ours, "seek", 0, os.SEEK_END) == outcome(
                    local, "seek", 0, os.SEEK_END
                )
    assert get(FILE) == (scratch / "file").read_bytes()
    with pytest.raises(ValueError, match="closed"):
        ours.tell()


def test_text_and_odd_paths(cluster, monkeypatch):
    mount = cluster.mount()
    name = os.fsdecode(b"\xff new\nline?#%20")
    with millrace.open(f"millrace:///{name}", "w", encoding="utf-8") as file:
        print("één\ntwee", file=file)
    assert get(pathlib.Path("millrace:///") / name) == (mount / name).read_bytes()
    monkeypatch.delenv("MILLRACE_CLUSTER")
    monkeypatch.chdir(mount)
    with millrace.open(name, encoding="utf-8") as file:
        assert list(file) == ["één\n", "twee\n"]
    assert millrace.read_many([f"millrace:///{name}"], cluster=cluster.path) == millrace.read_many(
        [name]
    )


def test_errors_are_the_usual_ones_and_lose_nothing(cluster, scratch):
    put(FILE, b"kept")
    for error, path, mode in [
        (FileNotFoundError, "millrace:///missing", "rb"),
        (FileExistsError, FILE, "xb"),
        (IsADirectoryError, "millrace:///", "rb"),
        (NotADirectoryError, FILE + "/inside", "wb"),
        (ValueError, FILE, "rw"),
    ]:
        with pytest.raises(error):
            millrace.open(path, mode)
    with pytest.raises(FileExistsError):
        millrace.makedirs(FILE)
    with pytest.raises(LookupError):
        millrace.open(FILE, "w", encoding="no such")
    with pytest.raises(ValueError, match="atomic"):
        millrace.open(FILE, "ab", atomic=True)
    with pytest.raises(OSError, match="not under a Millrace mount"):
        millrace.open(scratch / "local", "wb")
    with pytest.raises(OSError, match="Read-only"):
        millrace.open(cluster.mount("--read-only") / "file", "wb")
    assert get(FILE) == b"kept"


@pytest.mark.parametrize(("mode", "buffering"), [("wb", -1), ("wb", 0), ("w+b", -1), ("w", -1)])
def test_only_a_clean_close_replaces_an_atomic_file(cluster, mode, buffering):
    put(FILE, b"old")

    def begin():
        file = millrace.open(FILE, mode, buffering, atomic=True)
        file.write(b"new" if "b" in mode else "new")
        return file

    with pytest.raises(KeyError), begin():
        raise KeyError
    begin().discard()
    begin()
    cycle = [begin()]
    cycle.append(cycle)
    del cycle
    gc.collect()
    with begin() as file:
        file.sync()
        assert get(FILE) == b"old"
    assert get(FILE) == b"new"
    assert os.listdir(cluster.mount()) == ["file"]


def test_an_atomic_file_that_does_not_fit_leaves_the_old(make_cluster, cluster):
    small = make_cluster("--capacity", "16M").path
    put(FILE, b"old", cluster=small)
    file = millrace.open(FILE, "wb", atomic=True, cluster=small)
    with fails_with(errno.ENOSPC):
        for _ in range(500):
            file.write(bytes(MIB))
    with pytest.raises(OSError):
        file.close()
    assert millrace.read_many([FILE], cluster=small) == [b"old"]


def test_exit_flushes_a_forgotten_file_but_not_an_atomic_one(cluster, scratch):
    script = """
        import atexit
        atexit.register(lambda: print("late", file=log, flush=True))
        import millrace
        log = millrace.open("millrace:///log", "w")
        log.write("kept ")
        half = millrace.open("millrace:///half", "wb", atomic=True)
        half.write(b"half")
    """
    assert machine.run(*write_script(scratch, script)).stderr == ""
    assert get("millrace:///log") == b"kept late\n"
    assert os.listdir(cluster.mount()) == ["log"]


def test_a_reader_pickles_with_its_position(cluster):
    put(FILE, noise(1, MIB))
    with millrace.open(FILE, "rb") as file:
        file.read(10)
        pickled = pickle.dumps(file)
        assert pickle.loads(pickled).read() == file.read() == noise(1, MIB)[10:]
    put(FILE, b"another", atomic=True)
    with pytest.raises(OSError, match="another file"):
        pickle.loads(pickled).read()
    with millrace.open(FILE, "wb") as file, pytest.raises(TypeError):
        pickle.dumps(file)


def test_read_many(cluster):
    mount = cluster.mount()
    large = noise(1, 9 * MIB)
    put(FILE, large)
    (mount / "tiny").write_bytes(b"tiny")
    (mount / "link").symlink_to(mount / "tiny")
    requests = [FILE, (FILE, MIB - 5, 70_000), (mount / "file", 9 * MIB - 2, 10), (FILE, 2**62, 1)]
    requests += [mount / "link", ("millrace:///tiny", 1, None)]
    expected = [large, large[MIB - 5 :][:70_000], large[-2:], b"", b"tiny", b"iny"]
    assert millrace.read_many(requests) == expected
    assert millrace.read_many([]) == []
    with pytest.raises(FileNotFoundError, match="missing"):
        millrace.read_many([FILE, "millrace:///missing"])
    with pytest.raises(ValueError, match="negative"):
        millrace.read_many([(FILE, -1, 1)])


def test_a_buffer_is_shared_and_lasts(cluster):
    put(FILE, noise(1, 100_000))
    (buffer,) = millrace.read_many([FILE])
    assert (buffer[5], buffer[:3], len(buffer)) == (
        noise(1, 100_000)[5],
        noise(1, 100_000)[:3],
        100_000,
    )
    assert pickle.loads(pickle.dumps(buffer)) == buffer != b"other"
    view = memoryview(buffer)
    assert view.readonly and view.obj is buffer
    del buffer
    for seed in range(2, 20):
        put(FILE, noise(seed, 100_000))
        millrace.read_many([FILE] * 5)
    millrace._clients.disconnect()
    assert view == noise(1, 100_000)


def test_a_wait_frees_other_threads_and_ends_on_a_signal(cluster):
    put(FILE, noise(1, MIB))
    loader = millrace.Loader(millrace.Dataset("millrace:///"))
    batches = iter(loader)
    main = threading.get_ident()
    cluster.freeze("stored-0", "stored-1", "stored-2")
    for wait in (lambda: get(FILE), lambda: millrace.read_many([FILE]), lambda: next(batches)):
        threading.Timer(0.3, signal.pthread_kill, (main, signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            wait()
    cluster.thaw("stored-0", "stored-1", "stored-2")
    assert [list(batch) for batch in batches] == [[noise(1, MIB)]]
