"""Collects the licences of the libraries that a package bundles or has compiled in."""

import json
import shutil
from pathlib import Path

from build_tree import ENVIRONMENT, ROOT

COMPILED_IN = {"cli11", "cpp-httplib", "nanobind", "nlohmann_json", "tomlplusplus"}
PREFACE = """\
Millrace comes with these packages of conda-forge, whose recipes name their sources. In the shared
libraries, file names, symbol names and built-in paths have been changed. That is done by
deploy/package/bundle.py in Millrace's source, which can do the same to another build of them.

"""


def collect(libraries: list[Path], directory: Path) -> None:
    """Writes LICENSE, and third-party/ with an index and a folder for each package."""
    others = directory / "third-party"
    others.mkdir(parents=True)
    shutil.copyfile(ROOT / "LICENSE", directory / "LICENSE")
    files = {str(file.resolve().relative_to(ENVIRONMENT.resolve())) for file in libraries}
    index = PREFACE
    for record in sorted((ENVIRONMENT / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        name = package["name"]
        if name not in COMPILED_IN and files.isdisjoint(package["files"]):
            continue
        index += f"{name} {package['version']} ({package['build']}): {package['license']}\n"
        unpacked = Path(package["extracted_package_dir"])
        if not unpacked.is_dir():
            raise FileNotFoundError(
                f"the licence of {name} has left pixi's cache: "
                f"remove {ENVIRONMENT.parents[2]}, and ./run installs it again"
            )
        for texts in (unpacked / "info/licenses", unpacked / "share/licenses"):
            if texts.is_dir():
                shutil.copytree(texts, others / name, dirs_exist_ok=True)
    (others / "INDEX").write_text(index)
