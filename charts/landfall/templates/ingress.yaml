{{- $backend := dict "name" (include "landfall.fullname" .) "port" .Values.service.port }}
{{- range $suffix, $ingress := dict "" .Values.ingress "webhook" .Values.webhook_ingress }}
{{- if include "landfall.hasIngress" $ingress }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "landfall.metadata" (dict "root" $ "suffix" $suffix "labels" .labels "annotations" (merge (dict) (.annotations | default dict) $.Values.extraAnnotations)) }}
spec:
  {{- include "landfall.given" (pick . "ingressClassName" "tls") | indent 2 }}
  rules:
    {{- range .hosts | default (list (dict "host" .host)) }}
    - http:
        paths:
          {{- range .paths | default (list $ingress.path) }}
          - path: {{ quote . }}
            pathType: {{ $ingress.pathType | default (contains "*" . | ternary "ImplementationSpecific" "Prefix") }}
            backend:
              service:
                name: {{ $backend.name | quote }}
                port:
                  number: {{ $backend.port }}
          {{- end }}
      {{- with .host }}
      host: {{ quote . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- range $name, $route := .Values.route }}
{{- if .enabled }}
---
apiVersion: {{ .apiVersion | default "gateway.networking.k8s.io/v1" }}
kind: HTTPRoute
{{ include "landfall.metadata" (dict "root" $ "suffix" (eq $name "main" | ternary "" $name) "labels" .labels "annotations" .annotations) }}
spec:
  {{- include "landfall.given" (pick . "parentRefs" "hostnames") | indent 2 }}
  rules:
    - backendRefs: [{{ toJson $backend }}]
      {{- include "landfall.given" (pick . "matches" "filters") | indent 6 }}
{{- end }}
{{- end }}
