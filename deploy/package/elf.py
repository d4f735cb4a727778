"""Reading and changing what a program or a library asks of the dynamic linker."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from build_tree import output_of, tool


@dataclass(frozen=True)
class Symbol:
    name: str
    version: str  # Empty if it has none.
    is_defined: bool


def needed(file: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*\[(.*)\]", output_of(tool("readelf"), "--dynamic", file))


def symbols(file: Path) -> list[Symbol]:
    found = []
    for line in output_of(tool("nm"), "--dynamic", "--format=posix", file).splitlines():
        text, kind = line.split()[:2]
        name, _, version = text.partition("@")
        if kind != "A":  # These are the names of versions.
            found.append(Symbol(name, version.lstrip("@"), is_defined=kind not in "Uwv"))
    return found


def patch(file: Path, *arguments: str | Path) -> None:
    output_of(os.environ["PATCHELF"], *arguments, file)
