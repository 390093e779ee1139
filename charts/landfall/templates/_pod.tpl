{{/*
What the server's pods and the pods of runs have in common. Both parts take a dict: "root"; "values", the chart's or
those of one of executor.templates; and "env", "mounts", "volumes" or "inits", the chart's own additions.
*/}}

{{- define "landfall.image" -}}
{{- $image := merge (dict) (.values.image | default dict) .root.Values.image -}}
image: {{ printf "%s:%s" (required "image.repository must name an image built from deploy/Dockerfile" $image.repository) ($image.tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- include "landfall.given" (dict "resources" .values.resources "securityContext" .root.Values.containerSecurityContext) }}
{{- end }}

{{/* On a read-only root the home is a volume, which starts as a copy of the image's. */}}
{{- define "landfall.copiesHome" -}}
{{- $isReadOnly := (.root.Values.containerSecurityContext | default dict).readOnlyRootFilesystem }}
{{- if and $isReadOnly (not (include "landfall.isMounted" (list .values "/home/atlantis"))) }}true{{ end }}
{{- end }}

{{- define "landfall.container" -}}
{{- $v := .values }}
{{- $env := .env | default dict }}
{{- range $name, $value := $v.environment }}
{{- $_ := set $env $name (dict "value" (include "landfall.text" $value)) }}
{{- end }}
{{- range $v.environmentSecrets }}
{{- $_ := set $env .name (dict "valueFrom" (dict "secretKeyRef" .secretKeyRef)) }}
{{- end }}
{{- $list := $v.environmentRaw | default list }}
{{- range $list }}{{ $_ := unset $env .name }}{{ end }}
{{- range $name, $source := $env }}{{ $list = append $list (set $source "name" $name) }}{{ end }}
{{- $from := list }}
{{- range $v.loadEnvFromSecrets }}{{ $from = append $from (dict "secretRef" (dict "name" .)) }}{{ end }}
{{- range $v.loadEnvFromConfigMaps }}{{ $from = append $from (dict "configMapRef" (dict "name" .)) }}{{ end }}
{{- $mounts := list (dict "name" "tmp" "mountPath" "/tmp") }}
{{- if include "landfall.copiesHome" . }}{{ $mounts = append $mounts (dict "name" "home" "mountPath" "/home/atlantis") }}{{ end }}
{{- if .root.Values.customPem }}
{{- $mounts = append $mounts (dict "name" "authorities" "mountPath" "/etc/ssl/certs/ca-certificates.crt" "subPath" "ca-certificates.crt" "readOnly" true) }}
{{- end }}
{{- include "landfall.image" . }}
{{- include "landfall.given" (dict "envFrom" $from) }}
{{- with $list }}
env:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumeMounts:
  {{- range concat $mounts (.mounts | default list) }}
  {{- if not (include "landfall.isMounted" (list $v .mountPath)) }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- range $v.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "landfall.pod" -}}
{{- $all := .root.Values }}
{{- $volumes := list (dict "name" "home" "emptyDir" dict) (dict "name" "tmp" "emptyDir" dict) }}
{{- with $all.customPem }}{{ $volumes = append $volumes (dict "name" "authorities" "secret" (dict "secretName" .)) }}{{ end }}
{{- $inits := concat (.values.initContainers | default list) (.inits | default list) }}
{{- if include "landfall.copiesHome" . }}
{{- $script := "set -o pipefail; tar -c --ignore-failed-read -C /home/atlantis . | tar -x --skip-old-files --no-same-owner -C /mnt" }}
{{- $copy := dict "name" "copy-home" "command" (list "bash" "-c" $script) "volumeMounts" (list (dict "name" "home" "mountPath" "/mnt")) }}
{{- $inits = prepend $inits (merge $copy (include "landfall.image" . | fromYaml)) }}
{{- end }}
{{- /* The default runAsNonRoot would keep a container that asks for root from starting. */}}
{{- $context := $all.statefulSet.securityContext | default dict }}
{{- range concat (list (dict "securityContext" $context) (dict "securityContext" $all.containerSecurityContext)) $inits (.values.extraContainers | default list) }}
{{- if eq (toString (.securityContext | default dict).runAsUser) "0" }}{{ $context = omit $context "runAsNonRoot" }}{{ end }}
{{- end }}
{{- $pullSecrets := list }}
{{- range $all.imagePullSecrets }}{{ $pullSecrets = append $pullSecrets (dict "name" .) }}{{ end }}
{{- $taken := dict }}
{{- range .values.extraVolumes }}{{ $_ := set $taken .name true }}{{ end -}}
enableServiceLinks: false
terminationGracePeriodSeconds: {{ $all.terminationGracePeriodSeconds | default 7200 | int }}
{{- include "landfall.given" (dict "securityContext" $context "imagePullSecrets" $pullSecrets "initContainers" $inits) }}
{{- include "landfall.given" (pick .values "hostNetwork" "nodeSelector" "tolerations" "affinity" "hostAliases" "dnsPolicy" "dnsConfig" "runtimeClassName" "priorityClassName") }}
volumes:
  {{- range concat $volumes (.volumes | default list) }}
  {{- if not (hasKey $taken .name) }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- range .values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
