"""The CSI driver's volumes and snapshots."""

import os
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import machine
import pytest
from driver import GIB, outcome, usage

MIB = 1 << 20


@pytest.fixture
def root(cluster):
    """The driver's directory, as the administrator sees it."""
    return cluster.mount() / "kubernetes"


def data(root, volume):
    return root.parent / volume.attributes["path"].lstrip("/")


def of_snapshot(snapshot_id):
    return {"snapshot": {"id": snapshot_id}}


def tokens(cluster):
    return [(token["path"], token["state"]) for token in cluster.json("token", "list")["tokens"]]


def test_a_volume_is_a_directory_with_a_quota_and_a_token(cluster, controller, root):
    parameters = {"erasure": "2+1", "compress": "zstd", "files": "500"}
    volume = controller.create(parameters=parameters | {"csi.storage.k8s.io/pvc/name": "claim"})
    assert (volume.id, volume.bytes) == ("pvc-1", GIB)
    quota = cluster.json("quota", "get", data(root, volume))
    assert (quota["limit_bytes"], quota["limit_files"]) == (GIB, 500)
    layout = cluster.json("layout", "get", data(root, volume))
    assert (layout["erasure"], layout["compress"]) == ("2+1", "zstd")

    controller.container.kill()
    controller.start()
    assert controller.create(parameters=parameters) == volume
    assert controller.create(least=MIB, parameters=parameters) == volume
    assert tokens(cluster) == [("/kubernetes/volumes/pvc-1/data", "valid")]
    for other in ({"least": 2 * GIB}, {"least": 1, "most": MIB}, {"source": of_snapshot("s")}):
        assert outcome(controller.create, parameters=parameters, **other) == "ALREADY_EXISTS"
    assert outcome(controller.create) == "ALREADY_EXISTS"

    assert [controller.expand(volume.id, size) for size in (2 * GIB, 2 * GIB, GIB)] == [2 * GIB] * 3
    assert outcome(controller.expand, volume.id, GIB, GIB) == "OUT_OF_RANGE"
    assert cluster.json("quota", "get", data(root, volume))["limit_bytes"] == 2 * GIB

    controller.delete(volume.id)
    controller.delete(volume.id)
    assert outcome(controller.expand, volume.id, 3 * GIB) == "NOT_FOUND"
    assert os.listdir(root / "volumes") == []
    assert controller.create().attributes != volume.attributes
    assert sorted(state for _, state in tokens(cluster)) == ["revoked", "valid"]
    assert controller.container.stop() == 0


def test_refuses_what_it_cannot_do(controller, root):
    device = {"as_device": {}, "access": {"mode": "ONE_NODE_WRITES"}}
    ext4 = usage() | {"as_files": {"type": "ext4"}}
    for wrong in (
        {"name": ""},
        {"usages": []},
        {"usages": [usage(), device]},
        {"usages": [ext4]},
        {"usages": [{"as_files": {}}]},
        {"usages": [usage(99)]},
        {"least": -1},
        {"source": {}},
        {"parameters": {"copys": "3"}},
        {"parameters": {"copies": "0"}},
        {"parameters": {"copies": "2", "erasure": "2+1"}},
        {"parameters": {"copies": "4"}},  # There are three targets.
        {"mutable_parameters": {"iops": "1"}},
    ):
        assert outcome(controller.create, **wrong) == "INVALID_ARGUMENT", wrong
    assert outcome(controller.create, least=2, most=1) == "OUT_OF_RANGE"
    for source in (of_snapshot("missing"), {"volume": {"id": "missing"}}):
        assert outcome(controller.create, source=source) == "NOT_FOUND"
    assert outcome(controller.snapshot, "missing") == "NOT_FOUND"
    for call in (controller.delete, controller.snapshot, controller.delete_snapshot):
        assert outcome(call, "") == "INVALID_ARGUMENT"
    assert os.listdir(root / "volumes") == []

    def validate(*usages, **fields):
        return controller.call(
            "ValidateVolumeCapabilities", volume="pvc-1", usages=usages, **fields
        )

    assert outcome(validate, usage()) == "NOT_FOUND"
    assert controller.create(least=0).bytes == 0
    assert len(validate(usage(), usage("MANY_NODES_READ")).confirmed.usages) == 2
    for reply in (validate(usage(), device), validate(usage(), parameters={"copies": "3"})):
        assert reply.objection and not reply.HasField("confirmed")


def test_no_name_leads_out_of_the_drivers_directory(controller, root):
    names = ["..", ".snapshots", "../../kept", "a/b", "a,b\n", "é" * 64, "x" * 128, "_a"]
    ids = [controller.create(name).id for name in names]
    ids.append(controller.create(ids[0]).id)
    assert sorted(os.listdir(root / "volumes")) == sorted(ids)
    snapshots = [controller.snapshot(ids[0], name).id for name in names[:3]]
    assert sorted(os.listdir(root / "snapshots")) == sorted(snapshots)

    (root.parent / "kept/data").mkdir(parents=True)
    for name in ("..", ".", "../../kept", f"{ids[0]}/", f"{ids[0]}\0"):
        controller.delete(name)
        controller.delete_snapshot(name)
        assert outcome(controller.expand, name, GIB) == "NOT_FOUND"
        assert outcome(controller.create, "copy", source={"volume": {"id": name}}) == "NOT_FOUND"
    assert (root.parent / "kept/data").is_dir()
    assert all((root / "volumes" / name / "data").is_dir() for name in ids)


