"""Usage: own_mounts.py DIRECTORY COMMAND...

Runs a command in a mount namespace that shares only what is mounted under DIRECTORY with the one
outside, as a container engine does for `mountPropagation: Bidirectional`.
"""

import ctypes
import os
import re
import sys
from pathlib import Path

OPEN_TREE, MOVE_MOUNT = 428, 429
AT_FDCWD, AT_RECURSIVE, OPEN_TREE_CLONE, FROM_EMPTY_PATH = -100, 0x8000, 1, 4
MS_REC, MS_PRIVATE, MNT_DETACH = 1 << 14, 1 << 18, 2

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


shared = os.fsencode(sys.argv[1])
flags = OPEN_TREE_CLONE | AT_RECURSIVE | os.O_CLOEXEC
tree = checked(libc.syscall(OPEN_TREE, AT_FDCWD, shared, flags))
os.unshare(os.CLONE_NEWNS)
checked(libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None))
# A private copy of a mount, another test's too, would keep its process from ending.
for line in Path("/proc/self/mounts").read_bytes().splitlines():
    _, path, kind, *_ = line.split(b" ")
    if kind == b"fuse.millrace":
        libc.umount2(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), path), MNT_DETACH)
checked(libc.syscall(MOVE_MOUNT, tree, b"", AT_FDCWD, shared, FROM_EMPTY_PATH))
os.execvp(sys.argv[2], sys.argv[2:])
