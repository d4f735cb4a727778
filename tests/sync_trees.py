"""Trees to sync, and all that a copy of one must have in common with it."""

import hashlib
import json
import os
import stat

from acls import ACCESS_ACL, DEFAULT_ACL, acl
from cluster import millrace
from contents import KIB, MIB, noise

SIZES = (0, 1, 2048, 2049, 3901, 4096, 4097, 114_660, MIB + 1, 4 * MIB, 4 * MIB + 1, 17 * MIB)


def sync(*arguments, **options):
    return json.loads(millrace("sync", "--json", *arguments, **options).stdout)


def changes(summary):
    """The counts that are not 0, but for that of the unchanged files."""
    keys = ("copied", "updated", "directories", "deleted", "failed")
    return {key: summary[key] for key in keys if summary[key]}


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def store(cluster, scratch, files, name="data"):
    """Imports files into /NAME, and returns the path of a snapshot of that."""
    source = scratch / f"source-{cluster.path.name}-{name}"
    source.mkdir()
    cluster.run("sync", write(source, files), f"millrace:///{name}")
    cluster.run("snapshot", "create", f"millrace:///{name}", "v1")
    return f"millrace:///{name}/.snapshots/v1"


def files_in(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def write_sparse(path, size, offsets):
    with path.open("wb") as file:
        for offset in offsets:
            file.seek(offset)
            file.write(noise(offset, 8 * KIB))
        file.truncate(size)


def make_varied(root):
    """One of everything."""
    write(root, {f"sizes/{size}": noise(size, size) for size in SIZES})
    write(root, {f"many/{i % 7}/{i}": noise(i, 37 * i) for i in range(300)})
    write(root, dict.fromkeys(("a b+c%20&d?#", "ünï/✓", "new\nline", "n" * 255), b"odd"))
    write(root, {"read-only/inner/file": b"kept", "tool": b"#!/bin/sh\n"})
    (root / "empty").mkdir()
    write_sparse(root / "sparse-small", 3 * MIB, [64 * KIB, MIB])
    write_sparse(root / "sparse-large", 20 * MIB, [MIB, 18 * MIB])
    (root / "link").symlink_to("sizes/1")
    (root / "link-to-directory").symlink_to("sizes")
    (root / "dangling").symlink_to("/no/such/place")
    for name in ("sizes/hard", "many/0/hard", "hard"):
        os.link(root / "sizes/3901", root / name)
    os.link(root / f"sizes/{4 * MIB + 1}", root / "hard-large")
    os.mkfifo(root / "fifo")
    os.mknod(root / "socket", stat.S_IFSOCK | 0o644)
    for name in ("sizes", "sizes/4096", f"sizes/{17 * MIB}", "read-only/inner/file"):
        os.setxattr(root / name, "user.label", name.encode())
        os.setxattr(root / name, ACCESS_ACL, acl(7, 5, 5, mask=5, users={1234: 5}))
    os.setxattr(root / "sizes", DEFAULT_ACL, acl(7, 5, 5, mask=5, users={4321: 5}))
    if os.geteuid() == 0:
        for name in ("tool", "link", "many", f"sizes/{17 * MIB}"):
            os.chown(root / name, 1000, 2000, follow_symlinks=False)
    (root / "tool").chmod(0o6755)
    (root / "empty").chmod(0o1777)
    for name in ("read-only/inner/file", "read-only/inner", "read-only"):
        (root / name).chmod(0o555)
    for number, path in enumerate([root, *sorted(root.rglob("*"))]):
        time = 1_500_000_000_123_456_789 + number
        os.utime(path, ns=(time, time), follow_symlinks=False)
    os.utime(root / "sizes/1", ns=(-1_500_000_001, -1_500_000_001))
    return root


def describe(root, posix=True):
    """Without `posix`, it leaves out what S3 cannot keep."""
    described, first_names = {}, {}
    for path in [root, *sorted(root.rglob("*"))]:
        name, info = str(path.relative_to(root)), path.lstat()
        facts = [oct(info.st_mode), info.st_uid, info.st_gid, info.st_mtime_ns]
        if stat.S_ISREG(info.st_mode):
            facts.append(hashlib.sha256(path.read_bytes()).hexdigest())
        elif stat.S_ISLNK(info.st_mode):
            facts.append(os.readlink(path))
        if posix:
            facts.append(first_names.setdefault(info.st_ino, name))
            if not stat.S_ISLNK(info.st_mode):
                facts.append({key: os.getxattr(path, key) for key in os.listxattr(path)})
        described[name] = facts
    return described
