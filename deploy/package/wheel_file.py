"""Lays out and writes the wheel. The native module and the programs lie together."""

import base64
import hashlib
import re
import shutil
import zipfile
from pathlib import Path

import bundle
import licences
from build_tree import BIN, COMMANDS, HERE, PROGRAMS, ROOT, version

SOURCE = ROOT / "python"


def _describe(info: Path, tag: str) -> None:
    metadata = (SOURCE / "millrace.dist-info/METADATA").read_text()
    (info / "METADATA").write_text(re.sub(r"(?m)^Version: .*", f"Version: {version()}", metadata))
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: millrace\nRoot-Is-Purelib: false\nTag: {tag}\n"
    )
    entry_points = (SOURCE / "millrace.dist-info/entry_points.txt").read_text()
    entry_points += "\n[console_scripts]\n"
    for command in COMMANDS:
        entry_points += f"{command.name} = _millrace_commands:{command.name.replace('-', '_')}\n"
    (info / "entry_points.txt").write_text(entry_points)


def _archive(tree: Path, record: Path, wheel: Path) -> None:
    lines = []
    with zipfile.ZipFile(
        wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=4, strict_timestamps=False
    ) as archive:
        for file in sorted(filter(Path.is_file, tree.rglob("*"))):
            name, contents = file.relative_to(tree), file.read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=")
            lines.append(f"{name},sha256={digest.decode()},{len(contents)}\n")
            file.chmod(0o755 if file.stat().st_mode & 0o100 else 0o644)
            archive.write(file, name)
        record.write_text("".join(lines) + f"{record.relative_to(tree)},,\n")
        archive.write(record, record.relative_to(tree))


def make(work: Path, output: Path) -> Path:
    tree = work / "wheel"
    package, info = tree / "millrace", tree / f"millrace-{version()}.dist-info"
    shutil.copytree(SOURCE / "millrace", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(HERE / "_millrace_commands.py", tree)
    files = {program: package / program.name for program in PROGRAMS}
    files[BIN / "python/site/millrace/_native.so"] = package / "_native.abi3.so"
    bundled = bundle.make(files, tree / "millrace.libs", work)
    licences.collect(bundled.sources, info / "licenses")

    tag = f"cp312-abi3-manylinux_{bundled.glibc.replace('.', '_')}_x86_64"
    _describe(info, tag)
    name = f"millrace-{version()}-{tag}.whl"
    _archive(tree, info / "RECORD", work / name)
    return Path(shutil.move(work / name, output / name))
