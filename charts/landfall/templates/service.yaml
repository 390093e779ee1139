{{- $service := .Values.service }}
apiVersion: v1
kind: Service
{{ include "landfall.metadata" (dict "root" . "annotations" $service.annotations) }}
spec:
  selector:
    {{- include "landfall.selector" (list . "server") | nindent 4 }}
  ports:
    - name: {{ $service.portName | quote }}
      port: {{ $service.port }}
      targetPort: {{ include "landfall.targetPort" . }}
      {{- with $service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
    {{- range $service.extraPorts }}
    - {{ toJson . }}
    {{- end }}
  {{- include "landfall.given" (omit $service "annotations" "port" "portName" "targetPort" "nodePort" "extraPorts") | indent 2 }}
{{- if include "landfall.hasDirectService" . }}
---
apiVersion: v1
kind: Service
{{ include "landfall.metadata" (dict "root" . "suffix" "direct" "component" "run") }}
spec:
  selector:
    {{- include "landfall.selector" (list . "server") | nindent 4 }}
  ports:
    - port: {{ $service.port }}
      targetPort: {{ include "landfall.port" . }}
{{- end }}
