{{- $monitor := .Values.servicemonitor }}
{{- if $monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "landfall.metadata" (dict "root" . "labels" $monitor.additionalLabels) }}
spec:
  selector:
    matchLabels:
      {{- include "landfall.selector" (list . "server") | nindent 6 }}
  endpoints:
    - port: {{ .Values.service.portName | quote }}
      scheme: {{ include "landfall.scheme" . }}
      {{- include "landfall.given" (pick $monitor "interval" "path" "metricRelabelings" "tlsConfig") | indent 6 }}
      {{- if include "landfall.hasBasicAuth" . }}
      {{- $secret := .Values.basicAuthSecretName | default (include "landfall.fullname" .) }}
      basicAuth:
        username: {name: {{ quote $secret }}, key: username}
        password: {name: {{ quote $secret }}, key: password}
      {{- end }}
{{- end }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.googleapis.com/v1
kind: PodMonitoring
{{ include "landfall.metadata" (dict "root" .) }}
spec:
  selector:
    matchLabels:
      {{- include "landfall.selector" (list . "server") | nindent 6 }}
  endpoints:
    - port: atlantis
      {{- include "landfall.given" (pick .Values.podMonitor "interval" "metricRelabeling") | indent 6 }}
{{- end }}
