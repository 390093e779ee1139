{{- range concat .Values.extraManifests .Values.extraSecretManifests }}
---
{{ tpl (kindIs "string" . | ternary . (toYaml .)) $ }}
{{- end }}
