"""The daemons' and mounts' endpoints, and a real Prometheus that scrapes them."""

import json
import os
import re
import socket
import subprocess
import sys
import urllib.parse

import machine
from cluster import TARGETS
from contents import MIB, assert_holds, noise
from scraping import DEPLOY, endpoints, get, program, total

MANUAL = DEPLOY.parents[1] / "docs/monitoring.md"
EPOCH = """
import millrace
for batch in millrace.Loader(millrace.Dataset("millrace:///"), batch_size=1): pass
"""


def run_a_loader(cluster, job):
    variables = {"MILLRACE_JOB": job, "MILLRACE_CLUSTER": str(cluster.path)}
    machine.run(sys.executable, "-c", EPOCH, env=os.environ | variables)


def names_in(text):
    return set(re.findall(r"millrace_\w+", text))


class Prometheus:
    def __init__(self, scratch, urls):
        config = (DEPLOY / "prometheus.yml").read_text().replace("15s", "1s")
        for example, name in [("store1:8700", "metad-0"), ("gpu1:8690", "mount")]:
            config = config.replace(example, urllib.parse.urlsplit(urls[name]).netloc)
        file = scratch / "prometheus.yml"
        file.write_text(config.replace("alerts.yml", str(DEPLOY / "alerts.yml")))
        flags = [f"--config.file={file}", f"--storage.tsdb.path={scratch}/tsdb"]
        self.process = machine.start(
            program("prometheus"), *flags, "--web.listen-address=127.0.0.1:0"
        )
        for line in self.process.stdout:
            if found := re.search(r'"Listening on" address=(\S+)', line):
                self.url = f"http://{found[1]}/api/v1"
                return
        raise AssertionError("Prometheus did not start")

    def query(self, expression):
        status, text = get(f"{self.url}/query?{urllib.parse.urlencode({'query': expression})}")
        if status == 503:
            return []  # It is starting.
        assert status == 200, (expression, text)
        return json.loads(text)["data"]["result"]


def test_prometheus_finds_every_series_of_the_dashboard_and_the_alerts(cluster, scratch):
    mount = cluster.mount("--cache-dir", scratch / "cache", "--cache-size", "256M")
    (mount / "file").write_bytes(noise(1, 4 * MIB))
    run_a_loader(cluster, "resnet")
    urls = endpoints(cluster)
    prometheus = Prometheus(scratch, urls)
    machine.eventually(lambda: len(prometheus.query("millrace_ready == 1")) == 5)

    dashboard = (DEPLOY / "dashboard.json").read_text()
    for name in names_in(dashboard) | names_in((DEPLOY / "alerts.yml").read_text()):
        assert machine.eventually(lambda name=name: prometheus.query(name))
    for panel in json.loads(dashboard)["panels"]:
        for target in panel.get("targets", []):
            query = target["expr"].removesuffix(" > 0").replace("$__rate_interval", "1m")
            query = query.replace("$cluster", "millrace").replace("$job_name", ".*")
            if not names_in(query):
                assert prometheus.query(query) == []  # Another exporter's, but it parses.
                continue
            (first, *_) = machine.eventually(lambda query=query: prometheus.query(query))
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(first["metric"])

    served = {
        name
        for url in urls.values()
        for name in re.findall(r"^# TYPE millrace_(\w+)", get(url)[1], re.MULTILINE)
    }
    listed = MANUAL.read_text().partition("\n### Every metric\n")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"^\|(.*?)\|", listed, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == served


def test_promtool_accepts_them_whatever_jobs_are_called_and_they_name_no_file(cluster):
    mount = cluster.mount()
    (mount / "secret-plan").write_bytes(noise(1, MIB))
    machine.run("cat", mount / "secret-plan")
    run_a_loader(cluster, os.fsdecode(b'a"}\\\n\xff' + b"x" * 1000))
    urls = endpoints(cluster)
    machine.eventually(lambda: "xxx" in get(urls["metad-0"])[1])
    for url in urls.values():
        status, text = get(url)
        assert status == 200
        assert "secret-plan" not in text
        assert "x" * 65 not in text
        subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), check=True)


