{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "landfall.metadata" (dict "root" . "name" (include "landfall.serviceAccountName" .) "annotations" .Values.serviceAccount.annotations) }}
{{- end }}
