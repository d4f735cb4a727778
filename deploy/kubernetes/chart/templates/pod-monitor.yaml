{{- if .Values.podMonitor.enabled }}
{{- $most := 1 }}
{{- range .Values.stored.nodes }}{{ $most = max $most (len .drives) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: millrace
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  podMetricsEndpoints:
    {{- range until (int $most) }}
    - port: metrics-{{ . }}
      # The alerts look for "millrace" in the job's name.
      relabelings:
        - {targetLabel: job, replacement: "millrace/{{ $.Release.Namespace }}/{{ $.Release.Name }}"}
    {{- end }}
{{- end }}
