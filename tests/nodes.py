"""Machines for tests: each has its own host name, network, /etc, /usr, /run, /mnt and /var/log.

Their networks have no link to this machine's, and all of it vanishes with their last process.
Stand-ins take the place of systemctl, apt and scp.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import machine
from cluster import can_mount

TESTS = Path(__file__).parent

BOOT = """
hostname "$1" && cd "$2" && umask 022
# Copies of other tests' mounts would keep those from ending.
findmnt -rn -t fuse.millrace -o TARGET | xargs -r -n 1 umount -lc || true
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/systemd/system
for top in etc usr; do
  mkdir -p /run/$top/upper /run/$top/work
  mount -t overlay -o lowerdir=/$top,upperdir=/run/$top/upper,workdir=/run/$top/work overlay /$top
done
rm -rf /etc/millrace /etc/systemd/system/millrace-* /etc/systemd/system/*/millrace-*
rm -f /usr/bin/millrace* /usr/lib/systemd/system/millrace-* /usr/sbin/mount.*millrace
: >/etc/fstab
mount --bind mnt /mnt
mount --bind log /var/log
echo booted
exec sleep 3600
"""

# What the .deb installs. `join` adds the user if it must.
APT = """#!/bin/sh -e
ln -sf {programs} /usr/bin/
ln -sf /usr/bin/millrace /usr/sbin/mount.millrace
ln -sf /usr/bin/millrace /usr/sbin/mount.fuse.millrace
cp {directory}/units/* /usr/lib/systemd/system/
"""

SCP = """#!/bin/sh -e
place() {{ case $1 in *:*) echo "{scratch}/${{1%%:*}}/home/${{1#*:}}" ;; *) echo "$1" ;; esac; }}
cp "$(place "$1")" "$(place "$2")"
"""


class Node:
    def __init__(self, scratch, name, own_network=True):
        machine.need_root()
        machine.need(can_mount(), "access to /dev/fuse")
        machine.need(shutil.which("systemd-sysusers"), "systemd")
        self.name, self.directory = name, scratch / name
        for part in ("bin", "home", "log", "mnt/nvme0", "mnt/nvme1", "mnt/ssd"):
            (self.directory / part).mkdir(parents=True)
        self.write_stand_ins()
        spaces = ["--mount", "--uts", *(["--net"] if own_network else [])]
        boot = ("unshare", *spaces, "sh", "-ec", BOOT, "sh", name, self.directory)
        self.holder = machine.start(*machine.with_build_in_reach(), *boot)
        said = []
        while (line := self.holder.stdout.readline()) != "booted\n":
            assert line, "".join(said)
            said.append(line)
        home = self.directory / "home"
        path = [self.directory / "bin", *(program.parent for program in machine.programs())]
        path = os.pathsep.join(map(str, [*path, "/usr/sbin", "/usr/bin"]))
        self.enter = ["nsenter", "--target", self.holder.pid, *spaces, "env", "-C", home]
        self.enter += ["-u", "XDG_STATE_HOME", f"HOME={home}", f"PATH={path}"]
        if own_network:
            self.ip("link set lo up")

    def write_stand_ins(self):
        shutil.copytree(TESTS.parent / "deploy/systemd", self.directory / "units")
        programs = " ".join(map(str, machine.programs()))
        python = Path(sys.executable).resolve()
        for name, text in {
            "systemctl": f"#!{python} -IS\n" + (TESTS / "systemctl.py").read_text(),
            "apt": APT.format(programs=programs, directory=self.directory),
            "scp": SCP.format(scratch=self.directory.parent),
        }.items():
            (self.directory / "bin" / name).write_text(text)
            (self.directory / "bin" / name).chmod(0o755)

    def path(self, inside):
        """Where the test finds one of the node's files."""
        return Path(f"/proc/{self.holder.pid}/root{inside}")

    def run(self, *command, **options):
        return machine.run(*self.enter, *command, **options)

    def shell(self, script, expect=0, **variables):
        settings = (f"{key}={value}" for key, value in variables.items())
        return self.run("env", *settings, "bash", "-euc", script, expect=expect)

    def json(self, *arguments, **options):
        return json.loads(self.run("millrace", *arguments, "--json", **options).stdout)

    def ip(self, words):
        self.run("ip", *words.split())

    def daemons(self):
        """The process id of each unit that runs."""
        pids = {file.stem: int(file.read_text()) for file in self.path("/run/units").glob("*.pid")}
        return {unit: pid for unit, pid in pids.items() if machine.is_alive(pid)}

    def cut_power(self):
        daemons = self.daemons()
        machine.kill(*daemons.values())
        state = self.path("/run/units")
        machine.eventually(lambda: all(any(state.glob(f"{unit}.exit=*")) for unit in daemons))

    def boot(self, **options):
        return self.run("systemctl", "start", "millrace-*", **options)


def connect(nodes, interface, prefix):
    """Puts the nodes on a network, as PREFIX.1, PREFIX.2 and so on. The first is its switch."""
    first, *others = nodes
    # By default a bridge borrows a port's address, and changes it when that port is unplugged.
    first.ip(f"link add {interface} address 02:00:00:00:00:01 type bridge")
    for node in others:
        cable = f"{interface}-{node.name}"
        first.ip(f"link add {cable} type veth peer name {interface} netns {node.holder.pid}")
        first.ip(f"link set {cable} master {interface} up")
    for number, node in enumerate(nodes, 1):
        node.ip(f"address add {prefix}.{number}/24 dev {interface}")
        node.ip(f"link set {interface} up")
