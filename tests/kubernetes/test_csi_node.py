"""The CSI driver's mounts, with the calls of a kubelet."""

import errno
import os
import signal
import sys
import tomllib
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from types import SimpleNamespace

import machine
import pytest
import yaml
from chart import EXAMPLES
from driver import outcome, usage

MIB = 1 << 20

SDK_WRITE = "import millrace, sys\nwith millrace.open(sys.argv[1], 'wb') as f: f.write(b'sdk')"


def error_of(function, *arguments):
    with pytest.raises(OSError) as raised:
        function(*arguments)
    return raised.value.errno


def handout(target):
    return os.getxattr(target, "system.millrace.cluster").decode()


def test_pods_on_two_nodes_share_a_volume_that_grows(controller, make_node):
    first, second = make_node("gpu1"), make_node("gpu2")
    assert first.call("NodeGetInfo").id == "gpu1"
    volume = controller.create(least=2 * MIB)
    here, there = first.publish(volume), second.publish(volume)
    assert here.stat().st_mode & 0o7777 == 0o777
    contents = os.urandom(MIB)
    (here / "file").write_bytes(contents)
    assert (there / "file").read_bytes() == contents

    stats = second.stats(volume, there)
    space, files = stats.amounts
    assert (space.unit, space.total, space.used, space.available) == (
        stats.BYTES,
        2 * MIB,
        MIB,
        MIB,
    )
    assert files.unit == stats.FILES and files.used > 0
    assert not stats.condition.is_bad

    assert error_of((there / "more").write_bytes, contents * 3) == errno.EDQUOT
    controller.expand(volume.id, 8 * MIB)
    (there / "more").write_bytes(contents * 3)
    assert first.stats(volume, here).amounts[0].total == 8 * MIB

    first.unpublish(volume, here)
    assert not here.exists()
    machine.eventually(lambda: not first.mount_processes())
    assert (there / "file").read_bytes() == contents


def test_mounts_outlive_the_drivers_containers(controller, node):
    volume = controller.create()
    target = node.publish(volume)
    processes = node.mount_processes()
    with (target / "log").open("wb", buffering=0) as log:
        for end in (node.driver.kill, node.driver.stop):
            log.write(b"before ")
            end()
            assert not node.driver.processes()
            log.write(b"during ")
            os.fsync(log.fileno())
            node.driver.start().await_probe("liveness")
        controller.container.kill()
        node.publish(volume, target)
        log.write(b"after")
    assert node.mount_processes() == processes
    assert not node.stats(volume, target).condition.is_bad
    assert (node.publish(volume) / "log").read_text() == "before during " * 2 + "after"

    node.unpublish(volume, target)
    assert target not in node.mounts()
    machine.eventually(lambda: not any(map(machine.is_alive, processes)))


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_the_mounters_end_leaves_dead_mounts_and_no_bare_directory(controller, node, end):
    volume = controller.create()
    kept, dropped = node.publish(volume), node.publish(volume)
    (kept / "file").write_text("closed")
    getattr(node.mounter, end)()
    assert not node.mounter.processes()
    assert error_of((kept / "new").write_text, "lost") == errno.ENOTCONN
    condition = node.stats(volume, kept).condition
    assert condition.is_bad and "delete the pod" in condition.description

    node.unpublish(volume, dropped)
    assert outcome(node.publish, volume, dropped) == "UNAVAILABLE"
    assert not dropped.exists()
    assert outcome(node.publish, volume, kept) == "UNAVAILABLE"

    node.mounter.start().await_probe("readiness")
    node.publish(volume, kept)
    assert node.mounts() == [kept]
    assert (kept / "file").read_text() == "closed"


def test_a_mount_that_is_told_to_stop_leaves_no_bare_directory(controller, node):
    volume = controller.create()
    target = node.publish(volume)
    (process,) = node.mount_processes()
    os.kill(process, signal.SIGTERM)
    machine.eventually(lambda: not node.mount_processes())
    assert error_of((target / "new").write_text, "lost") == errno.ENOTCONN
    node.unpublish(volume, target)
    assert not target.exists()


def test_bears_calls_that_are_repeated_or_out_of_order(controller, node):
    volume, other = controller.create(), controller.create("pvc-2")
    target = node.new_target()
    node.unpublish(volume, target)
    node.unpublish(volume, node.pods / "no/such/pod")
    assert outcome(node.stats, volume, target) == "NOT_FOUND"
    for wrong in ({"volume": ""}, {"path": ""}, {"path": "relative"}, {"usage": None}):
        assert outcome(node.publish, volume, target, **wrong) == "INVALID_ARGUMENT"
    unknown_option = usage("MANY_NODES_WRITE", "no_such_option")
    assert outcome(node.publish, volume, target, usage=unknown_option) == "INVALID_ARGUMENT"
    device = {"as_device": {}, "access": {"mode": "MANY_NODES_WRITE"}}
    assert outcome(node.publish, volume, target, usage=device) == "FAILED_PRECONDITION"
    assert outcome(node.publish, volume, target, attributes={}) == "NOT_FOUND"
    assert not target.exists()

    node.publish(volume, target)
    node.publish(volume, f"{target}/")
    assert outcome(node.publish, volume, target, read_only=True) == "ALREADY_EXISTS"
    assert outcome(node.publish, other, target) == "ALREADY_EXISTS"
    assert outcome(node.stats, other, target) == "NOT_FOUND"
    node.unpublish(other, target)
    assert node.mounts() == [target]

    alone = usage("ONE_POD_WRITES", "noexec", "timeout=30")
    first = node.publish(other, usage=alone)
    assert os.statvfs(first).f_flag & os.ST_NOEXEC
    assert outcome(node.publish, other, usage=alone) == "FAILED_PRECONDITION"
    with (first / "open").open("w") as file:
        node.unpublish(other, first)
        file.write("still served")
    second = node.publish(other, usage=alone)
    assert (second / "open").read_text() == "still served"

    controller.delete(volume.id)
    machine.eventually(lambda: node.stats(volume, target).condition.is_bad)
    assert outcome(node.publish, volume) == "NOT_FOUND"
    for pair in 2 * [(volume, target), (other, second)]:
        node.unpublish(*pair)
    assert node.mounts() == []
    machine.eventually(lambda: not node.mount_processes())


