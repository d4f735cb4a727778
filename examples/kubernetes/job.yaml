# Trains on a volume. A pod that is evicted is replaced, and resumes at the exact sample.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shapes
spec:
  storageClassName: millrace
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-shapes
spec:
  podReplacementPolicy: Failed  # The old pod has stopped saving before the new one loads.
  podFailurePolicy:
    rules:
      - action: Ignore  # An eviction does not use up a retry.
        onPodConditions: [{type: DisruptionTarget}]
  template:
    spec:
      restartPolicy: Never
      # The SDK's address must reach the targets untranslated. Drop these two if pods' addresses do.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      initContainers:
        - name: make-dataset
          image: registry.example.com/trainer
          command:
            - sh
            - -ec
            - |
              test -d /data/shapes/.snapshots/v1 && exit
              python /examples/make_shapes.py /data/shapes
              millrace snapshot create /data/shapes v1
          volumeMounts:
            - {name: data, mountPath: /data}
      containers:
        - name: train
          image: registry.example.com/trainer
          command:
            - torchrun
            - --standalone
            - --nproc-per-node=2
            - /examples/train_classifier.py
            - /data/shapes/.snapshots/v1
            - /data/shapes.pt
          env:
            - {name: MILLRACE_JOB, value: train-shapes}  # Its name in `millrace top`.
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: memory, mountPath: /dev/shm}  # PyTorch's workers pass batches through it.
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: shapes}
        - name: memory
          emptyDir: {medium: Memory}
