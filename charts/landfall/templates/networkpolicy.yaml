{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $server := dict "matchLabels" (include "landfall.selector" (list . "server") | fromYaml) }}
{{- $runs := dict "matchLabels" (include "landfall.selector" (list . "run") | fromYaml) }}
{{- $ports := list (dict "port" (include "landfall.port" . | int)) }}
{{- $target := include "landfall.targetPort" . }}
{{- $served := append $ports (dict "port" (int $target | default $target)) | uniq }}
{{- range .Values.service.extraPorts }}
{{- $served = append $served (merge (dict "port" (.targetPort | default .port)) (pick . "protocol")) }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "landfall.metadata" (dict "root" .) }}
spec:
  podSelector: {{ toJson $server }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    - ports: {{ toJson $served }}
      {{- with $policy.from }}
      from: {{ append . (dict "podSelector" $runs) | toJson }}
      {{- end }}
  {{- with $policy.egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- if include "landfall.hasPods" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "landfall.metadata" (dict "root" . "suffix" "runs" "component" "run") }}
spec:
  podSelector: {{ toJson $runs }}
  policyTypes: [Ingress{{ if $policy.runEgress }}, Egress{{ end }}]
  {{- with $policy.runEgress }}
  egress: {{ append . (dict "to" (list (dict "podSelector" $server)) "ports" $ports) | toJson }}
  {{- end }}
{{- end }}
{{- end }}
