"""The build backend (PEP 517) behind `pip install` of a checkout or a git URL. It runs ./run."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # pip's settings for its own Python would mislead the one that ./run installs.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    was_built = (ROOT / "bazel-bin").exists()
    with tempfile.TemporaryDirectory() as output:
        try:
            command = [str(ROOT / "run"), "package", "--only", "wheel", "--output", output]
            subprocess.run(command, env=environment, check=True)
        finally:
            # pip deletes its clone, which would leave Bazel's server and outputs behind.
            if not was_built and (ROOT / "bazel-bin").exists():
                command = [str(ROOT / "run"), "bazel", "clean", "--expunge"]
                subprocess.run(command, env=environment, cwd=ROOT)
        (wheel,) = Path(output).iterdir()
        shutil.copy(wheel, wheel_directory)
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    metadata = ROOT / "python/millrace.dist-info/METADATA"
    (version,) = re.findall(r"(?m)^Version: (.*)", metadata.read_text())
    name = f"millrace-{version}"
    files = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    with tarfile.open(Path(sdist_directory, f"{name}.tar.gz"), "w:gz") as archive:
        archive.add(metadata, f"{name}/PKG-INFO")
        for file in files.split("\0")[:-1]:
            archive.add(ROOT / file, f"{name}/{file}")
    return f"{name}.tar.gz"