def test_snapshots_and_clones_outlive_their_volume(cluster, controller, root):
    volume, other = controller.create(), controller.create("pvc-2")
    file, contents = data(root, volume) / "file", os.urandom(3 * MIB)
    file.write_bytes(contents)
    os.chown(file, 1234, 1234)
    file.chmod(0o600)

    snapshot = controller.snapshot(volume.id)
    assert (snapshot.volume, snapshot.bytes, snapshot.ready) == (volume.id, GIB, True)
    assert snapshot.time.seconds >= int(file.stat().st_mtime)
    assert outcome(controller.snapshot, other.id) == "ALREADY_EXISTS"
    file.write_bytes(b"later")
    clone = controller.create("clone", source={"volume": {"id": volume.id}})
    controller.delete(volume.id)
    assert (data(root, clone) / "file").read_bytes() == b"later"
    assert controller.create("clone", source={"volume": {"id": volume.id}}) == clone
    assert controller.snapshot(volume.id) == snapshot
    assert outcome(controller.snapshot, volume.id, "snapshot-2") == "NOT_FOUND"

    source = of_snapshot(snapshot.id)
    assert outcome(controller.create, "small", MIB, MIB, source=source) == "OUT_OF_RANGE"
    restored = controller.create("restored", 2 * GIB, source=source)
    assert (restored.bytes, restored.source.snapshot.id) == (2 * GIB, snapshot.id)
    controller.delete_snapshot(snapshot.id)
    controller.delete_snapshot(snapshot.id)
    assert outcome(controller.create, "late", source=source) == "NOT_FOUND"
    assert (data(root, restored) / "file").read_bytes() == contents
    assert (data(root, restored) / "file").stat().st_uid == 1234

    for left in (other, clone, restored):
        controller.delete(left.id)
    assert os.listdir(root / "volumes") == os.listdir(root / "snapshots") == []


def test_a_copy_must_hold_what_a_source_without_a_size_has(controller, root):
    volume = controller.create(least=0)
    (data(root, volume) / "file").write_bytes(bytes([1]) * 2 * MIB)
    source = {"volume": {"id": volume.id}}
    assert outcome(controller.create, "copy", MIB, source=source) == "OUT_OF_RANGE"
    assert os.listdir(root / "volumes") == [volume.id]


def test_deletes_whatever_users_have_made(cluster, controller, root):
    volume = controller.create()
    top = data(root, volume)
    (root.parent / "kept").mkdir()
    (root.parent / "kept/file").write_text("kept")
    (top / "link").symlink_to("/kept")
    (top / "inner").mkdir(mode=0)
    (top / "inner/file").write_bytes(os.urandom(MIB))
    directory = os.open(top, os.O_RDONLY)
    for _ in range(20):  # Deeper than any path can name.
        os.mkdir("d" * 250, dir_fd=directory)
        above, directory = directory, os.open("d" * 250, os.O_RDONLY, dir_fd=directory)
        os.close(above)
    for path in (top, top / "inner"):
        cluster.run("snapshot", "create", path, "mine")
    os.rename(top / "inner", "inner", dst_dir_fd=directory)
    os.close(directory)

    controller.delete(volume.id)
    assert os.listdir(root / "volumes") == []
    assert (root.parent / "kept/file").read_text() == "kept"
    machine.eventually(lambda: cluster.used_bytes() == 0)


def test_clears_up_after_calls_that_were_cut_off(cluster, controller, root):
    volume = controller.create()
    home = root / "volumes" / volume.id

    # A CreateVolume before its last step, or a DeleteVolume after its first.
    (home / "volume.toml").unlink()
    (home / "data/stale").touch()
    assert outcome(controller.snapshot, volume.id) == "NOT_FOUND"
    controller.create()
    assert os.listdir(home / "data") == []

    # A CreateSnapshot that has made only the link.
    (root / "snapshots").mkdir()
    for name in ("snapshot-1", "snapshot-2"):
        (root / "snapshots" / name).symlink_to(f"../volumes/{volume.id}/.snapshots/{name}")
    assert outcome(controller.create, "copy", source=of_snapshot("snapshot-1")) == "NOT_FOUND"
    controller.delete_snapshot(controller.snapshot(volume.id).id)
    controller.delete_snapshot("snapshot-2")

    # A DeleteVolume that has moved the data away.
    (home / "volume.toml").unlink()
    (home / "trash").mkdir()
    cluster.run("snapshot", "create", home / "trash", "empty")
    (home / "data").rename(home / "trash/1")
    controller.delete(volume.id)
    assert os.listdir(root / "volumes") == os.listdir(root / "snapshots") == []
    assert {state for _, state in tokens(cluster)} == {"revoked"}


def test_a_second_call_is_refused_while_the_first_is_at_work(cluster, controller):
    cluster.freeze("metad-0")
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(outcome, controller.create) for _ in range(2)]
        done, _ = wait(calls, return_when=FIRST_COMPLETED)
        cluster.thaw("metad-0")
    assert "ABORTED" in [call.result() for call in done]
    assert controller.create().bytes == GIB
    assert len(tokens(cluster)) == 1


@pytest.mark.full
def test_outlasts_an_absence_of_metad(cluster, controller):
    volume = controller.create()
    cluster.kill("metad-0")
    assert outcome(controller.delete, volume.id) == "UNAVAILABLE"
    assert controller.container.passes("liveness")
    cluster.up()
    assert controller.create() == volume
