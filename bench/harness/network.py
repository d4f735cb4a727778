"""A cluster whose targets each have a network namespace, and a link that `tc tbf` limits."""

import os
from pathlib import Path

from harness.commands import Command, run
from harness.daemons import Daemons

SUBNET = "192.0.2"  # Reserved for documentation.
MTU = "9000"  # tbf counts the headers, which then take under 1%.


class Network(Daemons):
    """A namespace lasts as long as the process that holds it, so nothing is left to remove."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.hub: Command = []  # These run a command in a namespace.
        self.nodes: list[Command] = []
        os.environ["MILLRACE_CLUSTER"] = str(directory / "metad.toml")
        os.environ["MILLRACE_MANIFEST_CACHE"] = str(directory / "manifests")

    def new_namespace(self) -> tuple[Command, int]:
        holder = self.start("unshare", "--net", "bash", "-c", 'echo >&"$1"; exec sleep infinity')
        inside: Command = ["nsenter", f"--net={holder.proc}/ns/net"]
        run(*inside, "ip", "link", "set", "lo", "up")
        return inside, holder.process.pid

    @staticmethod
    def attach(inside: Command, device: str, host: str) -> None:
        run(*inside, "ip", "address", "add", f"{host}/24", "dev", device)
        run(*inside, "ip", "link", "set", device, "mtu", MTU, "up")

    def limit(self, target: int, mbit: float) -> None:
        bucket = ["tbf", "rate", f"{mbit}mbit", "burst", "256kb", "latency", "100ms"]
        run(*self.nodes[target], "tc", "qdisc", "replace", "dev", "eth0", "root", *bucket)

    def up(self, targets: int, copies: int, mbit: float) -> None:
        self.hub, _ = self.new_namespace()
        link = [*self.hub, "ip", "link"]
        run(*link, "add", "name", "hub", "type", "bridge")
        self.attach(self.hub, "hub", f"{SUBNET}.254")
        metad = self.metad("metad", f"{SUBNET}.254:7700")
        self.start(*self.hub, *metad, f"--copies={copies}")
        for target in range(targets):
            name, host = f"node{target}", f"{SUBNET}.{target + 1}"
            node, pid = self.new_namespace()
            self.nodes.append(node)
            run(*link, "add", "name", name, "type", "veth", "peer", "eth0", "netns", str(pid))
            run(*link, "set", name, "master", "hub", "mtu", MTU, "up")
            self.attach(node, "eth0", host)
            self.limit(target, mbit)
            self.start(
                *(*node, "millrace-stored", "--dir", self.directory / name, "--format"),
                *(f"--listen={host}:7710", f"--host={name}", "--provider=tcp"),
            )
