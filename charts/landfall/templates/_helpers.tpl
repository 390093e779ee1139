{{- define "landfall.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Short enough to take a suffix. */}}
{{- define "landfall.fullname" -}}
{{- $name := include "landfall.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/*
The name and the full name that Atlantis's chart would give this release, for what other systems know by them. A
release that is named after Landfall was never Atlantis's.
*/}}
{{- define "landfall.inheritedName" -}}
{{ .Values.nameOverride | default (contains .Chart.Name .Release.Name | ternary .Chart.Name "atlantis") | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "landfall.inheritedFullname" -}}
{{- $name := include "landfall.inheritedName" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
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
  {{- with merge (dict) (.annotations | default dict) .root.Values.extraAnnotations }}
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

{{/* Whether there is one replica, on SQLite's volume. */}}
{{- define "landfall.isAlone" -}}
{{ if or .Values.database.takeOver (not (include "landfall.hasPostgres" .)) }}true{{ end }}
{{- end }}

{{- define "landfall.hasPods" -}}
{{ if eq .Values.executor.type "kubernetes" }}true{{ end }}
{{- end }}

{{- define "landfall.hasBasicAuth" -}}
{{ if or .Values.basicAuthSecretName .Values.basicAuth.password }}true{{ end }}
{{- end }}

{{- define "landfall.hasIngress" -}}
{{- $isDescribed := or .host .hosts .paths .annotations }}
{{- if kindIs "bool" .enabled | ternary .enabled $isDescribed }}true{{ end }}
{{- end }}

{{- define "landfall.replicas" -}}
{{ kindIs "invalid" .Values.replicaCount | ternary (include "landfall.isAlone" . | empty | ternary 2 1) (int .Values.replicaCount) }}
{{- end }}

{{- define "landfall.port" -}}
{{ .Values.containerPort | default (int .Values.service.targetPort) | default 4141 | int }}
{{- end }}

{{/* Where the Service sends. If the server has left 4141 and is not alone in its pod, a proxy may have taken that. */}}
{{- define "landfall.targetPort" -}}
{{- $hasSidecar := .Values.extraContainers }}
{{- range .Values.initContainers }}{{ $hasSidecar = or $hasSidecar .restartPolicy }}{{ end }}
{{- .Values.service.targetPort | default (empty $hasSidecar | ternary (include "landfall.port" . | int) 4141) }}
{{- end }}

{{/* Whether the pods of runs need a Service of their own, since they could not sign in to a proxy. */}}
{{- define "landfall.hasDirectService" -}}
{{- $isDirect := has (include "landfall.targetPort" .) (list (include "landfall.port" .) "atlantis") }}
{{- if and (include "landfall.hasPods" .) (not $isDirect) }}true{{ end }}
{{- end }}

{{- define "landfall.scheme" -}}
{{ empty .Values.tlsSecretName | ternary "http" "https" }}
{{- end }}

{{/* Takes (dict "root" $), and perhaps "suffix". */}}
{{- define "landfall.serviceUrl" -}}
{{- $name := list (include "landfall.fullname" .root) .suffix | compact | join "-" }}
{{- include "landfall.scheme" .root }}://{{ $name }}.{{ .root.Release.Namespace }}.svc:{{ .root.Values.service.port }}
{{- end }}

{{- define "landfall.url" -}}
{{- $ingress := .Values.ingress }}
{{- $host := $ingress.host | default ($ingress.hosts | first | default dict).host }}
{{- $route := .Values.route.main | default dict }}
{{- if .Values.atlantisUrl }}{{ .Values.atlantisUrl }}
{{- else if and $host (include "landfall.hasIngress" $ingress) }}{{ empty $ingress.tls | ternary "http" "https" }}://{{ $host }}
{{- else if and $route.enabled $route.hostnames }}https://{{ tpl (first $route.hostnames) . }}
{{- else }}{{ include "landfall.serviceUrl" (dict "root" .) }}
{{- end }}
{{- end }}

{{/* Cloud identities are bound to this name, so a release keeps the account that it has under this chart's full name. */}}
{{- define "landfall.serviceAccountName" -}}
{{- $own := include "landfall.fullname" . }}
{{- if .Values.serviceAccount.name }}{{ .Values.serviceAccount.name }}
{{- else if not .Values.serviceAccount.create }}default
{{- else if and .Release.IsUpgrade (lookup "v1" "ServiceAccount" .Release.Namespace $own) }}{{ $own }}
{{- else }}{{ include "landfall.inheritedFullname" . }}
{{- end }}
{{- end }}

{{- define "landfall.allowlist" -}}
{{ .Values.orgAllowlist | default .Values.orgWhitelist }}
{{- end }}

{{- define "landfall.hasVolume" -}}
{{ if or .Values.volumeClaim.enabled .Values.dataStorage }}true{{ end }}
{{- end }}

{{- define "landfall.dataStorage" -}}
{{ .Values.dataStorage | default .Values.volumeClaim.dataStorage }}
{{- end }}

{{/* Takes (list VALUES PATH): whether the operator mounts something there. */}}
{{- define "landfall.isMounted" -}}
{{- range (first .).extraVolumeMounts }}{{ if eq (clean .mountPath) (clean (last $)) }}true{{ end }}{{ end }}
{{- end }}

{{/* What the chart's ConfigMap holds, as JSON. */}}
{{- define "landfall.texts" -}}
{{- $v := .Values }}
{{- $copy := "#!/bin/sh\ninstall -m 600 /etc/.gitconfig /home/atlantis/.gitconfig\n" }}
{{- $all := dict
  "repos.yaml" $v.repoConfig "init-config.sh" (and $v.initConfig.enabled $v.initConfig.script)
  "gitconfig.sh" (and (not $v.gitconfigReadOnly) (or $v.gitconfig $v.gitconfigSecretName) $copy) }}
{{- range $key, $text := $all }}{{ if not $text }}{{ $_ := unset $all $key }}{{ end }}{{ end }}
{{- toJson $all }}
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
{{- range $name, $encoded := $v.serviceAccountSecrets }}{{ $_ := set $given (print "account_" $name) $encoded }}{{ end }}
{{- toJson $given }}
{{- end }}
