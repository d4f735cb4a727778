{{- /*
Each metad is tied to its node's drive, so each has a StatefulSet of its own. No daemon is given
--format: it formats only a directory in which it finds format-me.toml.
*/}}
{{- $metad := .Values.metad }}
{{- range $number, $node := $metad.nodes }}
{{- $name := printf "metad-%d" $number }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{- include "millrace.labels" (list $ "metad") | nindent 4 }}
spec:
  serviceName: {{ $.Release.Name }}-metad
  replicas: 1
  # Otherwise an upgrade would restart all of them at once.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels:
      {{- include "millrace.labels" (list $ "metad") | nindent 6 }}
      millrace/daemon: {{ $name }}
  template:
    metadata:
      labels:
        {{- include "millrace.labels" (list $ "metad") | nindent 8 }}
        millrace/daemon: {{ $name }}
    spec:
      {{- include "millrace.pod" (list $ $metad) | nindent 6 }}
      {{- include "millrace.onNodes" (list $node.name) | nindent 6 }}
      automountServiceAccountToken: false
      priorityClassName: system-cluster-critical
      containers:
        - name: metad
          image: {{ include "millrace.image" $ }}
          command:
            - millrace-metad
            - --name={{ $name }}
            - {{ printf "--dir=%s" $node.directory | quote }}
            - --cluster=/etc/millrace/cluster.toml
            - --listen={{ include "millrace.address" (list $node.address $metad.port) }}
            - --metrics={{ include "millrace.address" (list "" $metad.metricsPort) }}
            - --log-format={{ $.Values.logFormat }}
          args: {{ toJson $metad.flags }}
          ports:
            - {name: metad, containerPort: {{ $metad.port }}}
            - {name: metrics-0, containerPort: {{ $metad.metricsPort }}}
          {{- include "millrace.daemon" "metrics-0" | nindent 10 }}
          {{- include "millrace.confined" list | nindent 10 }}
          resources: {{ toJson $metad.resources }}
          volumeMounts:
            - {name: drive, mountPath: {{ quote $node.directory }}}
            - {name: cluster, mountPath: /etc/millrace, readOnly: true}
            {{- if $.Values.secrets.etcd }}
            - {name: etcd, mountPath: /etc/etcd-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: drive
          hostPath: {path: {{ quote $node.directory }}, type: Directory}
        {{- include "millrace.clusterVolume" $ | nindent 8 }}
        {{- with $.Values.secrets.etcd }}
        - name: etcd
          secret: {secretName: {{ quote . }}, defaultMode: 0400}
        {{- end }}
{{- end }}
{{- if $metad.nodes }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-metad
  labels: {{- include "millrace.labels" (list . "metad") | nindent 4 }}
spec:
  # Without a standby, every job would wait for the drained node.
  minAvailable: {{ max 1 (sub (len $metad.nodes) 1) }}
  {{- if gt (len $metad.nodes) 1 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels: {{- include "millrace.labels" (list . "metad") | nindent 6 }}
{{- end }}
