"""The cluster of one seed. Each daemon and each client has a network namespace, and this process's
own is the router between them."""

import contextlib
import json
import os
import shutil
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

ETCDS = [f"etcd-{n}" for n in range(3)]
METADS = [f"metad-{n}" for n in range(3)]
TARGETS = [f"stored-{n}" for n in range(4)]
CLIENTS = [f"client-{n}" for n in range(3)]
S3 = "s3"
HOSTS = [*ETCDS, *METADS, *TARGETS, *CLIENTS, S3]

CLIENT_TIMEOUT = 15

# With these, neither AWS's library nor MinIO has a reason to look for anything outside the testbed.
S3_SETTINGS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "campaign",
    "AWS_SECRET_ACCESS_KEY": "campaign-password",
    "AWS_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "MINIO_ROOT_USER": "campaign",
    "MINIO_ROOT_PASSWORD": "campaign-password",
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
    "MINIO_CALLHOME_ENABLE": "off",
}


class Finding(Exception):  # noqa: N818
    """Something that the cluster should not have done."""


def run(*command, check=True):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if check and done.returncode != 0:
        raise Finding(f"{done.args} failed: {done.stdout}{done.stderr}")
    return done


def insist(what, condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Finding(f"waited {seconds} s for {what}")
        time.sleep(0.3)
    return value


def address(host):
    return f"10.77.{HOSTS.index(host)}.2"


def on(host):
    return ["nsenter", f"--net=/run/netns/{host}"]


def lay_network():
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    run("ip", "link", "set", "lo", "up")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    for host in HOSTS:
        router = address(host).removesuffix("2") + "1"
        script = f"""ip netns add {host}
            ip link add {host} type veth peer name eth0 netns {host}
            ip address add {router}/24 dev {host}
            ip link set {host} up
            ip -n {host} address add {address(host)}/24 dev eth0
            ip -n {host} link set eth0 up
            ip -n {host} link set lo up
            ip -n {host} route add default via {router}"""
        run("sh", "-ec", script)


@contextlib.contextmanager
def dropping(pairs):
    """The router drops, in silence, the packets from the first of each pair to the second."""

    def apply(verb):
        rules = (f"rule {verb} from {address(a)} to {address(b)} blackhole\n" for a, b in pairs)
        subprocess.run(["ip", "-batch", "-"], input="".join(rules), text=True, check=True)

    apply("add")
    yield
    apply("delete")


class Testbed:
    def __init__(self, directory, layout):
        self.directory, self.layout = directory, layout
        self.file = directory / "cluster.toml"
        self.processes = {}
        self.ports = dict.fromkeys(TARGETS, 7710)
        self.mounts = 0
        self.most_offloaded = 0  # Blobs at one time.
        self.lapses = []  # Who has lost a registration, and when.

    def boot(self):
        lay_network()
        for name in list(os.environ):
            if name.startswith(("AWS_", "MINIO_")) or name.lower().endswith("_proxy"):
                del os.environ[name]
        os.environ.update(S3_SETTINGS)
        (self.drive(S3) / "bucket").mkdir(parents=True)
        self.start(S3)
        for host in ETCDS + METADS + TARGETS:
            self.drive(host).mkdir()
            size = "512M" if host in ETCDS else "256M"
            run("mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "tmpfs", self.drive(host))
        metads = ",".join(map(address, METADS))
        etcd = ",".join(f"http://{address(host)}:2379" for host in ETCDS)
        self.file.touch(0o600)
        self.file.write_text(run("millrace", "init", "--metad", metads, "--etcd", etcd).stdout)
        for host in ETCDS:
            self.start(host)
        for host in METADS:
            self.start(host, "--format", *(self.layout if host == METADS[0] else ["--standby"]))
        for host in TARGETS:
            self.start(host, "--format")
        self.await_rest()
        endpoint = f"--endpoint=http://{address(S3)}:9000"
        self.millrace("tier", "add", "cold", "s3://bucket/cold", endpoint, check=True)
        self.millrace("tier", "policy", "millrace:///", "cold", "--idle=2s", check=True)
        for host in CLIENTS:
            self.start(host)

    def drive(self, host):
        return self.directory / host

    def command(self, host):
        here = address(host)
        if host == S3:
            flags = [f"--address={here}:9000", f"--certs-dir={self.directory}/certs", "--quiet"]
            return ["minio", "server", *flags, self.drive(host)]
        if host in ETCDS:
            members = ",".join(f"{name}=http://{address(name)}:2380" for name in ETCDS)
            return [
                *("etcd", "--name", host, "--data-dir", self.drive(host), "--logger=zap"),
                *(f"--{kind}-client-urls=http://{here}:2379" for kind in ("listen", "advertise")),
                f"--listen-peer-urls=http://{here}:2380",
                f"--initial-advertise-peer-urls=http://{here}:2380",
                *(f"--initial-cluster={members}", "--pre-vote"),
            ]
        common = ["--dir", self.drive(host), "--cluster", self.file, "--name", host]
        if host in METADS:
            limits = [f"--client-timeout={CLIENT_TIMEOUT}", "--cache-size=32M"]
            return ["millrace-metad", *common, f"--listen={here}:7700", *limits]
        place = [f"--listen={here}:{self.ports[host]}", f"--host={host}", "--provider=tcp"]
        return ["millrace-stored", *common, *place]

    def start(self, host, *flags):
        if host in CLIENTS:
            self.mount(host)
            return
        with (self.directory / f"{host}.log").open("a") as log:
            words = map(str, [*on(host), *self.command(host), *flags])
            self.processes[host] = subprocess.Popen(list(words), stdout=log, stderr=log)

    def mount(self, host):
        """A dead mount stays where it is, so that calls never reach the bare directory."""
        self.mounts += 1
        point = self.directory / f"mount-{self.mounts}"
        point.mkdir()
        command = [*on(host), "millrace", "--cluster", self.file, "mount", point, "--foreground"]

        def is_mounted():
            if host not in self.processes or self.processes[host].poll() is not None:
                process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
                threading.Thread(target=self.watch, args=(host, process), daemon=True).start()
                self.processes[host] = process
            return f" {point} " in Path("/proc/self/mounts").read_text()

        insist(f"{host} to mount", is_mounted)
        draft = self.directory / f"{host}.new"
        draft.symlink_to(point)
        draft.rename(self.directory / host)

    def watch(self, host, process):
        with (self.directory / f"{host}.log").open("a", buffering=1) as log:
            for line in process.stderr:
                log.write(f"{time.monotonic():.3f} {line}")
                if "ended its registration" in line:
                    self.lapses.append((host, time.monotonic()))

    def signal(self, host, number):
        os.kill(self.processes[host].pid, number)

    def await_clean_end(self, host):
        process = self.processes.pop(host)
        insist(f"{host} to end", lambda: process.poll() is not None)
        if process.returncode != 0:
            raise Finding(f"{host} ended with {process.returncode} when it was told to stop")

    def check_running(self, host):
        if (status := self.processes[host].poll()) is not None:
            raise Finding(f"{host} has ended by itself, with {status}")

    def wipe(self, host):
        for entry in self.drive(host).iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

    def millrace(self, *arguments, check=False):
        return run("millrace", "--cluster", self.file, *arguments, check=check)

    def status(self):
        text = self.millrace("status", "--json", check=True).stdout
        (self.directory / "last-status.json").write_text(text)
        status = json.loads(text)
        self.most_offloaded = max([self.most_offloaded, *(t["blobs"] for t in status["tiers"])])
        return status

    def await_metads(self):
        """Gives the leader, once both of the others could take over."""

        def leader():
            metads = self.status()["metads"]
            leaders = [metad["name"] for metad in metads if metad["role"] == "leader"]
            return not any(metad["trouble"] for metad in metads) and leaders

        return insist("a leader and two standbys", leader)[0]

    def await_rest(self):
        """Until all targets are up, every blob has its full redundancy, and S3 serves."""

        def s3_is_ready():
            url = f"http://{address(S3)}:9000/minio/health/cluster"
            with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=3):
                return True

        def is_whole():
            status = self.status()
            up = [t for t in status["targets"] if t["state"] == "up" and t["stage"] != "removed"]
            flaws = (status["blobs"]["degraded"], status["blobs"]["lost"], status["bad_chunks"])
            counted = not any("counted" in warning for warning in status["warnings"])
            return len(up) == len(TARGETS) and flaws == (0, 0, 0) and counted

        insist("S3", s3_is_ready)
        insist("full redundancy", is_whole)
