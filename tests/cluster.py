"""A real cluster, driven through the `millrace` program as a user would."""

import contextlib
import json
import os
import shutil
import signal
import tomllib

import machine

TARGETS = ("stored-0", "stored-1", "stored-2")
DAEMONS = ("metad-0", *TARGETS)


def millrace(*arguments, **options):
    return machine.run("millrace", *arguments, **options)


def can_mount():
    return os.access("/dev/fuse", os.R_OK | os.W_OK)


def mount_pid(mountpoint):
    (pid,) = [
        pid
        for pid in machine.own_processes()
        if {"mount", "--foreground", str(mountpoint)} <= set(machine.arguments(pid))
    ]
    return pid


class Cluster:
    def __init__(self, path):
        self.path = path
        self.mount_count = 0
        self.killed = set()

    def run(self, *arguments, **options):
        return millrace("--cluster", self.path, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def up(self, *flags, **options):
        return millrace("up", self.path, *flags, **options)

    def down(self):
        return millrace("down", self.path)

    def status(self):
        return self.json("status")

    def roles(self):
        return {metad["name"]: metad["role"] for metad in self.status()["metads"]}

    def leader(self):
        leaders = machine.eventually(lambda: [n for n, r in self.roles().items() if r == "leader"])
        return leaders[0]

    def target(self, name):
        (target,) = [target for target in self.members() if target["name"] == name]
        return target

    def members(self):
        return [target for target in self.status()["targets"] if target["stage"] != "removed"]

    def await_rest(self):
        """Waits until all is well, and the targets have nothing to move."""

        def is_at_rest():
            status = self.status()
            busy = ("repair_blobs", "drain_blobs", "convert_blobs", "rebalancing", "surveying")
            return status["health"] == "ok" and not any(status["work"][key] for key in busy)

        machine.eventually(is_at_rest)

    def await_down(self, *names):
        machine.eventually(lambda: all(self.target(name)["state"] == "down" for name in names))

    def used_bytes(self):
        return sum(target["used_bytes"] for target in self.status()["targets"])

    def await_no_leak(self, stored_bytes):
        """Waits until the targets hold exactly so much, all of which is sound."""
        self.await_rest()
        # A write that lands after its delete order is left to the sweep.
        machine.eventually(lambda: self.used_bytes() == stored_bytes, seconds=90)
        self.run("fsck", "--data")

    def port(self, name):
        return tomllib.loads((self.path / "up.toml").read_text())[f"port-{name}"]

    def pid(self, name):
        return int((self.path / f"{name}.pid").read_text())

    def pids(self):
        return {file.stem: self.pid(file.stem) for file in self.path.glob("*.pid")}

    def kill(self, *names):
        pids = [self.pid(name) for name in names]
        self.killed.update(pids)
        machine.kill(*pids)

    def stop(self, *names):
        """Unlike a killed target, a stopped one tells metad that it is going."""
        pids = [self.pid(name) for name in names]
        self.killed.update(pids)
        for pid in pids:
            os.kill(pid, signal.SIGTERM)
        machine.eventually(lambda: not any(map(machine.is_alive, pids)))

    def destroy(self, *names):
        self.kill(*names)
        for name in names:
            shutil.rmtree(self.path / name)

    def freeze(self, *names):
        for name in names:
            os.kill(self.pid(name), signal.SIGSTOP)
        machine.eventually(lambda: all(machine.is_frozen(self.pid(name)) for name in names))

    def thaw(self, *names):
        for name in names:
            os.kill(self.pid(name), signal.SIGCONT)

    def containers(self, name):
        """The files in which a target keeps its chunks."""
        return sorted((self.path / name / "containers").iterdir())

    def flip(self, name, needle):
        """Changes a byte of `needle` on a target's drive, and says whether it is there."""
        for container in self.containers(name):
            if (offset := container.read_bytes().find(needle)) >= 0:
                with container.open("r+b") as file:
                    file.seek(offset)
                    file.write(bytes([needle[0] ^ 1]))
                    os.fsync(file.fileno())
                return True
        return False

    def holders(self, needle):
        """The targets on whose drives these bytes are."""

        def holds(container):
            with contextlib.suppress(FileNotFoundError):
                return needle in container.read_bytes()

        names = sorted(path.parent.name for path in self.path.glob("stored-*/containers"))
        return [name for name in names if any(map(holds, self.containers(name)))]

    def mount(self, *flags):
        """A new mount, and so a new client with nothing cached."""
        machine.need(can_mount(), "access to /dev/fuse")
        self.mount_count += 1
        mountpoint = self.path.with_name(f"{self.path.name}-mount-{self.mount_count}")
        mountpoint.mkdir()
        self.run("mount", mountpoint, *flags)
        return mountpoint
