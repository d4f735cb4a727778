"""Copies programs together with the libraries that they need, and makes those private.

A process that loads the SDK may have any version of protobuf, abseil, OpenSSL or libstdc++. The
dynamic linker takes two libraries of one name for the same, and binds a symbol to the first
definition that it finds. So each bundled library is renamed, and so is each of its symbols.
"""

import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import baked_paths
import elf
import host_rdma
from build_tree import ENVIRONMENT, output_of, tool

# glibc unwinds a thread with the host's libgcc_s, and two unwinders cannot share a stack.
FROM_HOST = {
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libutil.so.1",
}
HOST_VERSIONS = ("GLIBC_", "GCC_")
SYMBOL_SUFFIX = ".millrace"


@dataclass(frozen=True)
class Bundle:
    sources: list[Path]  # The libraries that were taken from the environment.
    glibc: str  # The oldest that it runs on, such as "2.28".


def private_name(library: str) -> str:
    if library in host_rdma.LIBRARIES:
        library = host_rdma.STAND_IN
    return "libmillrace-" + library.removeprefix("lib")


def _closure(files: list[Path]) -> list[Path]:
    found: set[Path] = set()
    pending = list(files)
    while pending:
        names = set(elf.needed(pending.pop())) - FROM_HOST - host_rdma.LIBRARIES
        new = {ENVIRONMENT / "lib" / name for name in names} - found
        found |= new
        pending += new
    return sorted(found)


def _copy(source: Path, copy: Path, strip: str) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, copy)
    copy.chmod(0o755)
    output_of(tool("strip"), strip, copy)
    baked_paths.replace(copy)


def _relink(file: Path, directory: Path, symbols: set[str], work: Path) -> None:
    if symbols:
        renames = work / f"{file.name}.renames"
        renames.write_text("".join(f"{name} {name}{SYMBOL_SUFFIX}\n" for name in sorted(symbols)))
        elf.patch(file, "--rename-dynamic-symbols", renames)
    if ".so" in file.name:
        elf.patch(file, "--set-soname", file.name)
    arguments = []
    for name in sorted(set(elf.needed(file)) - FROM_HOST):
        arguments += ["--replace-needed", name, private_name(name)]
    if arguments:
        elf.patch(file, *arguments)
    elf.patch(file, "--set-rpath", f"$ORIGIN/{os.path.relpath(directory, file.parent)}")


def make(
    files: dict[Path, Path],
    directory: Path,
    work: Path,
    is_shared: Callable[[str, str], bool] = lambda library, symbol: False,
) -> Bundle:
    """Copies each key of `files` to its value, and their libraries into `directory`.

    A symbol keeps its name if `is_shared` says so for a library that defines it.
    """
    sources = _closure(list(files))
    stand_in = host_rdma.build([*files, *sources], work)
    libraries = {file: directory / private_name(file.name) for file in [*sources, stand_in]}
    copies = files | libraries
    symbols = {file: elf.symbols(file) for file in copies}

    defined = [(file.name, s.name) for file in libraries for s in symbols[file] if s.is_defined]
    of_host = {s for some in symbols.values() for s in some if s.version.startswith(HOST_VERSIONS)}
    private = {name for _, name in defined}
    private -= {name for library, name in defined if is_shared(library, name)}
    private -= {symbol.name for symbol in of_host}

    def install(file: Path) -> None:
        # Our own code keeps its symbols, for stack traces and profiles.
        _copy(file, copies[file], "--strip-debug" if file in files else "--strip-unneeded")
        _relink(copies[file], directory, private & {s.name for s in symbols[file]}, work)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(install, copies))
    minor = max(int(s.version.split(".")[1]) for s in of_host if s.version.startswith("GLIBC_2."))
    return Bundle(sources, f"2.{minor}")
