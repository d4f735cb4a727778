"""Asks Bazel how it compiles each file, and puts that in terms that Clang's tools understand.

The commands run in the repository's root, and not in Bazel's execution root, which every build lays
out anew. So Bazel is needed only for a moment, and other builds may run beside the tools.
"""

import json
import os
import subprocess
from pathlib import Path

TARGET = "x86_64-conda-linux-gnu"


def bazel(command: str, *arguments: str) -> str:
    """Goes on past a broken package, which then costs only its own files their commands."""
    options = ["--keep_going", "--noshow_progress", "--ui_event_filters=-info"]
    return subprocess.run(
        ["bazel", command, *options, *arguments], stdout=subprocess.PIPE, text=True
    ).stdout


def clang_flags(gcc_command: list[str], output_base: str) -> list[str]:
    prefix = os.environ["CONDA_PREFIX"]
    flags = [
        f"--target={TARGET}",
        f"--gcc-toolchain={prefix}",
        f"--sysroot={prefix}/{TARGET}/sysroot",
    ]
    words = iter(gcc_command[1:])
    for word in words:
        if word in ("-c", "-o", "-MF"):
            next(words)
        elif flags[-1] == "-iquote" and word.startswith("bazel-out/"):
            # clang-tidy does not search system headers, and protobuf's generated ones are long.
            flags[-1:] = ["-isystem", word]
        elif word.startswith("external/conda/"):
            flags.append(os.path.realpath(f"{output_base}/{word}"))
        elif word.startswith("-DCONDA_ENV_STAMP="):  # It may be negative.
            flags.append(word.replace("=", "=(") + ")")
        elif word != "-MD" and not word.startswith("-frandom-seed"):
            flags.append(word)
    return flags


def flags_by_source(files: list[Path], *options: str) -> dict[Path, list[str]]:
    """Covers the top-level folders of `files`. Also generates the units, and the headers."""
    folders = sorted({"proto", *(file.parts[0] for file in files)})
    targets = " + ".join(f"//{folder}/..." for folder in folders)
    query = f'mnemonic("CppCompile|Genrule|FileWrite", {targets})'
    output = bazel("aquery", "--output=jsonproto", "--include_artifacts=false", *options, query)
    graph = json.loads(output or "{}")
    labels = {target["id"]: target["label"] for target in graph.get("targets", [])}
    output_base = subprocess.check_output(["bazel", "info", "output_base"], text=True).strip()
    flags, generators = {}, []
    for action in graph.get("actions", []):
        label = labels[action["targetId"]]
        if action["mnemonic"] == "CppCompile":
            command = action["arguments"]
            flags[Path(command[command.index("-c") + 1])] = clang_flags(command, output_base)
        elif action["mnemonic"] == "Genrule" or ".unit" in label:
            generators.append(label)
    bazel("build", *options, *generators)
    return flags


def write(sources: list[Path], destination: Path) -> None:
    compiler = f"{os.environ['CONDA_PREFIX']}/bin/clang++-22"
    entries = [
        {
            "directory": os.getcwd(),
            "file": str(file),
            "arguments": [compiler, *flags, "-c", str(file)],
        }
        for file, flags in flags_by_source(sources, "--config=separate").items()
    ]
    destination.write_text(json.dumps(entries, indent=1) + "\n")
