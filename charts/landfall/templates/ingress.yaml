{{- $backend := dict "name" (include "landfall.fullname" .) "port" .Values.service.port }}
{{- range $suffix, $ingress := dict "" .Values.ingress "webhook" .Values.webhook_ingress }}
{{- if include "landfall.hasIngress" $ingress }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "landfall.metadata" (dict "root" $ "suffix" $suffix "labels" .labels "annotations" .annotations) }}
spec:
  {{- include "landfall.given" (pick . "ingressClassName" "tls") | indent 2 }}
  rules:
    {{- range $rule := .hosts | default (list (pick . "host" "paths")) }}
    - http:
        paths:
          {{- range .paths | default (list $ingress.path) }}
          {{- $path := kindIs "string" . | ternary (dict "path" . "service" $rule.service) . }}
          {{- $isOwn := or (not $path.service) (eq $path.service (include "landfall.inheritedFullname" $)) }}
          - path: {{ quote $path.path }}
            pathType: {{ $ingress.pathType | default (contains "*" $path.path | ternary "ImplementationSpecific" "Prefix") }}
            backend:
              service:
                name: {{ $isOwn | ternary $backend.name $path.service | quote }}
                port:
                  number: {{ $path.port | default $backend.port }}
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
  {{- include "landfall.given" (pick . "parentRefs") | indent 2 }}
  {{- with .hostnames }}
  hostnames:
    {{- tpl (toYaml .) $ | nindent 4 }}
  {{- end }}
  rules:
    {{- with .additionalRules }}
    {{- tpl (toYaml .) $ | nindent 4 }}
    {{- end }}
    {{- if .httpsRedirect }}
    - filters: [{type: RequestRedirect, requestRedirect: {scheme: https, statusCode: 301}}]
    {{- else }}
    - backendRefs: [{{ toJson $backend }}]
      {{- include "landfall.given" (pick . "matches" "filters") | indent 6 }}
    {{- end }}
{{- end }}
{{- end }}
