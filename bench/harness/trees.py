"""Trees of files on the local disk, to import."""

import os
import random
from pathlib import Path

from harness.commands import say

FILES_PER_DIRECTORY = 1000


def path_of(index: int) -> str:
    return f"{index // FILES_PER_DIRECTORY:04}/{index:07}.bin"


def make_tree(root: Path, files: int, size: int) -> None:
    say(f"making {files:,} files of {size:,} bytes")
    chance = random.Random(size)
    for index in range(files):
        path = root / path_of(index)
        if index % FILES_PER_DIRECTORY == 0:
            path.parent.mkdir(parents=True)
        path.write_bytes(chance.randbytes(size))
    os.sync()
