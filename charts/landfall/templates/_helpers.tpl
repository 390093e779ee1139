{{- define "landfall.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Short enough to take a suffix. */}}
{{- define "landfall.fullname" -}}
{{- $name := include "landfall.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "landfall.selector" -}}
app.kubernetes.io/name: {{ include "landfall.name" (first .) | quote }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (dict "root" $), and perhaps "suffix" or "name", "component", "labels" and "annotations". */}}
{{- define "landfall.metadata" -}}
{{- $selector := include "landfall.selector" (list .root (.component | default "server")) | fromYaml }}
{{- $own := dict "app.kubernetes.io/version" .root.Chart.AppVersion "app.kubernetes.io/managed-by" .root.Release.Service -}}
metadata:
  name: {{ .name | default (list (include "landfall.fullname" .root) .suffix | compact | join "-") | quote }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{ merge $selector (.labels | default dict) .root.Values.commonLabels $own | toJson }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}

{{/* A value as text. `toString` would print a large number with an exponent. */}}
{{- define "landfall.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{/* Prints the entries of a dict that are not empty. */}}
{{- define "landfall.given" -}}
{{- range $key, $value := . }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "landfall.hasPostgres" -}}
{{ if or .Values.database.url .Values.database.secretName }}true{{ end }}
{{- end }}

{{- define "landfall.hasPods" -}}
{{ if eq .Values.executor.type "kubernetes" }}true{{ end }}
{{- end }}

{{- define "landfall.hasBasicAuth" -}}
{{ if or .Values.basicAuthSecretName .Values.basicAuth.password }}true{{ end }}
{{- end }}

{{- define "landfall.hasIngress" -}}
{{- $isDescribed := or .host .hosts .annotations }}
{{- if kindIs "bool" .enabled | ternary .enabled $isDescribed }}true{{ end }}
{{- end }}

{{- define "landfall.replicas" -}}
{{ kindIs "invalid" .Values.replicaCount | ternary (include "landfall.hasPostgres" . | empty | ternary 1 2) (int .Values.replicaCount) }}
{{- end }}

{{- define "landfall.port" -}}
{{ .Values.containerPort | default .Values.service.targetPort | int }}
{{- end }}

{{- define "landfall.scheme" -}}
{{ empty .Values.tlsSecretName | ternary "http" "https" }}
{{- end }}

{{- define "landfall.serviceUrl" -}}
{{ include "landfall.scheme" . }}://{{ include "landfall.fullname" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end }}

{{- define "landfall.url" -}}
{{- $ingress := .Values.ingress }}
{{- $host := $ingress.host | default ($ingress.hosts | first | default dict).host }}
{{- $route := .Values.route.main | default dict }}
{{- if .Values.atlantisUrl }}{{ .Values.atlantisUrl }}
{{- else if and $host (include "landfall.hasIngress" $ingress) }}{{ empty $ingress.tls | ternary "http" "https" }}://{{ $host }}
{{- else if and $route.enabled $route.hostnames }}https://{{ first $route.hostnames }}
{{- else }}{{ include "landfall.serviceUrl" . }}
{{- end }}
{{- end }}

{{- define "landfall.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "landfall.fullname" .) "default") }}
{{- end }}

{{/* What the chart's own Secret holds, as JSON. */}}
{{- define "landfall.secrets" -}}
{{- $v := .Values }}
{{- $all := dict
  "github_token" $v.github.token "github_secret" ($v.github.secret | default $v.githubApp.secret) "key.pem" $v.githubApp.key
  "gitlab_token" $v.gitlab.token "gitlab_secret" $v.gitlab.secret "gitea_token" $v.gitea.token "gitea_secret" $v.gitea.secret
  "database_url" $v.database.url "encryption_key" $v.encryption.key "apisecret" $v.api.secret
  "username" (empty $v.basicAuth.password | ternary "" ($v.basicAuth.username | default "atlantis")) "password" $v.basicAuth.password
  "atlantis.yaml" $v.config "gitconfig" $v.gitconfig "netrc" $v.netrc "aws_credentials" $v.aws.credentials "aws_config" $v.aws.config }}
{{- $given := dict }}
{{- range $key, $value := $all }}
{{- if $value }}{{ $_ := set $given $key (include "landfall.text" $value | b64enc) }}{{ end }}
{{- end }}
{{- toJson $given }}
{{- end }}
