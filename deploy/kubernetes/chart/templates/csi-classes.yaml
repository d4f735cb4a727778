{{- if .Values.csi.enabled }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ include "millrace.driver" . }}
  labels: {{- include "millrace.labels" (list . "csi") | nindent 4 }}
spec:
  attachRequired: false
  fsGroupPolicy: None  # The kubelet would visit every file at each start of a pod.
  volumeLifecycleModes: [Persistent]
{{- $class := .Values.csi.storageClass }}
{{- if $class.name }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $class.name }}
  labels: {{- include "millrace.labels" (list . "csi") | nindent 4 }}
provisioner: {{ include "millrace.driver" . }}
allowVolumeExpansion: true
reclaimPolicy: {{ $class.reclaimPolicy }}
mountOptions: {{ toJson $class.mountOptions }}
{{- with $class.parameters }}
parameters:
  {{- range $key, $value := . }}
  {{ $key }}: {{ kindIs "float64" $value | ternary (int64 $value) $value | quote }}
  {{- end }}
{{- end }}
{{- if include "millrace.snapshots" . }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: {{ quote $class.name }}
  labels: {{- include "millrace.labels" (list . "csi") | nindent 4 }}
driver: {{ include "millrace.driver" . }}
deletionPolicy: {{ $class.reclaimPolicy }}
{{- end }}
{{- end }}
{{- end }}
