"""One caller on a mount. It writes a line of JSON for each thing that it does.

A line has `call`, `start` and `end`, and `error` if the outcome is unknown. `wrong` says that the
worker itself has seen bytes that it should not have.
"""

import contextlib
import errno
import fcntl
import itertools
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

# A directory that keeps changing gets no leases, so the calm ones are mostly read.
BUSY = [f"busy/{n}" for n in range(4)]
CALM = [f"calm-{n}/name" for n in range(6)]
FLAGS = [f"flags/{n}" for n in range(2)]
SIZES = [100, 3_000, 20_000, 114_660, 114_660, 300_000, 1_500_000]
RECORD = 5_000  # Too large to be kept in metad.


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def sealed(value, size):
    """Bytes that tell which value they are, and show any change."""
    return f"{value} {size}".ljust(32).encode() + noise(value, size - 32)


def unseal(data):
    if not data:
        return ""
    with contextlib.suppress(ValueError):
        value, size = data[:32].decode().split()
        if int(size) == len(data) and data == sealed(value, len(data)):
            return value
    return f"garbled: {len(data)} bytes, from {data[:32]!r}"


def scribbled(old, call):
    """A file's contents after a `scribble`."""
    data = bytearray(old.ljust(call["offset"], b"\0"))
    data[call["offset"] : call["offset"] + call["size"]] = noise(call["value"], call["size"])
    return bytes(data[: call["cut"]].ljust(call["cut"] or 0, b"\0"))


