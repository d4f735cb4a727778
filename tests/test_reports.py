"""`status`, `layout`, `locate` and `bench`."""

import json
import os
import re
import signal

import machine
from cluster import TARGETS, millrace
from contents import KIB, MIB, assert_holds, noise


def test_status_json(cluster):
    status = cluster.status()
    assert (status["health"], status["problems"], status["provider"]) == ("ok", [], "tcp")
    assert status["blobs"] == {"total": 0, "degraded": 0, "lost": 0}
    (metad,) = status["metads"]
    assert (metad["name"], metad["role"]) == ("metad-0", "leader")
    assert re.fullmatch(r"http://127.0.0.1:\d+/metrics", metad["metrics"])
    assert sorted(target["name"] for target in status["targets"]) == list(TARGETS)
    for target in status["targets"]:
        assert target["path"] == str(cluster.path / target["name"])
        assert target["address"] == f"127.0.0.1:{cluster.port(target['name'])}"
        assert (target["state"], target["provider"], target["used_bytes"]) == ("up", "tcp", 0)
        assert target["id"] > 0
        assert target["host"]
        assert target["capacity_bytes"] > 0
    assert all(word in cluster.run("status").stdout for word in ("ok", "tcp", *TARGETS))


def test_ways_to_name_the_cluster(cluster, monkeypatch):
    millrace("status", "--check", "--cluster", cluster.path / "cluster.toml")
    millrace("layout", "--cluster", cluster.path, "get", "millrace:///")
    monkeypatch.setenv("MILLRACE_CLUSTER", str(cluster.path))
    millrace("status", "--check")
    millrace("status", "--cluster", cluster.path / "nowhere", expect=1)
    (cluster.path / "bad.toml").write_text("cluster = 'c'\nmetads = 7\n")
    assert "line 2" in millrace("status", "--cluster", cluster.path / "bad.toml", expect=1).stderr


def test_status_follows_failures(cluster):
    cluster.kill("stored-1")
    machine.eventually(lambda: cluster.target("stored-1")["state"] == "down")
    status = cluster.json("status", "--check", expect=1)
    assert status["health"] == "degraded"
    assert any("stored-1" in problem for problem in status["problems"])

    for fail in (cluster.freeze, cluster.kill):
        fail("metad-0")
        status = cluster.status()
        assert status["health"] == "unavailable"
        assert str(cluster.port("metad-0")) in status["problems"][0]
    assert "unavailable" in cluster.run("status", "--check", expect=1).stdout
    cluster.up()
    cluster.run("status", "--check")


def test_layouts_are_inherited_and_obeyed(cluster):
    mount = cluster.mount()
    (mount / "narrow").mkdir()
    # A path under a mount needs no configuration.
    millrace("layout", "set", mount / "narrow", "--copies", 1, "--stripe-width", 1)
    cluster.run("layout", "set", "millrace:///narrow", "--chunk-size", "64k")
    (mount / "narrow/deeper").mkdir()
    data = noise(1, 5 * MIB)
    (mount / "narrow/deeper/file").write_bytes(data)

    layout = json.loads(
        millrace("layout", "get", "file", "--json", cwd=mount / "narrow/deeper").stdout
    )
    assert (layout["copies"], layout["stripe_width"], layout["chunk_size"]) == (1, 1, 64 * KIB)
    assert layout["survives"] == {"targets": 0, "hosts": 0}
    (share,) = cluster.json("locate", "millrace:///narrow/deeper/file")["targets"]
    assert share["bytes"] == len(data)
    assert_holds(cluster.mount() / "narrow/deeper/file", data)

    assert cluster.json("layout", "get", "millrace:///")["survives"] == {"targets": 1, "hosts": 0}
    assert "any 1 target" in millrace("layout", "get", mount).stdout
    assert "absent" in millrace("layout", "get", mount / "absent", expect=1).stderr


def test_locate(cluster):
    mount = cluster.mount()
    odd = mount / "caf\udce9\n"
    odd.write_bytes(noise(1, 6 * MIB))
    report = json.loads(millrace("locate", odd, "--json").stdout)
    assert report["path"].endswith("caf\ufffd\n")
    assert sorted(share["name"] for share in report["targets"]) == list(TARGETS)
    assert report["hosts"] == [{"host": cluster.target("stored-0")["host"], "bytes": 12 * MIB}]
    assert all(name in millrace("locate", odd).stdout for name in TARGETS)

    (mount / "tiny").write_text("tiny")
    report = cluster.json("locate", "millrace:///tiny")
    assert (report["targets"], report["inline_bytes"]) == ([], 4)
    assert "absent" in cluster.run("locate", "millrace:///absent", expect=1).stderr


def test_bench_reports_and_cleans_up(cluster):
    results = cluster.json("bench", "--size", 20_000_001, "--threads", 3)["results"]
    assert [(result["workload"], result["unit"]) for result in results] == [
        ("seq_write", "MB/s"),
        ("seq_read", "MB/s"),
        ("small_write", "files/s"),
        ("small_read", "files/s"),
        ("cosmoflow", "accelerators"),
    ]
    assert round(results[0]["rate"] * results[0]["seconds"] * 1e6) == 20_000_001
    (only,) = cluster.json("bench", "--size", "1M", "--only", "small_read")["results"]
    assert only["workload"] == "small_read"
    assert "MB/s" in cluster.run("bench", "--size", "1M", "--dir", "millrace:///new").stdout
    assert os.listdir(cluster.mount()) == []


def test_bench_emulates_training(cluster):
    output = cluster.run("bench", "--size", "48M", "--only", "resnet50").stdout
    assert "emulation" in output and "not an official result" in output
    assert re.search(r"ResNet-50 +\d+\+? H100s.* \d+% busy \(90% is needed\)", output)
    assert "--size" in cluster.run("bench", "--size", "48M", "--only", "unet3d", expect=2).stderr
    assert os.listdir(cluster.mount()) == []


def test_bench_notices_missing_and_wrong_bytes(cluster):
    mount = cluster.mount()
    bench = ("bench", "--dir", mount, "--keep", "--size", "4M", "--only")
    assert "first run" in millrace(*bench, "seq_read", expect=1).stderr
    millrace(*bench, "seq_write,small_write")
    millrace(*bench, "seq_read,small_read")
    for name, workload in (("large-1", "seq_read"), ("small-7", "small_read")):
        with (mount / "millrace-bench" / name).open("r+b") as file:
            file.seek(100_000)
            file.write(b"other")
        assert f'{name}" came back with other bytes' in millrace(*bench, workload, expect=1).stderr


def test_bench_cleans_up_when_interrupted(cluster):
    bench = machine.start("millrace", "--cluster", cluster.path, "bench", "--size", "1T")
    machine.eventually(lambda: cluster.status()["inodes"] > 2)
    bench.send_signal(signal.SIGINT)
    assert "interrupted" in bench.communicate()[0]
    assert bench.returncode == -signal.SIGINT
    assert os.listdir(cluster.mount()) == []
