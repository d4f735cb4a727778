"""What the tests of tiers share: S3 behind a proxy, and questions to the cluster."""

import os
import sys
import threading

import machine
import s3_servers
from contents import KIB, MIB

# Inline, within a frame, around the end of a chunk, and several stripes.
SIZES = (100, 5 * KIB, 114_660, MIB, MIB + 1, 7 * MIB + 17)
DATA = "millrace:///data"


class Proxy(s3_servers.Server):
    """Stands before MinIO. `meddle(method, forward)` answers, and by default it only forwards."""

    def __init__(self, directory):
        self.bucket = directory / "data/bucket"
        self.port = s3_servers.start_minio(directory)
        self.released = threading.Event()
        self.behave()
        super().__init__(self.relay)

    def __exit__(self, *_):
        self.released.set()
        super().__exit__()

    def relay(self, *request):
        return self.meddle(request[0], lambda: s3_servers.forward(self.port, *request))

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def behave(self):
        self.meddle = lambda _, forward: forward()
        self.released.set()

    def go_down(self):
        def hang_up(*_):
            raise ConnectionResetError

        self.meddle = hang_up

    def hold(self, held, after=False):
        """Keeps such requests waiting until `behave`, before MinIO has them or after.

        The event that it returns is set once one is waiting.
        """
        reached = threading.Event()
        released = self.released = threading.Event()

        def meddle(method, forward):
            if method != held:
                return forward()
            answer = forward() if after else None
            reached.set()
            released.wait()
            return answer or forward()

        self.meddle = meddle
        return reached

    def objects(self):
        """MinIO keeps each in a directory of its name."""
        return sorted(path.parent for path in self.bucket.glob("cold/*/*/xl.meta"))


def add_tier(cluster, s3, name="cold", *flags, secret=s3_servers.PASSWORD, **options):
    keys = {"AWS_ACCESS_KEY_ID": s3_servers.USER, "AWS_SECRET_ACCESS_KEY": secret}
    words = ("tier", "add", name, f"s3://bucket/{name}", "--endpoint", s3.url, *flags)
    return cluster.run(*words, env=os.environ | keys, **options)


def tier_of(cluster):
    return cluster.status()["tiers"][0]


def is_offloaded(cluster, path):
    where = cluster.json("locate", path)
    return bool(where["tiers"]) and not where["targets"]


def offload(cluster, path=DATA):
    """Returns once the drives are empty."""
    cluster.run("tier", "offload", path, "cold")
    machine.eventually(lambda: cluster.used_bytes() == 0)


def start(cluster, *arguments):
    return machine.start("millrace", "--cluster", cluster.path, *arguments)


def await_success(process):
    output = process.communicate()[0]
    assert process.returncode == 0, output