@contextlib.contextmanager
def opened(path, flags):
    descriptor = os.open(path, flags, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_all(descriptor):
    return b"".join(iter(lambda: os.read(descriptor, 1 << 20), b""))


def write_all(descriptor, data):
    while data:
        data = data[os.write(descriptor, data) :]


def lay_out(mount):
    for name in (*BUSY, *CALM, *FLAGS):
        (mount / name).parent.mkdir(exist_ok=True)
    (mount / "log").touch()
    (mount / "counter").touch()


class Worker:
    def __init__(self, link, name, seed, history):
        self.link, self.name, self.history = link, name, history
        self.mount = link.resolve()
        self.rng = random.Random(f"{seed} {name}")
        self.values = (f"{name}.{number}" for number in itertools.count())
        self.own, self.contents = next(self.values), b""
        self.snapshots = []

    @contextlib.contextmanager
    def call(self, kind, **facts):
        """An error is recorded, and ends the step."""
        call = {"call": kind, "client": self.link.name, **facts, "start": time.monotonic()}
        try:
            yield call
        except OSError as error:
            call["error"] = errno.errorcode[error.errno]
            call["message"] = str(error)
            raise
        finally:
            call.setdefault("end", time.monotonic())
            print(json.dumps(call), file=self.history, flush=True)

    def draft(self):
        value = next(self.values)
        path = self.mount / self.name / value
        with self.call("write"), opened(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as file:
            write_all(file, sealed(value, self.rng.choice(SIZES)))
        return path, value

    def put(self, name):
        path, value = self.draft()
        with self.call("put", name=name, value=value):
            path.rename(self.mount / name)

    def link_new(self, name):
        path, value = self.draft()
        with self.call("add", name=name, value=value, done=False) as call:  # noqa: SIM117
            with contextlib.suppress(FileExistsError):
                os.link(path, self.mount / name)
                call["done"] = True
        with self.call("tidy"):
            path.unlink()

    def create(self, name):
        with self.call("add", name=name, value="", done=False) as call:  # noqa: SIM117
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.mount / name, os.O_CREAT | os.O_EXCL))
                call["done"] = True

    def delete(self, name):
        with self.call("delete", name=name, done=False) as call:  # noqa: SIM117
            with contextlib.suppress(FileNotFoundError):
                (self.mount / name).unlink()
                call["done"] = True

    def get(self, name):
        with self.call("get", name=name, value=None) as call:
            try:
                file = os.open(self.mount / name, os.O_RDONLY)
            except FileNotFoundError:
                return
            try:
                call["value"] = unseal(read_all(file))
            finally:
                os.close(file)

    def outlive(self):
        """Reads a file some time after it has lost its name."""
        path, value = self.draft()
        with self.call("outlive") as call, opened(path, os.O_RDONLY) as file:
            path.unlink()
            call["idle"] = True
            time.sleep(self.rng.uniform(1, 5))
            if (found := unseal(read_all(file))) != value:
                call["wrong"] = f"the open file {value} reads as {found}"

    def append(self):
        value = next(self.values)
        flags = os.O_WRONLY | os.O_APPEND
        with self.call("append", value=value), opened(self.mount / "log", flags) as file:
            write_all(file, sealed(value, RECORD))

    def count(self):
        """Under a lock, reads how many records there are, and writes the next."""
        value = next(self.values)
        with self.call("count", value=value) as call:  # noqa: SIM117
            with opened(self.mount / "counter", os.O_RDWR) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return
                call["number"] = os.fstat(file).st_size // 64
                time.sleep(self.rng.uniform(0, 0.1))
                os.pwrite(file, sealed(value, 64), call["number"] * 64)
                os.fsync(file)

    def own_path(self):
        return self.mount / self.name / "own" / self.own

    def scribble(self):
        rng = self.rng
        change = {"value": next(self.values), "offset": rng.randrange(2 << 20), "cut": None}
        change["size"] = rng.choice(SIZES[:-1])
        if rng.random() < 0.1:
            change["cut"] = rng.randrange(2 << 20)
        path, old = self.own_path(), self.contents
        file_name, self.own, self.contents = self.own, next(self.values), b""  # In case it fails.
        with self.call("scribble", path=f"{self.name}/own/{file_name}", **change):  # noqa: SIM117
            with opened(path, os.O_WRONLY | os.O_CREAT) as file:
                os.lseek(file, change["offset"], os.SEEK_SET)
                write_all(file, noise(change["value"], change["size"]))
                if change["cut"] is not None:
                    os.ftruncate(file, change["cut"])
        self.own, self.contents = file_name, scribbled(old, change)

    def compare(self, path, expected):
        with self.call("compare") as call, opened(path, os.O_RDONLY) as file:
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
            if read_all(file) != expected:
                call["wrong"] = f"{path} has other bytes than were written"

    def reread(self):
        if self.contents:
            self.compare(self.own_path(), self.contents)

    def snapshot_command(self, verb, name):
        with self.call(f"{verb} snapshot"):
            command = ["millrace", "snapshot", verb, f"millrace:///{self.name}/own", name]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise OSError(errno.ECHILD, done.stderr)

    def snapshot(self):
        if len(self.snapshots) > 1:
            name, file, contents = self.snapshots.pop(0)
            self.compare(self.mount / self.name / "own/.snapshots" / name / file, contents)
            self.snapshot_command("delete", name)
        elif self.contents:
            name = next(self.values)
            self.snapshot_command("create", name)
            self.snapshots.append((name, self.own, self.contents))

    def step(self):
        rng = self.rng
        change = rng.choice([self.put, self.put, self.link_new, self.delete])
        steps = {
            lambda: self.get(rng.choice(CALM)): 30,
            lambda: change(rng.choice(CALM)): 1.5,
            lambda: self.get(rng.choice(BUSY + FLAGS)): 15,
            lambda: change(rng.choice(BUSY)): 12,
            lambda: rng.choice([self.create, self.delete])(rng.choice(FLAGS)): 12,
            self.append: 10,
            self.count: 7,
            self.scribble: 7,
            self.reread: 1,
            self.snapshot: 1,
            self.outlive: 0.5,
        }
        self.mount = self.link.resolve()
        try:
            rng.choices(list(steps), list(steps.values()))[0]()
        except OSError:
            time.sleep(0.2)
        time.sleep(rng.uniform(0, 0.04))


def main(link, name, seed):
    link = Path(link)
    with (link.parent / f"{name}.history").open("w") as history:
        worker = Worker(link, name, seed, history)
        while not (link.parent / "stop").exists():
            worker.step()


if __name__ == "__main__":
    main(*sys.argv[1:])
