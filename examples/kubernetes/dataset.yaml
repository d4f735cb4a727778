# Gives the pods of one namespace a directory that exists already, to read.
#
#   millrace token create --name imagenet --mount --path /imagenet --read-only >client.toml
#   kubectl -n millrace create secret generic imagenet --from-file=client.toml
apiVersion: v1
kind: PersistentVolume
metadata:
  name: imagenet
spec:
  storageClassName: ""
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Ti}  # Required, and of no effect.
  claimRef: {namespace: default, name: imagenet}
  csi:
    driver: csi.millrace
    volumeHandle: imagenet
    volumeAttributes: {path: /imagenet}
    nodePublishSecretRef: {namespace: millrace, name: imagenet}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: imagenet
  namespace: default
spec:
  storageClassName: ""
  volumeName: imagenet
  accessModes: [ReadOnlyMany]
  resources:
    requests: {storage: 1Ti}
