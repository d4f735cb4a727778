"""Seeded file contents, and comparisons whose failures are short enough to read."""

import contextlib
import errno
import os
import random

import pytest

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def prose(seed, size):
    """It shrinks to about a third."""
    generator = random.Random(seed)
    words = [generator.randbytes(4).hex().encode() for _ in range(200)]
    return b" ".join(generator.choices(words, k=size // 8 + 1))[:size]


def assert_same(actual, expected, what="the file"):
    if actual != expected:
        pairs = enumerate(zip(actual, expected, strict=False))
        offset = next((i for i, (a, b) in pairs if a != b), min(len(actual), len(expected)))
        raise AssertionError(
            f"{what} differs from byte {offset}: {len(actual)} bytes, and {len(expected)} expected"
        )


def assert_holds(path, expected):
    assert_same(path.read_bytes(), expected, str(path))


def write_files(directory, sizes, seed=0):
    """Returns their contents by name."""
    files = {f"file-{i}": noise(f"{seed}-{i}", size) for i, size in enumerate(sizes)}
    directory.mkdir(exist_ok=True)
    for name, data in files.items():
        (directory / name).write_bytes(data)
    return files


def assert_all_hold(directory, files):
    for name, data in files.items():
        assert_holds(directory / name, data)


@contextlib.contextmanager
def fails_with(code):
    """Expects an OSError with this errno."""
    with pytest.raises(OSError) as failure:
        yield
    assert failure.value.errno == code


def assert_unreadable(path):
    with fails_with(errno.EIO):
        path.read_bytes()


def _blocks(size):
    """Each is a different rotation of one block of noise, which is quicker than making more."""
    twice = noise(size, MIB) * 2
    for index in range(size // MIB):
        yield twice[index : index + MIB]


def write_large(path, size):
    with path.open("wb") as file:
        file.writelines(_blocks(size))


def check_large(path, size):
    with path.open("rb", buffering=0) as file:
        for index, block in enumerate(_blocks(size)):
            assert_same(file.read(MIB), block, f"MiB {index}")
            if index % 256 == 255:
                os.posix_fadvise(file.fileno(), 0, index * MIB, os.POSIX_FADV_DONTNEED)
        assert file.read(1) == b""
