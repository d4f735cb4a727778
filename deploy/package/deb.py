"""Lays out and writes the .deb.

Programs and libraries lie together in /usr/lib/millrace, where they find one another. Nothing is
under /lib or /sbin: Debian has links there, which unpacking with `dpkg -x` would replace.
"""

import hashlib
import os
import shutil
import tarfile
from pathlib import Path

import bundle
import completion
import licences
import sdk_files
from build_tree import BIN, COMMANDS, CSI_DRIVER, HERE, PROGRAMS, ROOT, output_of, tool, version

MOUNT_HELPERS = ["mount.millrace", "mount.fuse.millrace"]


def _place(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _lay_out(usr: Path, work: Path) -> bundle.Bundle:
    home = usr / "lib/millrace"
    files = {program: home / program.name for program in [*PROGRAMS, CSI_DRIVER]}
    files[BIN / "deploy/package/libmillrace.so"] = home / sdk_files.LIBRARY
    bundled = bundle.make(files, home, work, sdk_files.is_shared)
    for command in [*COMMANDS, CSI_DRIVER]:
        _place(usr / "bin" / command.name).symlink_to(f"../lib/millrace/{command.name}")
    for name in MOUNT_HELPERS:
        _place(usr / "sbin" / name).symlink_to("../bin/millrace")

    sdk_files.install(usr, bundled.sources)
    _place(usr / "share/bash-completion/completions/millrace").write_text(completion.script())
    licences.collect(bundled.sources, usr / "share/doc/millrace")
    (usr / "share/doc/millrace/LICENSE").rename(usr / "share/doc/millrace/copyright")
    for unit in (ROOT / "deploy/systemd").glob("*"):
        shutil.copyfile(unit, _place(usr / "lib/systemd/system" / unit.name))
    shutil.copyfile(ROOT / "deploy/sysusers.conf", _place(usr / "lib/sysusers.d/millrace.conf"))
    return bundled


def _describe(data: Path, control: Path, glibc: str) -> None:
    files = [file for file in sorted(data.rglob("*")) if file.is_file() and not file.is_symlink()]
    shutil.copytree(HERE / "debian", control)
    text = (control / "control").read_text()
    kib = sum(file.stat().st_size // 1024 + 1 for file in files)
    for name, value in {"VERSION": version(), "GLIBC": glibc, "KIB": str(kib)}.items():
        text = text.replace(f"@{name}@", value)
    (control / "control").write_text(text)
    with (control / "md5sums").open("w") as sums:
        for file in files:
            digest = hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest()
            print(f"{digest}  {file.relative_to(data)}", file=sums)


def _archive(tree: Path) -> Path:
    def as_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        mode = 0o777 if entry.issym() else 0o755 if entry.mode & 0o100 else 0o644
        return entry.replace(mode=mode, uid=0, gid=0, uname="root", gname="root", deep=False)

    with tarfile.open(f"{tree}.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(tree, ".", filter=as_root)
    output_of("zstd", "--quiet", "--rm", "-9", f"-T{os.cpu_count()}", f"{tree}.tar")
    return Path(f"{tree}.tar.zst")


def make(work: Path, output: Path) -> Path:
    bundled = _lay_out(work / "data/usr", work)
    _describe(work / "data", work / "control", bundled.glibc)
    (work / "debian-binary").write_text("2.0\n")
    members = [work / "debian-binary", _archive(work / "control"), _archive(work / "data")]
    name = f"millrace_{version()}_amd64.deb"
    output_of(tool("ar"), "rcD", work / name, *members)
    return Path(shutil.move(work / name, output / name))