def test_a_driver_that_dies_during_a_call_mounts_once(controller, node):
    volume, target = controller.create(), node.new_target()
    os.kill(node.mounter.process.pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(outcome, node.publish, volume, target) for _ in range(2)]
        (done,), (waiting,) = wait(calls, return_when=FIRST_COMPLETED)
        assert done.result() == "ABORTED"
        assert outcome(node.unpublish, volume, target) == "ABORTED"
        machine.eventually(target.exists)
        node.driver.kill()
        assert waiting.result() == "UNAVAILABLE"
    os.kill(node.mounter.process.pid, signal.SIGCONT)
    node.driver.start().await_probe("liveness")
    machine.eventually(lambda: outcome(node.publish, volume, target) == "OK")
    assert node.mounts() == [target]
    assert os.listdir(target) == []


def test_a_pod_reaches_only_its_volume_and_only_as_published(cluster, controller, node, scratch):
    volume, other = controller.create(), controller.create("pvc-2")
    snapshot = controller.snapshot(volume.id)
    writable = node.publish(volume)
    machine.run(sys.executable, "-c", SDK_WRITE, writable / "file")
    machine.run(*machine.as_ordinary_user(), "millrace", "clone", writable / "file", writable / "2")
    assert (writable / "2").stat().st_uid == machine.NOBODY

    for how in ({"read_only": True}, {"usage": usage("MANY_NODES_READ", "rw")}):
        target = node.publish(volume, **how)
        assert (target / "file").read_text() == "sdk"
        assert error_of((target / "new").touch) == errno.EROFS
        (scratch / "pod.toml").write_text(handout(target))
        path = f"millrace://{volume.attributes['path']}"
        around = ["millrace", "--cluster", scratch / "pod.toml", "clone", f"{path}/2", f"{path}/3"]
        assert "read" in machine.run(*around, expect=1).stderr.lower()

    (scratch / "pod.toml").write_text(handout(writable))
    as_pod = ["millrace", "--cluster", scratch / "pod.toml"]
    machine.run(*as_pod, "quota", "get", path)
    machine.run(*as_pod, "quota", "set", path, "--bytes=none", expect=1)
    machine.run(*as_pod, "quota", "get", f"millrace://{other.attributes['path']}", expect=1)
    machine.run(*as_pod, "snapshot", "delete", path.removesuffix("/data"), snapshot.id, expect=1)
    assert outcome(node.publish, other, attributes=volume.attributes) == "PERMISSION_DENIED"
    misled = dict(volume.attributes) | {"path": other.attributes["path"]}
    assert outcome(node.publish, volume, attributes=misled) == "PERMISSION_DENIED"

    # Every token begins so.
    key = tomllib.loads((cluster.path / "cluster.toml").read_text())["key"]
    seen = [str(volume), (node.host.secrets["millrace-node"] / "node.toml").read_text()]
    seen += [part.log.read_text() for part in (controller.container, node.driver, node.mounter)]
    for pid in node.mounter.processes():
        seen += [machine.proc(pid, "cmdline"), machine.proc(pid, "environ")]
    assert not [text for text in seen if "mr1." in text or key in text]
    for socket in ("/csi/csi.sock", "/run/millrace/mounter.sock"):
        assert os.stat(node.driver.translate(socket)).st_mode & 0o077 == 0


def test_mounts_an_existing_directory_as_the_example_does(cluster, node):
    dataset = cluster.mount() / "imagenet"
    dataset.mkdir()
    (dataset / "sample").write_text("sample")
    token = cluster.run("token", "create", "--mount", "--path=/imagenet", "--read-only").stdout
    spec = next(yaml.safe_load_all((EXAMPLES / "dataset.yaml").read_text()))["spec"]["csi"]
    volume = SimpleNamespace(id=spec["volumeHandle"], attributes=spec["volumeAttributes"])
    how = {"usage": usage("MANY_NODES_READ"), "secrets": {"client.toml": token}}
    assert (node.publish(volume, **how) / "sample").read_text() == "sample"
    cluster.run("snapshot", "create", dataset, "v1")
    frozen = node.publish(volume, **how, attributes={"path": "/imagenet/.snapshots/v1"})
    assert (frozen / "sample").read_text() == "sample"
    assert outcome(node.publish, volume, **how, attributes={}) == "INVALID_ARGUMENT"
    missing = {"path": "/imagenet/missing"}
    assert outcome(node.publish, volume, **how, attributes=missing) == "NOT_FOUND"


@pytest.mark.full
def test_a_stuck_mount_holds_up_no_call(controller, node):
    volume = controller.create()
    target = node.publish(volume)
    (process,) = node.mount_processes()
    os.kill(process, signal.SIGSTOP)
    machine.eventually(lambda: machine.is_frozen(process))
    assert "does not answer" in node.stats(volume, target).condition.description
    node.publish(volume, target)
    node.unpublish(volume, target)
    assert not node.stats(volume, node.publish(volume, target)).condition.is_bad
