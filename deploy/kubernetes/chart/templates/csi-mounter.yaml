{{- /*
A node's mounts end with this pod. So an upgrade leaves it alone, and it has no probe of liveness.
*/}}
{{- if .Values.csi.enabled }}
{{- $node := .Values.csi.node }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-csi-mounter
  labels: {{- include "millrace.labels" (list . "csi-mounter") | nindent 4 }}
spec:
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {{- include "millrace.labels" (list . "csi-mounter") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "millrace.labels" (list . "csi-mounter") | nindent 8 }}
    spec:
      {{- include "millrace.pod" (list . $node) | nindent 6 }}
      nodeSelector: {{ toJson $node.nodeSelector }}
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      hostPID: true  # A mount looks up its callers' groups, signals and jobs in /proc.
      containers:
        - name: mounter
          image: {{ include "millrace.image" . }}
          command:
            - millrace-csi
            - mounter
            - --socket=/run/millrace/mounter.sock
            - --log-format={{ .Values.logFormat }}
            - --
            - --log-format={{ .Values.logFormat }}
          readinessProbe: {{- include "millrace.csiProbe" "/run/millrace/mounter.sock" | nindent 12 }}
          securityContext: {privileged: true}
          resources: {{ toJson .Values.csi.mounter.resources }}
          volumeMounts:
            - {name: mounter, mountPath: /run/millrace}
            - {name: pods, mountPath: {{ $node.kubeletDirectory }}/pods, mountPropagation: Bidirectional}
      volumes:
        - name: mounter
          hostPath: {path: /run/millrace, type: DirectoryOrCreate}
        - name: pods
          hostPath: {path: {{ $node.kubeletDirectory }}/pods, type: Directory}
{{- end }}
