"""Offloading, recalling and policies, while all goes well."""

import os
import random
import shutil
import sys
import time

import machine
import pytest
import s3_servers
from cold_storage import DATA, SIZES, Proxy, add_tier, is_offloaded, offload, tier_of
from contents import (
    KIB,
    MIB,
    assert_all_hold,
    assert_holds,
    assert_same,
    check_large,
    noise,
    prose,
    write_files,
    write_large,
)

EPOCHS = """
import millrace, sys
dataset = millrace.Dataset(sys.argv[1])
while True:
    for batch in millrace.Loader(dataset, batch_size=8, shuffle=True):
        for at, index in enumerate(batch.indices):
            assert bytes(batch[at]) == open(sys.argv[2] + "/" + dataset.path(index), "rb").read()
    print("epoch", flush=True)
"""


@pytest.mark.parametrize("layout", [("--copies", 2), ("--erasure", "2+1")], ids=str)
def test_there_and_back(make_tiered, s3, layout):
    cluster = make_tiered(*layout)
    mount = cluster.mount()
    files = write_files(mount / "data", SIZES)
    stored = sum(SIZES[1:])
    before = cluster.json("locate", f"{DATA}/file-5")["targets"]
    offload(cluster, mount / "data")

    assert len(s3.objects()) == 1
    tier = tier_of(cluster)
    assert (tier["name"], tier["bytes"], tier["objects"]) == ("cold", stored, 1)
    assert stored < tier["object_bytes"] < stored * 1.002
    assert "s3://bucket/cold" in cluster.run("status").stdout
    where = cluster.json("locate", f"{DATA}/file-5")
    assert (where["targets"], where["tiers"]) == ([], [{"name": "cold", "bytes": SIZES[5]}])
    assert "in tier cold" in cluster.run("locate", mount / "data/file-5").stdout
    assert cluster.json("fsck", "--data")["blobs"]["offloaded"] == tier["blobs"]
    assert_all_hold(mount / "data", files)
    cluster.down()
    cluster.up()
    cluster.stop("stored-0", "stored-1")
    assert_all_hold(cluster.mount() / "data", files)
    cluster.up()

    # This mount learns where the blobs are in S3, and nobody tells it of the recall.
    stale = cluster.mount()
    for name in files:
        (stale / "data" / name).stat()
    cluster.run("tier", "recall", DATA)
    machine.eventually(lambda: not s3.objects() and tier_of(cluster)["dead_objects"] == 0)
    s3.go_down()
    assert_all_hold(stale / "data", files)
    after = cluster.json("locate", f"{DATA}/file-5")["targets"]
    assert sum(t["bytes"] for t in after) == sum(t["bytes"] for t in before)
    cluster.run("fsck", "--data")
    cluster.run("tier", "remove", "cold")
    assert cluster.json("tier", "list") == {"tiers": []}


def test_a_small_read_fetches_little(cluster, s3):
    files = write_files(cluster.mount() / "data", [8 * MIB])
    offload(cluster)
    fetched = []

    def count(_, forward):
        answer = forward()
        fetched.append(len(answer[2]))
        return answer

    s3.meddle = count
    with (cluster.mount() / "data/file-0").open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for offset in (5 * MIB - 50, 123_457, 8 * MIB - 100):
            assert_same(os.pread(file.fileno(), 100, offset), files["file-0"][offset:][:100])
    assert 0 < sum(fetched) < MIB


def test_snapshots_clones_and_writes_and_the_last_user_of_an_object(cluster, s3):
    mount = cluster.mount()
    data = mount / "data"
    files = write_files(data, SIZES)
    cluster.run("snapshot", "create", data, "before")
    (data / "file-4").unlink()
    cluster.run("tier", "offload", data, "cold")
    cluster.run("snapshot", "create", data, "after")
    cluster.run("clone", data / ".snapshots/after", mount / "clone")
    assert is_offloaded(cluster, data / ".snapshots/before/file-4")
    assert is_offloaded(cluster, mount / "clone/file-5")

    changed = bytearray(files["file-5"])
    changed[MIB : MIB + 10_000] = noise(1, 10_000)
    with (data / "file-5").open("r+b") as file:
        file.seek(MIB)
        file.write(changed[MIB : MIB + 10_000])
    other = cluster.mount()
    assert_holds(other / "data/file-5", changed)
    assert_all_hold(other / "data/.snapshots/before", files)
    del files["file-4"]
    assert_all_hold(other / "data/.snapshots/after", files)

    cluster.run("snapshot", "delete", data, "before")
    cluster.run("snapshot", "delete", data, "after")
    shutil.rmtree(data)
    machine.eventually(lambda: tier_of(cluster)["bytes"] == sum(SIZES[1:]) - SIZES[4])
    assert_all_hold(other / "clone", files)
    cluster.run("fsck", "--data")
    assert "holds data" in cluster.run("tier", "remove", "cold", expect=1).stderr
    shutil.rmtree(mount / "clone")
    machine.eventually(lambda: not s3.objects())
    assert tier_of(cluster)["object_bytes"] == 0


