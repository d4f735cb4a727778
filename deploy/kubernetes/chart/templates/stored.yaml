{{- /*
A pod for each node, with a container for each drive. Copies spread over nodes, so a node is what may
be away at one time, and the budget counts pods.
*/}}
{{- $stored := .Values.stored }}
{{- range $node := $stored.nodes }}
{{- /* A StatefulSet's name has no dot, and at most 52 characters. */}}
{{- $name := printf "%s-stored-%s" $.Release.Name $node.name }}
{{- if or (contains "." $name) (gt (len $name) 52) }}
{{- $name = printf "%s-%s" ($name | replace "." "-" | trunc 43) (sha256sum $name | trunc 8) }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "millrace.labels" (list $ "stored") | nindent 4 }}
spec:
  serviceName: {{ $.Release.Name }}-stored
  replicas: 1
  # Otherwise an upgrade would restart all of them at once.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels:
      {{- include "millrace.labels" (list $ "stored") | nindent 6 }}
      millrace/daemon: {{ $name }}
  template:
    metadata:
      labels:
        {{- include "millrace.labels" (list $ "stored") | nindent 8 }}
        millrace/daemon: {{ $name }}
    spec:
      {{- include "millrace.pod" (list $ $stored) | nindent 6 }}
      {{- include "millrace.onNodes" (list $node.name) | nindent 6 }}
      automountServiceAccountToken: false
      priorityClassName: system-cluster-critical
      securityContext:
        seccompProfile: {type: Unconfined}  # The engines' own profiles refuse io_uring.
      containers:
        {{- range $number, $drive := $node.drives }}
        {{- $port := add $stored.port $number }}
        {{- $metrics := add $stored.metricsPort $number }}
        - name: drive-{{ $number }}
          image: {{ include "millrace.image" $ }}
          command:
            - millrace-stored
            - {{ printf "--name=%s:%s" $node.name $drive | quote }}
            - --host={{ $node.name }}
            - {{ printf "--dir=%s" $drive | quote }}
            - --cluster=/etc/millrace/cluster.toml
            - --listen={{ include "millrace.address" (list $node.address $port) }}
            - --metrics={{ include "millrace.address" (list "" $metrics) }}
            - --log-format={{ $.Values.logFormat }}
          args: {{ toJson $stored.flags }}
          ports:
            - {name: data-{{ $number }}, containerPort: {{ $port }}}
            - {name: metrics-{{ $number }}, containerPort: {{ $metrics }}}
          {{- include "millrace.daemon" (printf "metrics-%d" $number) | nindent 10 }}
          {{- include "millrace.confined" (list "IPC_LOCK") | nindent 10 }}
          resources: {{ toJson $stored.resources }}
          volumeMounts:
            - {name: drive-{{ $number }}, mountPath: {{ quote $drive }}}
            - {name: cluster, mountPath: /etc/millrace, readOnly: true}
        {{- end }}
      volumes:
        {{- range $number, $drive := $node.drives }}
        # Unchecked, so that one missing drive does not keep the node's others from starting.
        - name: drive-{{ $number }}
          hostPath: {path: {{ quote $drive }}}
        {{- end }}
        {{- include "millrace.clusterVolume" $ | nindent 8 }}
{{- end }}
{{- if $stored.nodes }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-stored
  labels: {{- include "millrace.labels" (list . "stored") | nindent 4 }}
spec:
  # A pod with one dead drive is not ready, but its others serve. So it is not evicted freely.
  minAvailable: {{ max 1 (sub (len $stored.nodes) 1) }}
  selector:
    matchLabels: {{- include "millrace.labels" (list . "stored") | nindent 6 }}
{{- end }}
