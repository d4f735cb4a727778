"""A minimal Debian in a folder, from which neither the checkout nor its environment can be seen."""

import fcntl
import hashlib
import os
import shutil
from pathlib import Path

import machine

# What the .deb depends on, and what a user of its SDK has.
DEPENDENCIES = ("fuse3", "ibverbs-providers", "librdmacm1")
COMPILERS = ("cmake", "g++", "make", "pkgconf")

ENTER = """set -e
root=$1 script=$2
shift 2
for path in /dev /proc /sys "$@"; do
  mkdir -p "$root$path" && mount --rbind "$path" "$root$path"
done
exec chroot "$root" env PATH=/usr/sbin:/usr/bin HOME=/root bash -euc "cd /srv; $script"
"""

# Through the command line, and then through a mount.
ROUND_TRIP = """
export MILLRACE_CLUSTER=$PWD/cluster
millrace up cluster --provider tcp
mkdir original mounted
head -c 5000001 /dev/urandom >original/file
millrace sync original millrace:///copy
millrace sync millrace:///copy back
cmp original/file back/file
millrace mount mounted
cmp original/file mounted/copy/file
millrace umount mounted
"""


def _pristine(packages):
    """Made once, and kept in the cache."""
    name = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    root = Path(os.environ["MILLRACE_CACHE"], f"debian-{name}")
    with open(f"{root}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            machine.need(shutil.which("mmdebstrap"), "mmdebstrap")
            draft = root.with_suffix(".draft")
            machine.run("rm", "-rf", "--one-file-system", draft)
            machine.run(
                *("unshare", "--mount", "mmdebstrap", "--quiet", "--variant=apt"),
                *(f"--include={package}" for package in packages),
                *("bookworm", draft),
                env={"PATH": "/usr/sbin:/usr/bin"} | _inherited("http_proxy", machine.OWNER),
            )
            draft.rename(root)
    return root


def _inherited(*prefixes):
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


class CleanRoot:
    def __init__(self, path, *packages):
        machine.need_root()
        machine.run("cp", "-a", _pristine(packages), path)
        # As on a host that has booted. The verbs provider needs the name, and fusermount3 the link.
        (path / "etc/mtab").symlink_to("../proc/self/mounts")
        (path / "etc/hosts").write_text("127.0.0.1 localhost\n")
        (path / "etc/resolv.conf").write_text("")
        self.path = path

    def add(self, *files):
        """Puts them where scripts start."""
        for file in files:
            shutil.copy(file, self.path / "srv")

    def command(self, script, *visible):
        return ["unshare", "--mount", "sh", "-c", ENTER, "sh", self.path, script, *visible]

    def run(self, script, *visible):
        """Runs a script of bash in a mount namespace, which also has the folders `visible`."""
        environment = {"PATH": "/usr/sbin:/usr/bin"} | _inherited("AWS_", machine.OWNER)
        return machine.run(*self.command(script, *visible), env=environment).stdout
