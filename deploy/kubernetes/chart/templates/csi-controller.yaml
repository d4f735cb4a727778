{{- if .Values.csi.enabled }}
{{- $controller := .Values.csi.controller }}
{{- $sidecars := list "provisioner" "resizer" }}
{{- if include "millrace.snapshots" . }}{{ $sidecars = append $sidecars "snapshotter" }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-csi-controller
  labels: {{- include "millrace.labels" (list . "csi-controller") | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "millrace.labels" (list . "csi-controller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "millrace.labels" (list . "csi-controller") | nindent 8 }}
      annotations: {kubectl.kubernetes.io/default-container: controller}
    spec:
      {{- include "millrace.pod" (list . $controller) | nindent 6 }}
      {{- if $controller.nodeSelector }}
      nodeSelector: {{ toJson $controller.nodeSelector }}
      {{- else if .Values.metad.nodes }}
      {{- $names := list }}
      {{- range .Values.metad.nodes }}{{ $names = append $names .name }}{{ end }}
      {{- include "millrace.onNodes" $names | nindent 6 }}
      {{- else }}
      {{- fail "set csi.controller.nodeSelector to nodes that may have the cluster's key, or name metad.nodes" }}
      {{- end }}
      serviceAccountName: {{ .Release.Name }}-csi-controller
      priorityClassName: system-cluster-critical
      containers:
        - name: controller
          image: {{ include "millrace.image" . }}
          command:
            - millrace-csi
            - controller
            - --socket=/csi/csi.sock
            - {{ printf "--root=%s" .Values.csi.root | quote }}
            - --log-format={{ .Values.logFormat }}
          env:  # Also for `kubectl exec … millrace status`.
            - {name: MILLRACE_CLUSTER, value: /etc/millrace/cluster.toml}
          livenessProbe: {{- include "millrace.csiProbe" "/csi/csi.sock" | nindent 12 }}
          {{- include "millrace.confined" (list "IPC_LOCK") | nindent 10 }}
          resources: {{ toJson $controller.resources }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: cluster, mountPath: /etc/millrace, readOnly: true}
            - {name: manifests, mountPath: /var/tmp}
        {{- range $sidecars }}
        - name: {{ . }}
          image: {{ get $.Values.csi.sidecars . | quote }}
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --timeout=5m
            {{- if eq . "resizer" }}
            - --handle-volume-inuse-error=false
            {{- end }}
          {{- include "millrace.confined" list | nindent 10 }}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        {{- end }}
      securityContext: {runAsUser: 0}  # The owner of the Secret's file, and of the socket.
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: manifests, emptyDir: {}}
        {{- include "millrace.clusterVolume" . | nindent 8 }}
{{- end }}
