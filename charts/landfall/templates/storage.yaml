{{- with include "landfall.secrets" . | fromJson }}
---
apiVersion: v1
kind: Secret
{{ include "landfall.metadata" (dict "root" $) }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.repoConfig }}
---
apiVersion: v1
kind: ConfigMap
{{ include "landfall.metadata" (dict "root" $) }}
data:
  {{- dict "repos.yaml" . | toYaml | nindent 2 }}
{{- end }}
{{- if not (or (include "landfall.hasPostgres" .) .Values.volumeClaim.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "landfall.metadata" (dict "root" . "suffix" "data" "annotations" (dict "helm.sh/resource-policy" "keep")) }}
spec:
  resources:
    requests:
      storage: {{ .Values.volumeClaim.dataStorage | quote }}
  {{- include "landfall.given" (pick .Values.volumeClaim "accessModes" "storageClassName") | indent 2 }}
{{- end }}
