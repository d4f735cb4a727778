"""Builds the library that stands in for the host's RDMA libraries: see host_rdma.c."""

from pathlib import Path

import elf
from build_tree import ENVIRONMENT, HERE, output_of, tool

LIBRARIES = {
    "libefa.so.1",
    "libibverbs.so.1",
    "libnl-3.so.200",
    "libnl-route-3.so.200",
    "librdmacm.so.1",
}
STAND_IN = "librdma.so"

# Debian 12 lacks it. libfabric calls it only for an extension of its own that we do not use.
OPTIONAL = {"efadv_query_mr"}


def _gate(library: str, function: str) -> str:
    if function in OPTIONAL:
        return function
    return "efadv_query_device" if library == "libefa.so.1" else "ibv_get_device_list"


def build(users: list[Path], work: Path) -> Path:
    """Makes a library with all that `users` take from LIBRARIES."""
    wanted = {
        (symbol.name, symbol.version)
        for file in users
        if LIBRARIES.intersection(elf.needed(file))
        for symbol in elf.symbols(file)
        if not symbol.is_defined
    }
    lines = []
    versions: dict[str, str] = {}
    for library in sorted(LIBRARIES):
        offered = elf.symbols(ENVIRONMENT / "lib" / library)
        for name, version in sorted(
            wanted & {(s.name, s.version) for s in offered if s.is_defined}
        ):
            lines.append(f'FUNCTION("{library}", {name}, "{version}", {_gate(library, name)})\n')
            versions[version] = f"{versions.get(version, '')} {name};"
    (work / "functions.inc").write_text("".join(lines))
    script = work / "versions.map"
    script.write_text("".join(f"{version} {{{names} }};\n" for version, names in versions.items()))
    output_of(
        *(tool("gcc"), "-O2", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{work}"),
        *(HERE / "host_rdma.c", f"-Wl,--version-script={script}", "-ldl", "-o", work / STAND_IN),
    )
    return work / STAND_IN
