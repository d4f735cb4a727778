"""Runs the chart's containers without a kubelet or an image.

A container's command runs with the programs of the build, the capabilities that it asks for, and
process and mount namespaces of its own. Its node is a folder and a loopback address, and paths in
its arguments are changed to those of its volumes.
"""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import machine


class Host:
    def __init__(self, scratch, name, secrets, address="127.0.0.1"):
        """`secrets` gives the folder that has each one's files."""
        machine.need_root()
        self.name, self.secrets, self.address = name, secrets, address
        self.root = scratch / name
        self.root.mkdir()

    def path(self, on_host):
        return self.root / str(on_host).lstrip("/")

    def volume(self, volume):
        if "secret" in volume:
            return self.secrets[volume["secret"]["secretName"]]
        source = volume.get("hostPath", {"path": f"/empty/{volume['name']}"})
        path = self.path(source["path"])
        assert source.get("type") != "Directory" or path.is_dir()
        path.mkdir(parents=True, exist_ok=True)
        return path

    def container(self, pod, name):
        return Container(self, pod, next(c for c in pod["containers"] if c["name"] == name))


class Container:
    def __init__(self, host, pod, spec):
        self.host, self.pod, self.spec = host, pod, spec
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        self.mounts = {
            m["mountPath"]: host.volume(volumes[m["name"]]) for m in spec["volumeMounts"]
        }
        fields = {"status.hostIP": host.address, "spec.nodeName": host.name}
        self.variables = {
            item["name"]: item.get("value") or fields[item["valueFrom"]["fieldRef"]["fieldPath"]]
            for item in spec.get("env", [])
        }
        self.log = host.root / f"{spec['name']}.log"
        self.process = None

    def translate(self, word):
        word = re.sub(r"\$\((\w+)\)", lambda found: self.variables[found[1]], word)
        inside = "|".join(map(re.escape, self.mounts))
        return re.sub(f"(?<![^=])({inside})(?=/|$)", lambda found: str(self.mounts[found[1]]), word)

    def environment(self):
        return os.environ | {name: self.translate(text) for name, text in self.variables.items()}

    def confinement(self):
        words = []
        for mount in self.spec["volumeMounts"]:
            if mount.get("mountPropagation") == "Bidirectional":
                script = Path(__file__).with_name("own_mounts.py")
                words += [sys.executable, "-IS", script, self.mounts[mount["mountPath"]]]
        if not self.pod.get("hostPID"):
            words += ["unshare", "--pid", "--fork"]
        if not (security := self.spec["securityContext"]).get("privileged"):
            kept = "".join(f",+{name.lower()}" for name in security["capabilities"]["add"])
            words += ["setpriv", "--no-new-privs", f"--bounding-set=-all{kept}"]
        return words

    def start(self):
        command = map(self.translate, self.spec["command"] + self.spec.get("args", []))
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self.confinement(), *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment(),
                start_new_session=True,
            )
        return self

    def exec(self, *command, **options):
        return machine.run(*map(self.translate, command), env=self.environment(), **options)

    def passes(self, kind):
        assert self.process.poll() is None, self.log.read_text()
        probe = self.spec[f"{kind}Probe"]
        if "exec" in probe:
            return self.exec(*probe["exec"]["command"], expect=None).returncode == 0
        try:
            if "tcpSocket" in probe:
                address = (self.host.address, self.port(probe["tcpSocket"]["port"]))
                socket.create_connection(address, timeout=30).close()
            else:
                self.get(probe["httpGet"]["port"], probe["httpGet"]["path"])
        except OSError:
            return False
        return True

    def await_probe(self, kind):
        machine.eventually(lambda: self.passes(kind))
        return self

    def port(self, name):
        (port,) = [port["containerPort"] for port in self.spec["ports"] if port["name"] == name]
        return port

    def get(self, port_name, path):
        port = self.port(port_name)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.host.address}:{port}{path}", timeout=30) as answer:
            return answer.read().decode()

    def processes(self):
        def is_inside(pid):
            with contextlib.suppress(ProcessLookupError):
                return os.getsid(pid) == self.process.pid

        return list(filter(is_inside, machine.own_processes()))

    def kill(self):
        """Ends every process in it at once."""
        inside = self.processes()
        os.killpg(self.process.pid, signal.SIGKILL)
        machine.kill(*inside)
        self.process.wait()

    def stop(self):
        """Asks its first process to end, and gives the exit status."""
        (first,) = [
            pid
            for pid in self.processes()
            if machine.arguments(pid)[:1] == self.spec["command"][:1]
        ]
        os.kill(first, signal.SIGTERM)
        return self.process.wait()
