"""What the stored clusters hold. Add only what test_formats.py can tell an old one to lack."""

import os
import subprocess
import sys
from pathlib import Path


def text(name, size):
    """Differs at every offset and in every file, and still compresses."""
    return b"".join(b"%s %08d\n" % (name.encode(), line) for line in range(size // 8))[:size]


FILES = {
    "empty": b"",
    "inline": text("inline", 100),
    "copies": text("copies", 70_000),
    "holes": text("holes", 5_000) + bytes(100_000) + b"end",
    "coded/file": text("coded", 140_000),
    "converted/file": text("converted", 140_000),
    **{f"packed/{size}": text("packed", size) for size in (1, 4_097, 9_000)},
}


def millrace(*arguments):
    subprocess.run(["millrace", *map(str, arguments)], check=True)


def write(mount, source):
    tree = mount / "tree"
    for directory in (tree / "coded", tree / "converted", source / "packed"):
        directory.mkdir(parents=True)
    millrace("layout", "set", tree / "coded", "--erasure", "2+1", "--chunk-size", "64K")
    for name, data in FILES.items():
        ((source if name.startswith("packed/") else tree) / name).write_bytes(data)
    millrace("sync", source / "packed", tree / "packed")
    subprocess.run(["fallocate", "--dig-holes", tree / "holes"], check=True)
    os.link(tree / "copies", tree / "coded/link")
    os.symlink("inline", tree / "symlink")
    os.setxattr(tree / "inline", "user.label", b"cat")
    millrace("snapshot", "create", tree, "v1", "-m", "The first")
    millrace("clone", tree / ".snapshots/v1", mount / "clone")
    millrace(
        "layout", "set", tree / "converted", "--erasure", "2+1", "--chunk-size", "64K", "--apply"
    )


if __name__ == "__main__":
    write(*map(Path, sys.argv[1:]))