def test_the_figures_are_those_of_what_was_done(cluster):
    data = noise(1, 6 * MIB)
    (cluster.mount() / "file").write_bytes(data)
    writer = endpoints(cluster)["mount"]
    assert_holds(cluster.mount() / "file", data)
    run_a_loader(cluster, "resnet")
    urls = endpoints(cluster)
    metad, reader = urls["metad-0"], urls["mount"]

    def on_targets(name, **labels):
        return sum(total(urls[target], name, **labels) for target in TARGETS)

    assert total(writer, "mount_written_bytes_total") == len(data)
    assert total(reader, "mount_read_bytes_total") == len(data)
    assert total(reader, "mount_request_seconds_count", operation="read") > 0
    assert total(reader, "mount_cache_hits_total", cache="metadata") > 0
    assert total(metad, "metad_call_seconds_count", call="create") == 1
    assert on_targets("stored_written_bytes_total") == 2 * len(data)
    assert on_targets("stored_used_bytes") >= 2 * len(data)
    assert on_targets("stored_read_bytes_total") >= 2 * len(data)
    assert on_targets("stored_request_errors_total") == 0
    machine.eventually(lambda: total(metad, "job_read_bytes_total", job_name="resnet") == len(data))
    machine.eventually(lambda: total(metad, "job_written_bytes_total") == len(data))
    waited = total(metad, "job_loader_wait_seconds_total", job_name="resnet")
    assert 0 < waited <= total(metad, "job_loader_seconds_total", job_name="resnet")

    assert not (cluster.mount("-o", "timeout=1") / "absent").exists()
    third = endpoints(cluster)["mount"]
    assert total(third, "mount_request_errors_total") == 0
    cluster.stop(*TARGETS)
    machine.run("cat", f"{cluster.path}-mount-3/file", expect=1)
    machine.eventually(lambda: total(third, "mount_request_errors_total", operation="read") > 0)
    machine.eventually(lambda: total(metad, "cluster_lost_blobs") > 0)
    assert total(metad, "cluster_health", health="unavailable") == 1
    assert total(metad, "target_up") == 0


def test_a_process_that_cannot_work_is_alive_but_not_ready(make_cluster):
    cluster = make_cluster("--metads", 2, "--targets", 1)
    cluster.mount()
    machine.eventually(lambda: cluster.status()["health"] == "ok")
    urls = endpoints(cluster)
    leader = cluster.leader()
    (standby,) = {"metad-0", "metad-1"} - {leader}
    for url in urls.values():
        machine.eventually(lambda url=url: get(url, "/readyz") == (200, "ok\n"))
    assert [total(urls[name], "metad_leader") for name in (leader, standby)] == [1, 0]
    listed = [json.loads(get(urls[name], "/discovery")[1]) for name in (leader, standby)]
    assert [len(groups[0]["targets"]) for groups in listed] == [1, 0]
    assert "millrace_cluster_" not in get(urls[standby])[1]

    cluster.kill("etcd-0")
    for name, cause in [(leader, "etcd"), (standby, "etcd"), ("mount", "metad")]:
        machine.eventually(lambda name=name, cause=cause: cause in get(urls[name], "/readyz")[1])
        assert [get(urls[name], path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
    assert get(urls["stored-0"], "/readyz")[0] == 200  # It still serves reads.


def test_addresses_outlast_a_restart_and_a_taken_port_stops_nobody(cluster, scratch):
    urls = endpoints(cluster)
    cluster.down()
    port = urllib.parse.urlsplit(urls["stored-1"]).port
    with socket.create_server(("127.0.0.1", port)):
        cluster.up()
        machine.eventually(lambda: all(endpoints(cluster).values()))
        moved = endpoints(cluster)
    assert [name for name in urls if moved[name] != urls[name]] == ["stored-1"]
    assert get(moved["stored-1"], "/readyz")[0] == 200
    assert (
        f"cannot serve metrics on 127.0.0.1:{port}" in (cluster.path / "stored-1.log").read_text()
    )

    cluster.mount("--metrics", "none")
    assert "mount" not in endpoints(cluster)
    assert "HOST:PORT" in cluster.run("mount", scratch, "--metrics", "9100", expect=2).stderr


def test_nonsense_and_files_are_not_served(cluster):
    url = endpoints(cluster)["metad-0"]
    for path in ("/", "/up.toml", "/../cluster.toml", "/metad-0/"):
        status, text = get(url, path)
        assert (status, "key" in text) == (404, False)
    address = ("127.0.0.1", urllib.parse.urlsplit(url).port)
    for nonsense in (b"", noise(1, 4096), b"PUT /x HTTP/1.1\r\n\r\n", b"GET /" + b"a" * 20_000):
        with socket.create_connection(address) as connection:
            connection.sendall(nonsense)
    assert get(url, "/healthz") == (200, "ok\n")
