"""The wheel, in a clean Debian that has no RDMA library, and beside other packages."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import machine
import pytest
from clean_root import ROUND_TRIP, CleanRoot

pytestmark = [pytest.mark.full, pytest.mark.limit(1200)]

ROOT = Path(__file__).resolve().parents[2]

USE = """
import importlib.metadata, multiprocessing, os
import fsspec, millrace

def read():
    assert bytes(millrace.read_many(["millrace:///file"])[0]) == contents

contents = os.urandom(3_000_001)
with millrace.open("millrace:///file", "wb") as file:
    file.write(contents)
read()
assert fsspec.filesystem("millrace").cat("/file") == contents
assert millrace.__version__ == importlib.metadata.version("millrace")
try:
    millrace.open("millrace:///missing")
except FileNotFoundError:
    pass
else:
    raise AssertionError("it opened")

child = multiprocessing.get_context("fork").Process(target=read)  # It needs the relay.
child.start()
child.join()
assert child.exitcode == 0
"""

# Each of these calls into libraries of which the wheel has its own versions.
NEIGHBOURS = {
    "pyarrow": """
import pyarrow, pyarrow.orc
table, sink = pyarrow.table({"a": [1, 2]}), pyarrow.BufferOutputStream()
pyarrow.orc.write_table(table, sink)
assert pyarrow.orc.read_table(pyarrow.BufferReader(sink.getvalue())) == table
""",
    "torch": """
import torch
assert torch.ones(3).sum() == 3
""",
}


def environment_with(*specs):
    pixi = shutil.which("pixi") or Path(os.environ["MILLRACE_CACHE"], "pixi/bin/pixi")
    command = [pixi, "exec", "--channel", "conda-forge", *(f"--spec={spec}" for spec in specs)]
    return Path(machine.run(*command, "--", "printenv", "CONDA_PREFIX").stdout.strip())


def install_and_use(scratch, version, requirement):
    python, venv = environment_with(f"python={version}", "fsspec"), scratch / "venv"
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    machine.run(python / "bin/python", "-m", "venv", "--system-site-packages", venv, env=outside)
    install = [venv / "bin/pip", "install", "--no-index", "--no-cache-dir"]
    machine.run(*install, requirement, env=outside)

    root = CleanRoot(scratch / "root")
    assert not list(root.path.glob("usr/lib/*/libibverbs*"))
    (root.path / "srv/use.py").write_text(USE)
    root.run(f". {venv}/bin/activate {ROUND_TRIP} python use.py", python, venv)


@pytest.mark.parametrize("version", ["3.12", "3.15"])
def test_works_in_a_clean_environment(scratch, wheel, version):
    install_and_use(scratch, version, wheel)


@pytest.mark.limit(3600)
def test_installs_from_a_git_url(scratch):
    """This installs what has been committed."""
    install_and_use(scratch, "3.12", f"git+{ROOT.as_uri()}")


@pytest.fixture
def site(scratch, wheel):
    zipfile.ZipFile(wheel).extractall(scratch / "site")
    (scratch / "site/millrace/millrace-relay").chmod(0o755)
    return scratch / "site"


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_lives_beside(name, site, cluster):
    python = sys.executable
    if name == "pyarrow":
        other_protobuf = environment_with("python=3.12", "fsspec", "pyarrow=20", "libprotobuf<6")
        python = other_protobuf / "bin/python"
    environment = os.environ | {"PYTHONPATH": str(site), "MILLRACE_CLUSTER": str(cluster.path)}
    for scope in ("RTLD_LOCAL", "RTLD_GLOBAL"):
        start = f"import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.{scope})\n"
        for script in (NEIGHBOURS[name] + USE, USE + NEIGHBOURS[name]):
            machine.run(python, "-c", start + script * 2, env=environment, cwd=site)


def test_shares_no_name_with_other_libraries(site):
    libraries = list((site / "millrace.libs").iterdir())
    assert {library.name.split("-")[0] for library in libraries} == {"libmillrace"}
    command = ["x86_64-conda-linux-gnu-nm", "--dynamic", "--defined-only", "--format=posix"]
    lines = machine.run(*command, site / "millrace/_native.abi3.so", *libraries).stdout
    symbols = [line.split()[:2] for line in lines.splitlines() if " " in line]
    names = {name.split("@")[0] for name, kind in symbols if kind != "A"}
    assert {name for name in names if not name.endswith(".millrace")} == {"PyInit__native"}