def test_a_reader_with_an_old_record_stops_using_s3_after_a_recall(cluster, s3):
    files = write_files(cluster.mount() / "data", [MIB, MIB])
    offload(cluster)
    cluster.run("snapshot", "create", DATA, "v1")
    cluster.run("tier", "recall", f"{DATA}/file-0")
    with (cluster.mount() / "data/.snapshots/v1/file-0").open("rb", buffering=0) as file:

        def reads_without_s3():
            s3.requests.clear()
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert_same(os.pread(file.fileno(), MIB, 0), files["file-0"])
            return not s3.requests

        assert not reads_without_s3()
        machine.eventually(reads_without_s3)
    assert len(s3.objects()) == 1


def test_compressed_data_and_packs_stay_as_they_are(cluster, s3, scratch):
    cluster.run("layout", "set", "millrace:///", "--compress", "zstd")
    files = {f"file-{i}": prose(i, size) for i, size in enumerate((*SIZES, *[20 * KIB] * 50))}
    (scratch / "source").mkdir()
    for name, contents in files.items():
        (scratch / "source" / name).write_bytes(contents)
    cluster.run("sync", scratch / "source", DATA)
    offload(cluster)
    stored = tier_of(cluster)["bytes"]
    assert stored < sum(map(len, files.values())) / 2
    cluster.run("snapshot", "create", DATA, "v1")
    assert_all_hold(cluster.mount() / "data/.snapshots/v1", files)

    cluster.run("layout", "set", DATA, "--compress", "none", "--erasure", "2+1", "--apply")
    assert is_offloaded(cluster, f"{DATA}/file-5")
    offloaded = cluster.json("locate", f"{DATA}/file-5")["tiers"][0]["bytes"]
    cluster.run("tier", "recall", DATA)
    s3.go_down()
    assert_all_hold(cluster.mount() / "data", files)
    located = sum(t["bytes"] for t in cluster.json("locate", f"{DATA}/file-5")["targets"])
    assert located == pytest.approx(1.5 * offloaded, abs=16)
    cluster.run("fsck", "--data")


def test_data_goes_from_one_tier_to_another(cluster, s3):
    files = write_files(cluster.mount() / "data", SIZES)
    offload(cluster)
    add_tier(cluster, s3, "colder")
    cluster.run("tier", "offload", DATA, "colder")
    machine.eventually(lambda: not s3.objects())
    assert_all_hold(cluster.mount() / "data", files)
    assert cluster.used_bytes() == 0


@pytest.mark.full
@pytest.mark.limit(600)
def test_a_large_file_and_thousands_of_small_ones(cluster, s3):
    mount = cluster.mount()
    rng = random.Random(1)
    files = write_files(mount / "data", [rng.randrange(5 * KIB, 20 * KIB) for _ in range(4200)])
    write_large(mount / "data/large", 300 * MIB)
    offload(cluster)
    assert len(s3.objects()) < 16
    other = cluster.mount()
    check_large(other / "data/large", 300 * MIB)
    assert_all_hold(other / "data", dict(rng.sample(sorted(files.items()), 200)))
    cluster.run("tier", "recall", DATA)
    machine.eventually(lambda: not s3.objects())
    check_large(cluster.mount() / "data/large", 300 * MIB)
    cluster.run("fsck", "--data")


