"""Calls the CSI driver through its sockets, as the sidecars and the kubelet do."""

import functools
import itertools
import tempfile

import grpc
import machine
from chart import ROOT
from containers import Host
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

GIB = 1 << 30


def usage(mode="MANY_NODES_WRITE", *options):
    return {"as_files": {"options": options}, "access": {"mode": mode}}


@functools.cache
def _methods():
    with tempfile.NamedTemporaryFile() as file:
        machine.run("protoc", f"--descriptor_set_out={file.name}", "proto/csi.proto", cwd=ROOT)
        (description,) = descriptor_pb2.FileDescriptorSet.FromString(file.read()).file
    pool = descriptor_pool.DescriptorPool()
    services = pool.AddSerializedFile(description.SerializeToString()).services_by_name.values()
    return {method.name: method for service in services for method in service.methods}


def call(socket, method_name, /, **fields):
    method = _methods()[method_name]
    request, reply = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"unix:{socket}", options) as channel:
        path = f"/{method.containing_service.full_name}/{method_name}"
        stub = channel.unary_unary(path, request.SerializeToString, reply.FromString)
        return stub(request(**fields), timeout=150)


def outcome(function, /, *arguments, **options):
    """The name of the code that a call ends with."""
    try:
        function(*arguments, **options)
    except grpc.RpcError as error:
        assert error.details()
        return error.code().name
    return "OK"


class Controller:
    def __init__(self, host, pods):
        self.container = host.container(pods["millrace-csi-controller"], "controller")
        self.call = functools.partial(call, self.container.translate("/csi/csi.sock"))
        self.start()

    def start(self):
        self.container.start().await_probe("liveness")

    def create(self, name="pvc-1", least=GIB, most=0, **fields):
        fields = {"size": {"least": least, "most": most}, "usages": [usage()]} | fields
        return self.call("CreateVolume", name=name, **fields).volume

    def delete(self, volume_id):
        self.call("DeleteVolume", id=volume_id)

    def expand(self, volume_id, least, most=0):
        size = {"least": least, "most": most}
        return self.call("ControllerExpandVolume", volume=volume_id, size=size).bytes

    def snapshot(self, volume_id, name="snapshot-1", **fields):
        return self.call("CreateSnapshot", volume=volume_id, name=name, **fields).snapshot

    def delete_snapshot(self, snapshot_id):
        self.call("DeleteSnapshot", id=snapshot_id)


class Kubelet:
    """One node, with the driver and the mounter."""

    def __init__(self, scratch, name, secrets, pods):
        self.host = Host(scratch, name, secrets)
        self.pods = self.host.path("/var/lib/kubelet/pods")
        self.pods.mkdir(parents=True)
        # Private first, so that it has no peers but the containers'.
        machine.run("mount", "--bind", "--make-private", self.pods, self.pods)
        machine.run("mount", "--make-shared", self.pods)
        self.driver = self.host.container(pods["millrace-csi-node"], "node").start()
        self.mounter = self.host.container(pods["millrace-csi-mounter"], "mounter").start()
        self.driver.await_probe("liveness")
        self.mounter.await_probe("readiness")
        self.call = functools.partial(call, self.driver.translate("/csi/csi.sock"))
        self.numbers = itertools.count()

    def new_target(self):
        parent = self.pods / f"pod-{next(self.numbers)}/volumes/kubernetes.io~csi/a volume"
        parent.mkdir(parents=True)
        return parent / "mount"

    def publish(self, volume, target=None, /, **fields):
        target = target or self.new_target()
        attributes = dict(volume.attributes)
        usual = {
            "volume": volume.id,
            "path": str(target),
            "usage": usage(),
            "attributes": attributes,
        }
        self.call("NodePublishVolume", **usual | fields)
        return target

    def unpublish(self, volume, target):
        self.call("NodeUnpublishVolume", volume=volume.id, path=str(target))

    def stats(self, volume, target):
        return self.call("NodeGetVolumeStats", volume=volume.id, path=str(target))

    def mounts(self):
        return [path for path in machine.mounts_under(self.pods) if path != self.pods]

    def mount_processes(self):
        return [pid for pid in self.mounter.processes() if pid != self.mounter.process.pid]
