"""The packages, made by `./run package` once for each run of pytest."""

import shutil
from pathlib import Path

import machine
import pytest

ROOT = Path(__file__).resolve().parents[2]


def package(kind, tmp_path_factory):
    output = tmp_path_factory.mktemp(kind)
    machine.run(ROOT / "run", "package", "--only", kind, "--output", output)
    (file,) = output.iterdir()
    yield file
    shutil.rmtree(output)


@pytest.fixture(scope="session")
def deb(tmp_path_factory):
    yield from package("deb", tmp_path_factory)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    yield from package("wheel", tmp_path_factory)