def test_a_policy_counts_the_loaders_reads_and_recalls_what_is_read(cluster, scratch):
    mount = cluster.mount()
    (mount / "data").mkdir()
    cold = write_files(mount / "data/cold", [100 * KIB] * 2)
    cluster.run("snapshot", "create", mount / "data/cold", "v1")
    (mount / "data/cold/file-1").unlink()
    write_files(scratch / "hot", [100 * KIB] * 20, seed=1)
    cluster.run("sync", scratch / "hot", f"{DATA}/hot")
    cluster.run("snapshot", "create", f"{DATA}/hot", "v1")
    environment = os.environ | {"MILLRACE_CLUSTER": str(cluster.path)}
    hot = f"{DATA}/hot/.snapshots/v1"
    loader = machine.start(sys.executable, "-c", EPOCHS, hot, scratch / "hot", env=environment)
    assert loader.stdout.readline() == "epoch\n"

    def keep_reading_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            assert os.read(loader.stdout.fileno(), MIB).endswith((b"epoch", b"\n"))

    cluster.run("tier", "policy", DATA, "cold", "--idle", "3s")
    assert tier_of(cluster)["policies"] == [{"path": "/data", "idle_seconds": 3}]
    keep_reading_until(lambda: tier_of(cluster)["blobs"] >= 2)
    assert is_offloaded(cluster, f"{DATA}/cold/.snapshots/v1/file-1")
    assert not is_offloaded(cluster, f"{hot}/file-0")

    # The loader comes back to data that has gone meanwhile, and that brings it back.
    cluster.run("tier", "offload", hot, "cold")
    keep_reading_until(lambda: not is_offloaded(cluster, f"{hot}/file-0"))
    assert_holds(cluster.mount() / "data/cold/file-0", cold["file-0"])
    machine.eventually(lambda: not is_offloaded(cluster, f"{DATA}/cold/file-0"))
    cluster.run("tier", "policy", DATA, "--off")
    assert tier_of(cluster)["policies"] == []


def test_credentials_stay_with_the_daemons(cluster, s3, scratch):
    files = write_files(cluster.mount() / "data", SIZES)
    offload(cluster)
    token = scratch / "client.toml"
    token.write_text(cluster.run("token", "create", "--mount").stdout)
    client = ("millrace", "--cluster", token)
    machine.run(*client, "sync", DATA, scratch / "copy")
    assert_all_hold(scratch / "copy", files)
    assert "administrator" in machine.run(*client, "tier", "recall", DATA, expect=1).stderr

    echo = f"<Error><Code>AccessDenied</Code><Message>{s3_servers.PASSWORD}</Message></Error>"
    s3.meddle = lambda *_: (403, {}, echo.encode())
    shown = [machine.run(*client, "sync", DATA, scratch / "second", expect=1).stderr]
    assert "AccessDenied" in shown[0]
    shown.append(cluster.run("fsck", expect=1).stdout)
    machine.eventually(lambda: tier_of(cluster)["trouble"])
    shown.append(cluster.run("status", "--json").stdout)
    shown += [log.read_text() for log in cluster.path.glob("*.log")]
    assert not [text for text in shown if s3_servers.PASSWORD in text]

    # Adding it again hands the targets the credentials anew.
    s3.behave()
    add_tier(cluster, s3)
    cluster.run("tier", "recall", DATA)


def test_a_tier_follows_its_objects_to_another_endpoint_and_nowhere_else(cluster, s3, scratch):
    files = write_files(cluster.mount() / "data", SIZES)
    offload(cluster)
    with Proxy(scratch / "other") as other:
        assert "has 0 of the tier's 1 objects" in add_tier(cluster, other, expect=1).stderr
        other.port = s3.port
        add_tier(cluster, other)
        s3.go_down()
        assert_all_hold(cluster.mount() / "data", files)


def test_refusals(cluster, s3):
    def refusal(*words, expect=1):
        return cluster.run("tier", *words, expect=expect).stderr

    assert "credentials" in add_tier(cluster, s3, "other", secret="wrong", expect=1).stderr
    assert "letters" in add_tier(cluster, s3, "a.b", expect=1).stderr
    assert "AWS_ACCESS_KEY_ID" in refusal("add", "x", "s3://bucket/x", "--endpoint", s3.url)
    own = ("add", "x", "s3://bucket/x", "--endpoint", s3.url, "--own-credentials")
    assert "403" in refusal(*own)
    assert "no tier" in refusal("offload", "millrace:///", "warm")
    assert "No such file" in refusal("offload", "millrace:///nothing", "cold")
    assert "no policy" in refusal("policy", "millrace:///", "--off")
    cluster.run("snapshot", "create", "millrace:///", "v1")
    assert "snapshot" in refusal("policy", "millrace:///.snapshots/v1", "cold", "--idle", "1d")
    s3.go_down()
    assert "cannot reach S3" in add_tier(cluster, s3, "other", expect=1).stderr
    assert [tier["name"] for tier in cluster.json("tier", "list")["tiers"]] == ["cold"]
    assert s3.objects() == []
