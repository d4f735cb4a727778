{{- if .Values.csi.enabled }}
{{- $node := .Values.csi.node }}
{{- $plugin := printf "%s/plugins/%s" $node.kubeletDirectory (include "millrace.driver" .) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-csi-node
  labels: {{- include "millrace.labels" (list . "csi-node") | nindent 4 }}
spec:
  # No mount depends on these pods.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  selector:
    matchLabels: {{- include "millrace.labels" (list . "csi-node") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "millrace.labels" (list . "csi-node") | nindent 8 }}
    spec:
      {{- include "millrace.pod" (list . $node) | nindent 6 }}
      nodeSelector: {{ toJson $node.nodeSelector }}
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      securityContext: {runAsUser: 0}
      containers:
        - name: node
          image: {{ include "millrace.image" . }}
          command:
            - millrace-csi
            - node
            - --socket=/csi/csi.sock
            - --mounter=/run/millrace/mounter.sock
            - --name=$(NODE_NAME)
            - --key=/etc/millrace/node.toml
            - --log-format={{ .Values.logFormat }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          livenessProbe: {{- include "millrace.csiProbe" "/csi/csi.sock" | nindent 12 }}
          securityContext: {privileged: true}
          resources: {{ toJson $node.resources }}
          volumeMounts:
            - {name: plugin, mountPath: /csi}
            - {name: mounter, mountPath: /run/millrace}
            - {name: pods, mountPath: {{ $node.kubeletDirectory }}/pods, mountPropagation: Bidirectional}
            - {name: key, mountPath: /etc/millrace, readOnly: true}
        - name: registrar
          image: {{ .Values.csi.sidecars.registrar | quote }}
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path={{ $plugin }}/csi.sock
          {{- include "millrace.confined" list | nindent 10 }}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          volumeMounts:
            - {name: plugin, mountPath: /csi}
            - {name: registry, mountPath: /registration}
      volumes:
        - name: plugin
          hostPath: {path: {{ $plugin }}, type: DirectoryOrCreate}
        - name: mounter
          hostPath: {path: /run/millrace, type: DirectoryOrCreate}
        - name: pods
          hostPath: {path: {{ $node.kubeletDirectory }}/pods, type: Directory}
        - name: registry
          hostPath: {path: {{ $node.kubeletDirectory }}/plugins_registry, type: Directory}
        - name: key
          secret: {secretName: {{ .Values.secrets.node | quote }}, defaultMode: 0400}
{{- end }}
