"""The timed parts of bench/scale, cache, compression and shared_file, without starting up.

Each runs in a new process, and prints MB/s and the whole machine's CPU seconds per GB.
"""

import math
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

import millrace
from harness.workloads import FSBENCH
from millrace._raw_file import RawFile

POOL: bytes = FSBENCH["POOL"]
GREETING = "millrace:///greeting"
PIECE = 1 << 20


def prepare(targets: str, *directories: str) -> tuple[()]:
    """Makes these directories, and what `connect` reads: a chunk or two for each target."""
    for directory in directories:
        millrace.makedirs(f"millrace:///{directory}")
    with millrace.open(GREETING, "wb") as file:
        file.write(POOL * int(targets))
    return ()


def connect() -> None:
    with millrace.open(GREETING, "rb") as file:
        file.read()


def rates(total: int, seconds: float, cpu: float) -> tuple[float, float]:
    return total / 1e6 / seconds, cpu / (total / 1e9)


def timed(move: Callable[[], int]) -> tuple[float, float]:
    """`move` gives its number of bytes."""
    cpu, start = FSBENCH["cpu_seconds"](), time.monotonic()
    total = move()
    return rates(total, time.monotonic() - start, FSBENCH["cpu_seconds"]() - cpu)


def client(verb: str, path: str, size: int, numbers: range, first: int) -> Iterator[None]:
    """Writes or checks these records of a file. Record n has the contents numbered `first` + n."""

    def steps() -> Iterator[None]:
        buffer = bytearray(size)
        mode = "r+b" if verb == "write" else "rb"
        with cast(RawFile, millrace.open(path, mode, buffering=0)) as file:
            for number in numbers:
                origin = FSBENCH["origin"](first + number)
                file.seek(number * size)
                if verb == "write":
                    file.write(memoryview(POOL)[origin : origin + size])
                elif file.readinto(buffer) != size or not POOL.startswith(buffer, origin):
                    raise OSError(f"{path}: record {number} is wrong")
                yield
            if verb == "write":
                file.sync()

    if verb == "write":
        millrace.open(path, "ab").close()
    connect()
    return steps()


def records(verb: str, path: str, size: str, each: str, clients: str) -> tuple[float, float]:
    """Each client has a file of its own if `path` has `{}`. Otherwise their records interleave."""
    count, step = int(each), int(clients)
    shares = [
        (range(count), i * count) if "{}" in path else (range(i, count * step, step), 0)
        for i in range(step)
    ]
    jobs = [partial(client, verb, path.format(i), int(size), *shares[i]) for i in range(step)]
    counts, seconds, cpu = FSBENCH["run"](jobs, math.inf)
    return rates(sum(counts) * int(size), seconds, cpu)


def epoch(path: str, size: str, seed: str = "0") -> tuple[float, float]:
    """The client checks every byte against its writer's checksum."""
    connect()
    dataset = millrace.Dataset(path)

    def move() -> int:
        files = sum(map(len, millrace.Loader(dataset, 400, shuffle=True, seed=int(seed))))
        assert files == len(dataset)
        return files * int(size)

    return timed(move)


def plain_files(path: str, size: str, seed: str) -> tuple[float, float]:
    """Reads a tree's files in a shuffled order, with ordinary calls. Listing them is not timed."""
    paths = [f"{parent}/{name}" for parent, _, names in os.walk(path) for name in names]
    random.Random(seed).shuffle(paths)

    def read(some: list[str]) -> Iterator[None]:
        buffer = bytearray(int(size))
        for one in some:
            with open(one, "rb", buffering=0) as file:
                if file.readinto(buffer) != len(buffer):
                    raise OSError(f"{one} is short")
            yield

    step = FSBENCH["PROCESSES"]
    jobs = [partial(read, paths[i::step]) for i in range(step)]
    counts, seconds, cpu = FSBENCH["run"](jobs, math.inf)
    return rates(sum(counts) * int(size), seconds, cpu)


def store(source: str, path: str) -> tuple[float, float]:
    """Writes and syncs what a local file holds."""
    with open(source, "rb") as local:
        data = memoryview(local.read())

    def move() -> int:
        with cast(RawFile, millrace.open(path, "wb", buffering=0)) as file:
            for offset in range(0, len(data), PIECE):
                file.write(data[offset : offset + PIECE])
            file.sync()
        return len(data)

    connect()
    return timed(move)


def stream(path: str) -> tuple[float, float]:
    def move() -> int:
        buffer = bytearray(PIECE)
        with cast(RawFile, millrace.open(path, "rb", buffering=0)) as file:
            return sum(iter(lambda: file.readinto(buffer), 0))

    connect()
    return timed(move)


JOBS: dict[str, Callable[..., tuple[float, ...]]] = {
    "prepare": prepare,
    "records": records,
    "epoch": epoch,
    "files": plain_files,
    "store": store,
    "stream": stream,
}

if __name__ == "__main__":
    print(*JOBS[sys.argv[1]](*sys.argv[2:]))
