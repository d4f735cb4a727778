"""What a C++ program needs to build against libmillrace.so."""

import shutil
from pathlib import Path

import bundle
from build_tree import ENVIRONMENT, HERE, ROOT, version

LIBRARY = "libmillrace.so.0"
OPERATORS_NEW_AND_DELETE = ("_Znw", "_Zna", "_Zdl", "_Zda")


def is_shared(library: str, symbol: str) -> bool:
    """A program calls abseil, whose names hold its version, and frees what the SDK allocates."""
    is_abseil = library.startswith("libabsl_") and "absl" in symbol.lower()
    return is_abseil or symbol.startswith(OPERATORS_NEW_AND_DELETE)


def install(usr: Path, libraries: list[Path]) -> None:
    shutil.copytree(ROOT / "client/include/millrace", usr / "include/millrace")
    # Not in include/, where Debian's own abseil may be.
    shutil.copytree(ENVIRONMENT / "include/absl", usr / "lib/millrace/include/absl")

    abseil = [bundle.private_name(f.name) for f in libraries if f.name.startswith("libabsl_")]
    (usr / "lib/millrace/libmillrace.so").write_text(
        "/* GNU ld script: -lmillrace brings the abseil that the headers use. */\n"
        f"INPUT({LIBRARY} AS_NEEDED({' '.join(abseil)}))\n"
    )
    for name, folder in {
        "millrace.pc": "lib/pkgconfig",
        "MillraceConfig.cmake": "lib/cmake/Millrace",
        "MillraceConfigVersion.cmake": "lib/cmake/Millrace",
    }.items():
        (usr / folder).mkdir(parents=True, exist_ok=True)
        text = (HERE / "sdk" / name).read_text()
        (usr / folder / name).write_text(text.replace("@VERSION@", version()))
