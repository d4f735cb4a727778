# docs/kubernetes.md shows how to set a cluster up.

image:
  repository: ""  # Required: where you have pushed the image of ../Containerfile.
  tag: ""  # By default, the chart's appVersion.
  pullSecrets: []  # Their names.

# The names of Secrets that you make, so that no key passes through Helm.
secrets:
  cluster: millrace-cluster  # Has cluster.toml, from `millrace init`.
  node: millrace-node  # Has node.toml, from `millrace-csi node-key`.
  etcd: ""  # With several metads: the files for etcd's TLS, which they see in /etc/etcd-tls.

logFormat: json  # Or text.

# Leave metad.nodes and stored.nodes empty to use a cluster that runs elsewhere.
metad:
  # In the order of `millrace init --metad`. Several need etcd.
  #   - name: store1  # Of the Node.
  #     directory: /mnt/ssd/metad
  #     address: 10.0.0.1  # By default, the node's own.
  nodes: []
  port: 7700
  metricsPort: 8700
  flags: []  # Further ones, such as --repair-delay=30m.
  resources:
    requests: {cpu: "2", memory: 4Gi}
  tolerations: []

stored:
  #   - name: store1
  #     drives: [/mnt/nvme0, /mnt/nvme1]
  #     address: 10.1.0.1  # On the data network. By default, the node's own.
  nodes: []
  port: 7710  # A node's further drives take the ports that follow these two.
  metricsPort: 8710
  flags: []
  resources:  # Of each drive. Ask here for the RDMA device too.
    requests: {cpu: "1", memory: 1Gi}
  tolerations: []

csi:
  enabled: true
  root: /kubernetes  # The cluster's directory for the volumes. Do not change it once there are any.
  storageClass:
    name: millrace  # None is made if this is empty.
    reclaimPolicy: Delete
    parameters: {}
    mountOptions: []
  controller:
    nodeSelector: {}  # It has the cluster's key. By default it runs on one of metad's nodes.
    tolerations: []
    resources:
      requests: {cpu: 50m, memory: 256Mi}
  node:
    kubeletDirectory: /var/lib/kubelet
    nodeSelector: {}
    tolerations: [{operator: Exists}]
    resources:
      requests: {cpu: 10m, memory: 64Mi}
  mounter:
    resources:  # Of all the node's mounts. Reaching a limit on memory would end every one.
      requests: {cpu: 500m, memory: 1Gi}
  sidecars:
    provisioner: registry.k8s.io/sig-storage/csi-provisioner:v5.3.0
    resizer: registry.k8s.io/sig-storage/csi-resizer:v1.14.0
    snapshotter: registry.k8s.io/sig-storage/csi-snapshotter:v8.3.0
    registrar: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.14.0

# For the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
