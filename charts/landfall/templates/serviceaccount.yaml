{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "landfall.metadata" (dict "root" . "name" (include "landfall.serviceAccountName" .) "annotations" .Values.serviceAccount.annotations) }}
{{- end }}
{{- if .Values.enableKubernetesBackend }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "landfall.metadata" (dict "root" . "suffix" "backend") }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "landfall.metadata" (dict "root" . "suffix" "backend") }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "landfall.fullname" . }}-backend
subjects:
  - kind: ServiceAccount
    name: {{ include "landfall.serviceAccountName" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
