"""A real kube-apiserver on loopback, with its etcd, and no nodes."""

import json
import os
import secrets
import socket
import subprocess
from pathlib import Path

import machine
import yaml


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def start_logged(directory, *command):
    with (directory / f"{command[0]}.log").open("w") as log:
        return subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)


def start_etcd(directory):
    """Gives its URL."""
    directory.mkdir(exist_ok=True)
    clients, peers = (f"http://127.0.0.1:{port}" for port in free_ports(2))
    start_logged(
        directory,
        *("etcd", "--data-dir=etcd", f"--initial-cluster=default={peers}"),
        *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
        *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
    )
    return clients


def kubectl(*arguments, **options):
    return machine.run("kubectl", *arguments, **options)


def get(*arguments):
    return json.loads(kubectl("get", "--output=json", *arguments).stdout)


def apply(objects, *flags):
    """Any warning is a failure, and so is a field that the server does not know."""
    file = Path(os.environ["KUBECONFIG"]).with_name("objects.yaml")
    file.write_text(yaml.safe_dump_all(objects))
    kubectl(
        "apply", "--server-side", "--validate=strict", "--warnings-as-errors", "-f", file, *flags
    )


def start_api_server(directory):
    """Writes the file that KUBECONFIG names."""
    etcd = start_etcd(directory)
    (port,) = free_ports(1)
    token = secrets.token_hex()
    (directory / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    curve = ("-name", "prime256v1", "-noout")
    machine.run("openssl", "ecparam", "-genkey", *curve, "-out", directory / "accounts.key")
    server = start_logged(
        directory,
        *("kube-apiserver", f"--etcd-servers={etcd}", "--cert-dir=.", "--allow-privileged"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
        *("--token-auth-file=tokens", "--authorization-mode=RBAC"),
        *("--service-account-issuer=test", "--service-account-key-file=accounts.key"),
        "--service-account-signing-key-file=accounts.key",
    )
    cluster = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority": str(directory / "apiserver.crt"),
    }
    configuration = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    Path(os.environ["KUBECONFIG"]).write_text(yaml.safe_dump(configuration))

    def is_ready():
        assert server.poll() is None
        log = (directory / "kube-apiserver.log").read_text()
        return (
            "Serving securely" in log
            and not kubectl("get", "--raw=/readyz", expect=None).returncode
        )

    machine.eventually(is_ready, seconds=150)


def define_resource(group, kind, plural, scope):
    """Stands in for a definition that another project installs. It checks no field."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    name = f"{plural}.{group}"
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    apply([definition])
    machine.eventually(lambda: kubectl("get", name, expect=None).returncode == 0)
