{{- if include "landfall.hasPods" . }}
{{- $name := include "landfall.fullname" . }}
{{- $templates := list }}
{{- range $key, $v := .Values.executor.templates }}
{{- $template := printf "%s-%s" $name $key }}
{{- $templates = append $templates $template }}
{{- $account := $v.serviceAccount | default dict }}
{{- $pod := $v.podTemplate | default dict }}
{{- if dig "create" true $account }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "landfall.metadata" (dict "root" $ "name" ($account.name | default $template) "component" "run" "annotations" $account.annotations) }}
{{- end }}
---
apiVersion: v1
kind: PodTemplate
{{ include "landfall.metadata" (dict "root" $ "name" $template "component" "run") }}
template:
  metadata:
    labels: {{ merge (include "landfall.selector" (list $ "run") | fromYaml) ($pod.labels | default dict) $.Values.commonLabels | toJson }}
    {{- $stay := dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "false" "karpenter.sh/do-not-disrupt" "true" }}
    annotations: {{ merge (dict) ($pod.annotations | default dict) $stay | toJson }}
  spec:
    restartPolicy: Never
    serviceAccountName: {{ $account.name | default $template | quote }}
    automountServiceAccountToken: {{ dig "mount" false $account }}
    {{- include "landfall.pod" (dict "root" $ "values" $v) | nindent 4 }}
    containers:
      - name: run
        {{- include "landfall.container" (dict "root" $ "values" $v) | nindent 8 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "landfall.metadata" (dict "root" .) }}
rules:
  - apiGroups: [""]
    resources: [podtemplates]
    resourceNames: {{ toJson $templates }}
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Each Job's ticket. It goes when its Job does.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "landfall.metadata" (dict "root" .) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "landfall.serviceAccountName" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
