"""Runs clang-tidy in parallel, and remembers its verdicts in a cache that all clones share.

A verdict is filed under the hash of the command, the configuration, the file, and every header of
ours that it reaches. The command stands for the other headers and for clang-tidy itself, because it
holds a hash of the environment's package list.
"""

import hashlib
import itertools
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import compile_commands
import precompiled

CONFIGURATION = Path(".clang-tidy")
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
FINDING = re.compile(r"^(?=\S.*:\d+:\d+: (?:error|warning): )", re.MULTILINE)


def inputs(file: Path, flags: list[str]) -> dict[Path, bytes]:
    """`file` and the headers in the repository, or generated from it, that it may include."""
    folders = [
        Path(value)
        for flag, value in itertools.pairwise(flags)
        if flag in ("-iquote", "-isystem") and not os.path.isabs(value)
    ]
    folders += [Path(flag[2:]) for flag in flags if flag.startswith("-I")]
    found: dict[Path, bytes] = {}
    pending = [file]
    while pending:
        path = Path(os.path.normpath(pending.pop()))
        if path not in found and path.is_file():
            found[path] = path.read_bytes()
            for name in INCLUDE.findall(found[path]):
                pending += [folder / os.fsdecode(name) for folder in [path.parent, *folders]]
    return found


def fingerprint(command: list[str], file: Path) -> str:
    contents = inputs(file, command) | {CONFIGURATION: CONFIGURATION.read_bytes()}
    return hashlib.sha256(repr((command, sorted(contents.items()))).encode()).hexdigest()


def findings(libraries: precompiled.Headers, file: Path, flags: list[str]) -> str:
    """What clang-tidy has against `file` and its headers. Empty if nothing."""
    language = "c++-header" if file.suffix == ".h" else "c++"
    command = ["clang-tidy", "--quiet", f"--config-file={CONFIGURATION}", str(file)]
    command += ["--", "-x", language, *flags]
    cache = Path(os.environ["MILLRACE_CACHE"], "clang-tidy")
    key = fingerprint(command, file)
    if (cache / key).exists():
        return (cache / key).read_text()

    quickened = [*command, *libraries.flags_to_add(flags)]
    result = subprocess.run(quickened, capture_output=True, text=True, errors="replace")
    output = result.stdout.replace(f"{os.getcwd()}/", "")
    output = re.sub(r"^\./", "", output, flags=re.MULTILINE)
    if result.returncode != 0 and (result.returncode != 1 or not output):
        return f"{file}: clang-tidy ended with status {result.returncode}\n{result.stderr}"
    if key == fingerprint(command, file):  # Unless it was edited meanwhile.
        cache.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=cache, delete=False) as entry:
            entry.write(output)
        os.replace(entry.name, cache / key)
    return output


def check(sources: list[Path], headers: list[Path]) -> bool:
    """Prints each finding once, and returns whether there was none."""
    if not sources and not headers:
        return True
    known = compile_commands.flags_by_source(sources + headers)
    if not known:
        print("clang-tidy: Bazel gave no compile commands")
        return False
    # A source is checked as it is compiled: alone, or with the rest of its unit (bazel/cc.bzl).
    reached = {file: set(inputs(file, flags)) for file, flags in known.items()}
    jobs = {file: flags for file, flags in known.items() if not reached[file].isdisjoint(sources)}
    included = {path for file in jobs for path in reached[file]}
    unbuilt = [source for source in sources if source not in included]
    for source in unbuilt:
        print(f"{source}: no Bazel target compiles this file")

    # A header is checked with the sources that include it, or else alone, with a user's flags.
    for header in set(headers) - included:
        jobs[header] = known[max(known, key=lambda file: header in reached[file])]

    printed: set[str] = set()
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(cores) as pool:
        libraries = precompiled.Headers(Path(scratch), jobs.values())
        for output in pool.map(partial(findings, libraries), jobs, jobs.values()):
            for finding in FINDING.split(output):
                if (headline := finding.partition("\n")[0]) and headline not in printed:
                    printed.add(headline)
                    print(finding, end="", flush=True)
    return not printed and not unbuilt
