"""Wrong directories, addresses, formats and requests get a clear error, and nothing is lost."""

import base64
import contextlib
import re
import socket
import ssl
import struct
import tomllib

import machine
import pytest
from cluster import DAEMONS
from contents import noise
from sync_trees import files_in

KEPT = ("bench", "--dir", "millrace:///kept", "--keep", "--size", "4M", "--only")


@pytest.fixture
def cluster(make_cluster):
    """Holds data, which must still be there after the test."""
    cluster = make_cluster()
    cluster.run(*KEPT, "seq_write")
    yield cluster
    cluster.run("status", "--check")
    cluster.run(*KEPT, "seq_read")


def refusal(role, cluster, directory, *flags, listen="127.0.0.1:0"):
    """The one line with which a daemon declines to start."""
    flags += ("--cluster", cluster.path)
    command = (f"millrace-{role}", "--dir", directory, "--listen", listen, *flags)
    return machine.run(*command, expect=1, timeout=60).stderr.splitlines()[-1]


@pytest.mark.parametrize("role", ["metad", "stored"])
def test_directories_and_addresses(cluster, scratch, role):
    assert "in use by another daemon" in refusal(role, cluster, cluster.path / f"{role}-0")

    new = scratch / "new"
    assert "--format" in refusal(role, cluster, new)
    taken = f"127.0.0.1:{cluster.port(f'{role}-0')}"
    message = refusal(role, cluster, new, "--format", listen=taken)
    assert taken in message
    assert "in use" in message
    assert files_in(new) == {}

    new.mkdir(exist_ok=True)
    (new / "thesis").write_text("precious")
    assert "not empty" in refusal(role, cluster, new, "--format")
    assert files_in(new) == {"thesis": b"precious"}


def test_a_directory_of_another_cluster_or_role(cluster, make_cluster):
    other = make_cluster("--targets", 1)
    other.down()
    before = files_in(other.path)
    assert "another cluster" in refusal("stored", cluster, other.path / "stored-0", "--format")
    assert "another cluster" in refusal("metad", cluster, other.path / "metad-0")
    assert "metad" in refusal("stored", other, other.path / "metad-0", "--format")
    assert files_in(other.path) == before


def test_metad_keeps_to_the_key_that_it_was_formatted_with(cluster, make_cluster, scratch):
    def start(cluster, *flags):
        command = ("millrace-metad", "--dir", cluster.path / "metad-0", "--listen", "127.0.0.1:0")
        return machine.run(*command, *flags, expect=1, timeout=60).stderr

    insecure = make_cluster("--insecure", "--targets", 1)
    config = (cluster.path / "cluster.toml").read_text()
    keyed = scratch / "keyed.toml"
    keyed.write_text(config.replace(cluster.status()["cluster"], insecure.status()["cluster"]))
    insecure.down()
    assert "cannot be given a key" in start(insecure, "--cluster", keyed)
    assert "needs the cluster's key" in start(insecure)
    cluster.down()
    assert "needs that same one" in start(cluster, "--insecure")
    assert "cannot do without" in cluster.up("--insecure", expect=1).stderr
    cluster.up()


def test_a_client_of_another_cluster(cluster, scratch):
    config = (cluster.path / "cluster.toml").read_text()
    (scratch / "other.toml").write_text(config.replace(cluster.status()["cluster"], "0" * 32))
    command = ("millrace", "--cluster", scratch / "other.toml")
    assert "cluster" in machine.run(*command, "layout", "get", "millrace:///", expect=1).stderr
    assert "unavailable" in machine.run(*command, "status", "--check", expect=1).stdout


@pytest.mark.parametrize("name", ["metad-0/identity.toml", "stored-1/identity.toml", "up.toml"])
def test_a_newer_format(cluster, name):
    cluster.down()
    file = cluster.path / name
    original = file.read_text()
    file.write_text(re.sub(r"(?m)^format = \d+", "format = 999", original))
    before = files_in(file.parent)
    message = cluster.up(expect=1).stderr
    assert "999" in message
    assert "upgrade" in message
    assert files_in(file.parent) == before
    file.write_text(original)
    cluster.up()


def grpc_call(method, body, token):
    """The bytes of an HTTP/2 connection that makes one call."""

    def frame(kind, flags, stream, payload):
        return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload

    headers = {
        ":method": "POST",
        ":scheme": "https",
        ":path": f"/millrace.proto.Metad/{method}",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
        "authorization": f"Bearer {token}",
    }
    block = "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in headers.items()).encode()
    message = struct.pack(">BI", 0, len(body)) + body
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b"")
    return preface + frame(1, 4, 1, block) + frame(0, 1, 1, message)


def test_malformed_requests(cluster):
    def connect(name):
        return socket.create_connection(("127.0.0.1", cluster.port(name)), timeout=60)

    config = tomllib.loads((cluster.path / "cluster.toml").read_text())
    tls = ssl.create_default_context(cadata=base64.b64decode(config["certificate"]))
    tls.set_alpn_protocols(["h2"])
    token = tomllib.loads(cluster.run("token", "create").stdout)["token"]

    junk = [b"", b"\0" * 64, b"\xff" * 4096, b"GET / HTTP/1.1\r\n\r\n"]
    junk += [noise(size, size) for size in (1, 31, 32, 300, 100_000)]
    junk += [preamble + payload for preamble in (b"MILL", b"MILS") for payload in junk]
    for name in DAEMONS:
        for payload in junk:
            with connect(name) as connection, contextlib.suppress(ConnectionError):
                connection.sendall(payload)

    for method in ("Session", "SendHeartbeat", "FindOrphans", "Status", "Absent"):
        for body in (b"", b"\x0a\xff\xff\xff\xff\x0f", b"\x0a\x00\x12\x00", noise(1, 200)):
            with tls.wrap_socket(connect("metad-0"), server_hostname="millrace") as connection:
                connection.sendall(grpc_call(method, body, token))
                answer = b""
                while b"grpc-status" not in answer:
                    answer += (more := connection.recv(4096))
                    assert more, f"{method} gave no status for {body!r}"

    # Callers that connect and then say nothing hold nobody up.
    with contextlib.ExitStack() as silent:
        for name in DAEMONS:
            silent.enter_context(connect(name))
        cluster.run("bench", "--size", "4M")
