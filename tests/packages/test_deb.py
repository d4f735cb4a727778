"""The .deb, in a clean Debian."""

import os
import shutil
from pathlib import Path

import machine
import pytest
import s3_servers
from clean_root import COMPILERS, DEPENDENCIES, ROUND_TRIP, CleanRoot

pytestmark = [pytest.mark.full, pytest.mark.limit(1200)]

ROOT = Path(__file__).resolve().parents[2]

CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.16)
project(user CXX)
find_package(Millrace 0.1 REQUIRED)
add_executable(checkpoint checkpoint.cc)
target_link_libraries(checkpoint Millrace::millrace)
"""

FORKING_PROGRAM = """
#include <millrace/loader.h>
#include <millrace/client.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>

int main() {
  const auto parent = millrace::Client::Connect({.timeout = absl::Minutes(1)}).value();
  if (int status = 0; fork() != 0) return wait(&status) < 0 || status != 0;
  const auto child = millrace::Client::Connect().value();
  const auto dataset = millrace::Dataset::Files(child, "/example", {}).value();
  auto loader = millrace::Loader::Create(dataset, {.batch_size = 1}).value();
  std::cout << loader.Next().value()[0].contents.size() << " bytes\\n";
  std::cout << child.Open("/missing", O_RDONLY).status() << std::endl;
  _exit(0);
}
"""


@pytest.fixture
def make_root(scratch, deb):
    def make(*packages):
        root = CleanRoot(scratch / "root", *packages)
        root.add(deb)
        return root

    return make


@pytest.fixture
def unpacked(scratch, deb):
    machine.run("dpkg-deb", "--extract", deb, scratch / "unpacked")
    return scratch / "unpacked"


def test_runs_under_any_prefix(make_root):
    make_root().run(
        "dpkg -x *.deb '/opt/any where'; PATH='/opt/any where/usr/bin':$PATH" + ROUND_TRIP
    )


def test_has_the_csi_driver(make_root):
    script = """
        dpkg -i *.deb
        millrace init --metad 127.0.0.1 >cluster.toml
        millrace-csi node-key --cluster cluster.toml >node.toml
        export CSI_ENDPOINT=unix:///srv/csi.sock
        millrace-csi node --name gpu1 --key node.toml --mounter /srv/mounter.sock &
        until millrace-csi probe; do kill -0 $!; done
        kill $! && wait $!
        stat --format=%a node.toml
    """
    assert make_root(*DEPENDENCIES, *COMPILERS).run(script).endswith("\n600\n")


def test_installs_and_removes(make_root):
    root = make_root(*DEPENDENCIES, *COMPILERS)
    root.run("dpkg -i *.deb; dpkg -i *.deb" + ROUND_TRIP + "millrace down cluster")
    assert root.run("dpkg --verify millrace") == ""
    assert 0 < int(root.run("id -u millrace")) < 1000
    root.run("for name in /sbin/mount.{,fuse.}millrace; do [ $name -ef /usr/bin/millrace ]; done")
    for unit in (ROOT / "deploy/systemd").glob("*"):
        assert root.run(f"cat /lib/systemd/system/{unit.name}") == unit.read_text()
    root.run("""
        millrace init --metad 127.0.0.1 >cluster.toml
        millrace join cluster.toml --metad /srv/metad --drive /srv/drive
        [ ! -e /etc/systemd/system/millrace-metad.service ]
        cmp /lib/systemd/system/millrace-metad.service /etc/systemd/system/*/millrace-metad.service
        [ "$(stat -c %U /srv/drive)" = millrace ]
    """)
    root.run("dpkg --purge millrace; [ ! -e /usr/lib/millrace ]; id millrace")


@pytest.mark.parametrize("prefix", ["", "/opt/millrace"])
def test_programs_build_with_the_systems_compiler(make_root, prefix):
    root = make_root(*DEPENDENCIES, *COMPILERS)
    root.add(ROOT / "examples/checkpoint.cc")
    (root.path / "srv/CMakeLists.txt").write_text(CMAKE_LISTS)
    (root.path / "srv/forking.cc").write_text(FORKING_PROGRAM)
    search = f"export CMAKE_PREFIX_PATH={prefix}/usr PKG_CONFIG_PATH={prefix}/usr/lib/pkgconfig"
    output = root.run(f"""
        {f"dpkg -x *.deb {prefix}; {search}" if prefix else "dpkg -i *.deb"}
        cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build
        g++ -std=c++20 forking.cc -o forking $(pkg-config --cflags --libs millrace)
        export MILLRACE_CLUSTER=$PWD/cluster
        {prefix}/usr/bin/millrace up cluster --provider tcp
        build/checkpoint
        ./forking
    """)
    saved, size, failure = output.splitlines()[-3:]
    assert saved == "Saved and verified /example/checkpoint"
    assert size == f"{4 << 20} bytes"
    assert failure.startswith("NOT_FOUND") and "/missing" in failure


def test_reaches_s3(make_root, scratch, monkeypatch):
    s3_servers.isolate(monkeypatch)
    endpoint = f"--endpoint http://127.0.0.1:{s3_servers.start_minio(scratch / 'minio')}"
    make_root().run(f"""
        dpkg -x *.deb /
        millrace sync /usr/include/millrace s3://bucket/headers {endpoint}
        millrace sync s3://bucket/headers back {endpoint}
        diff -r /usr/include/millrace back
    """)


def test_uses_debians_verbs_drivers_and_fusermount(make_root, monkeypatch):
    machine.need(shutil.which("qemu-system-x86_64"), "qemu-system-x86: see tests/softroce-run")
    monkeypatch.setenv("SOFTROCE_MEMORY", "4G")
    monkeypatch.setenv("SOFTROCE_TIMEOUT", "1000")
    root = make_root(*DEPENDENCIES, *COMPILERS)
    root.run("dpkg -i *.deb; chown millrace /srv")
    over_verbs = ROUND_TRIP.replace("--provider tcp", "--provider verbs --insecure --targets 1")
    (root.path / "srv/script").write_text(over_verbs + "millrace status --json")
    in_guest = root.command("""
        chmod 666 /dev/fuse /dev/infiniband/*
        ulimit -l unlimited
        HOME=/srv setpriv --reuid millrace --regid millrace --clear-groups bash -eu script
    """)
    assert '"provider": "verbs"' in machine.run(ROOT / "tests/softroce-run", *in_guest).stdout


def test_names_no_path_of_the_build(unpacked):
    paths = ("-e", os.environ["MILLRACE_CACHE"], "-e", ROOT)
    assert machine.run("grep", "-rlF", *paths, unpacked, expect=1).stdout == ""


def test_has_the_licence_of_every_library(unpacked):
    licences = unpacked / "usr/share/doc/millrace/third-party"
    names = [
        line.split()[0] for line in (licences / "INDEX").read_text().split("\n\n")[1].splitlines()
    ]
    assert {"libabseil", "libfabric", "libstdcxx", "openssl", "rocksdb"} <= set(names)
    assert [name for name in names if not any((licences / name).glob("*"))] == []


def test_completes_commands_and_options(unpacked):
    def offers(*words):
        script = """source "$1"; COMP_WORDS=(millrace "${@:2}"); COMP_CWORD=$(($# - 1))
            _millrace; echo "${COMPREPLY[@]}" """
        file = unpacked / "usr/share/bash-completion/completions/millrace"
        return machine.run("bash", "-c", script, "bash", file, *words).stdout.split()

    assert offers("sn") == ["snapshot"]
    assert offers("snapshot", "re") == ["restore"]
    assert offers("--cluster", "up", "layout", "set", "--ch") == ["--chunk-size"]
    assert offers("--cluster", "=", "up", "sn") == ["snapshot"]
    assert offers("layout", "set", "--apply", "--ch") == ["--chunk-size"]
    assert offers("--cluster", "") == offers("up", "") == []  # So bash offers files.
