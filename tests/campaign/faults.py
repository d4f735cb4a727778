"""The faults. Those of the control plane and those of the data come in two lanes, side by side.

Each is a generator. It yields once it has struck, and heals when it is resumed.
"""

import contextlib
import os
import random
import signal
import time

from testbed import CLIENT_TIMEOUT, CLIENTS, ETCDS, HOSTS, METADS, S3, TARGETS, dropping, insist


def kill(bed, _, *hosts):
    for host in hosts:
        bed.check_running(host)
        bed.signal(host, signal.SIGKILL)
    yield
    for host in hosts:
        bed.processes.pop(host).wait()
        bed.start(host)


def restart(bed, _, host):
    bed.check_running(host)
    bed.signal(host, signal.SIGTERM)
    yield
    bed.await_clean_end(host)
    bed.start(host)


def freeze(bed, _, *hosts):
    for host in hosts:
        bed.signal(host, signal.SIGSTOP)
    yield
    for host in hosts:
        bed.signal(host, signal.SIGCONT)


def cut(_, rng, host):
    """From all others, or from about half of them."""
    others = [other for other in HOSTS if other != host]
    others = rng.choice([others, rng.sample(others, len(others) // 2)])
    with dropping([pair for other in others for pair in ((host, other), (other, host))]):
        yield


def cut_one_way(_, rng, host):
    way = rng.choice([1, -1])
    with dropping([(host, other)[::way] for other in HOSTS if other != host]):
        yield


def exile(_bed, _, host):
    """For so long that its registration ends, and its locks go to others."""
    with dropping([pair for other in METADS for pair in ((host, other), (other, host))]):
        yield
        time.sleep(CLIENT_TIMEOUT)


def fill(bed, _, host):
    """Space that is freed meanwhile is taken too."""
    filler = bed.drive(host) / "filler"

    def top_up():
        space = os.statvfs(filler.parent)
        with filler.open("ab") as file, contextlib.suppress(OSError):
            os.posix_fallocate(file.fileno(), file.tell(), space.f_bavail * space.f_frsize)

    top_up()
    yield
    for _ in range(20):
        top_up()
        time.sleep(0.1)
    filler.unlink()


def destroy_metad(bed, _, host):
    bed.check_running(host)
    bed.signal(host, signal.SIGKILL)
    yield
    bed.processes.pop(host).wait()
    bed.wipe(host)
    bed.start(host, "--format", "--standby")


def destroy_target(bed, _, host):
    def members():
        return [t for t in bed.status()["targets"] if t["stage"] != "removed"]

    (old,) = [target["id"] for target in insist("a status", members) if target["name"] == host]
    bed.check_running(host)
    bed.signal(host, signal.SIGKILL)
    yield
    bed.processes.pop(host).wait()
    bed.wipe(host)
    bed.ports[host] += 1
    bed.start(host, "--format")

    def is_replaced():
        bed.millrace("target", "remove", old, "--dead")
        ids = [target["id"] for target in members()]
        return len(ids) == len(TARGETS) and old not in ids

    insist(f"{host} to be replaced", is_replaced)


def flip(bed, rng, host):
    for container in (bed.drive(host) / "containers").iterdir():
        with contextlib.suppress(OSError), container.open("r+b", buffering=0) as file:
            for _ in range(30):
                somewhere = int(rng.random() * container.stat().st_size)
                at = os.lseek(file.fileno(), somewhere, os.SEEK_DATA) + rng.randrange(4096)
                # A zero may be a hole that has just been punched, or lie where a write is due.
                if (byte := os.pread(file.fileno(), 1, at)).strip(b"\0"):
                    os.pwrite(file.fileno(), bytes([byte[0] ^ 1 << rng.randrange(8)]), at)
    yield

    # Until all are found, losing another drive would be more than the redundancy covers.
    def is_mended():
        bed.millrace("fsck", "--data", "--repair")
        return bed.millrace("fsck", "--data").returncode == 0

    insist("flipped bytes to be mended", is_mended)


def a_metad(bed, rng):
    leader = bed.await_metads()
    return [rng.choice([leader] * 6 + METADS)]


def one_of(hosts):
    return lambda _, rng: [rng.choice(hosts)]


def most_of_etcd(_, rng):
    return rng.sample(ETCDS, 2)


CONTROL = {
    "kill a metad": (kill, a_metad),
    "restart a metad": (restart, a_metad),
    "freeze a metad": (freeze, a_metad),
    "cut off a metad": (cut, a_metad),
    "cut off a metad one way": (cut_one_way, a_metad),
    "destroy a metad's drive": (destroy_metad, a_metad),
    "fill a metad's drive": (fill, a_metad),
    "kill an etcd member": (kill, one_of(ETCDS)),
    "kill two etcd members": (kill, most_of_etcd),
    "freeze an etcd member": (freeze, one_of(ETCDS)),
    "cut off an etcd member": (cut, one_of(ETCDS)),
    "cut off an etcd member one way": (cut_one_way, one_of(ETCDS)),
    "kill a mount": (kill, one_of(CLIENTS)),
    "freeze a mount": (freeze, one_of(CLIENTS)),
    "cut off a client one way": (cut_one_way, one_of(CLIENTS)),
    "cut off a client until its locks go": (exile, one_of(CLIENTS)),
}
DATA = {
    "kill a target": (kill, one_of(TARGETS)),
    "restart a target": (restart, one_of(TARGETS)),
    "freeze a target": (freeze, one_of(TARGETS)),
    "cut off a target": (cut, one_of(TARGETS)),
    "cut off a target one way": (cut_one_way, one_of(TARGETS)),
    "destroy a target's drive": (destroy_target, one_of(TARGETS)),
    "fill a target's drive": (fill, one_of(TARGETS)),
    "flip bytes on a target": (flip, one_of(TARGETS)),
    "kill S3": (kill, one_of([S3])),
    "freeze S3": (freeze, one_of([S3])),
    "cut off S3": (cut, one_of([S3])),
}
KINDS = [*CONTROL, *DATA]


def run_lane(bed, lane, seed, deadline, record):
    """Deals the lane's faults from a shuffled deck."""
    rng = random.Random(f"{seed} {len(lane)}")
    deck = []
    while True:
        bed.await_rest() if lane is DATA else bed.await_metads()
        time.sleep(rng.uniform(0.5, 3))
        if time.monotonic() > deadline:
            return
        deck = deck or rng.sample(list(lane), len(lane))
        kind = deck.pop()
        inject, choose = lane[kind]
        victims = choose(bed, rng)
        with contextlib.contextmanager(inject)(bed, rng, *victims):
            fault = {"kind": kind, "victims": victims, "start": time.monotonic()}
            record(fault)
            time.sleep(rng.uniform(0.5, 7))
        fault["end"] = time.monotonic()
