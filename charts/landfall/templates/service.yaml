{{- $service := .Values.service }}
apiVersion: v1
kind: Service
{{ include "landfall.metadata" (dict "root" . "annotations" (merge (dict) $service.annotations .Values.extraAnnotations)) }}
spec:
  selector:
    {{- include "landfall.selector" (list . "server") | nindent 4 }}
  ports:
    - name: {{ $service.portName | quote }}
      port: {{ $service.port }}
      targetPort: http
      {{- with $service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
  {{- include "landfall.given" (pick $service "type" "loadBalancerSourceRanges" "externalTrafficPolicy") | indent 2 }}
