{{- with include "landfall.secrets" . | fromJson }}
---
apiVersion: v1
kind: Secret
{{ include "landfall.metadata" (dict "root" $ "annotations" $.Values.secret.annotations) }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with include "landfall.texts" . | fromJson }}
---
apiVersion: v1
kind: ConfigMap
{{ include "landfall.metadata" (dict "root" $) }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- if and (include "landfall.hasVolume" .) (include "landfall.isAlone" .) (not .Values.volumeClaim.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "landfall.metadata" (dict "root" . "suffix" "data" "annotations" (dict "helm.sh/resource-policy" "keep")) }}
spec:
  resources:
    requests:
      storage: {{ include "landfall.dataStorage" . | quote }}
  {{- $claim := pick .Values.volumeClaim "accessModes" "storageClassName" "volumeAttributesClassName" }}
  {{- include "landfall.given" (merge $claim (pick .Values "storageClassName")) | indent 2 }}
{{- end }}
