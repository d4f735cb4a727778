"""Where the checkout, the environment and the build's outputs are."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
ENVIRONMENT = Path(os.environ["CONDA_PREFIX"])
# ./run has put cli/ of Bazel's outputs on PATH.
BIN = Path(shutil.which("millrace") or "millrace").parent.parent

COMMANDS = [BIN / "cli/millrace", BIN / "metad/millrace-metad", BIN / "stored/millrace-stored"]
PROGRAMS = [*COMMANDS, BIN / "client/relay/millrace-relay"]
# For the container image, and so only in the .deb.
CSI_DRIVER = BIN / "csi/millrace-csi"


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})


def tool(name: str) -> Path:
    """One of the environment's compilers or binutils."""
    return ENVIRONMENT / f"bin/x86_64-conda-linux-gnu-{name}"


@functools.cache
def version() -> str:
    return output_of(COMMANDS[0], "--version").split()[1]
