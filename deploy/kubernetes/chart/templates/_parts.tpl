{{/* What several objects have in common. Those that take a list take the chart's context first. */}}

{{- define "millrace.driver" }}csi.millrace{{ end }}

{{- define "millrace.image" }}
{{- $repository := required "set image.repository to where you have pushed the image" .Values.image.repository }}
{{- printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
{{- end }}

{{/* Takes the component. */}}
{{- define "millrace.labels" -}}
app.kubernetes.io/name: millrace
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the component's values. A pod on the host's network still resolves Services. */}}
{{- define "millrace.pod" -}}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
enableServiceLinks: false
tolerations: {{ (last .).tolerations | toJson }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes the names of nodes. */}}
{{- define "millrace.onNodes" -}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        {{- range . }}
        - matchFields: [{key: metadata.name, operator: In, values: [{{ . | quote }}]}]
        {{- end }}
{{- end }}

{{/* Takes the capabilities to keep. */}}
{{- define "millrace.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL], add: {{ toJson . }}}
{{- end }}

{{/* Takes an address, or nothing for the node's, and a port. */}}
{{- define "millrace.address" }}
{{- $host := first . | default "$(HOST_IP)" }}
{{- printf (ternary "[%s]:%d" "%s:%d" (or (not (first .)) (contains ":" $host))) $host (int (last .)) }}
{{- end }}

{{/* Takes the name of the port of metrics. A daemon may have a long log to replay. */}}
{{- define "millrace.daemon" -}}
env:
  - name: HOST_IP
    valueFrom: {fieldRef: {fieldPath: status.hostIP}}
terminationMessagePolicy: FallbackToLogsOnError
startupProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 2
  failureThreshold: 300
# Not /healthz: whoever kept the endpoint's threads busy could have the daemon killed.
livenessProbe:
  tcpSocket: {port: {{ . }}}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* Takes the socket of a part of the driver. */}}
{{- define "millrace.csiProbe" -}}
exec: {command: [millrace-csi, probe, --socket={{ . }}]}
periodSeconds: 30
timeoutSeconds: 10
{{- end }}

{{- define "millrace.clusterVolume" -}}
- name: cluster
  secret: {secretName: {{ .Values.secrets.cluster | quote }}, defaultMode: 0400}
{{- end }}

{{/* Not empty if the Kubernetes cluster has the resources for snapshots. */}}
{{- define "millrace.snapshots" }}
{{- if .Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1" }}yes{{ end }}
{{- end }}
