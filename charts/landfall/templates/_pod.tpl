{{/*
What the server's pods and the pods of runs have in common. Both parts take a dict: "root"; "values", the chart's or
those of one of executor.templates; and "env", "mounts" or "volumes", the chart's own additions.
*/}}

{{- define "landfall.container" -}}
{{- $v := .values }}
{{- $image := merge (dict) ($v.image | default dict) .root.Values.image }}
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
{{- $mounts := list (dict "name" "home" "mountPath" "/home/atlantis") (dict "name" "tmp" "mountPath" "/tmp") }}
{{- if .root.Values.customPem }}
{{- $mounts = append $mounts (dict "name" "authorities" "mountPath" "/etc/ssl/certs/ca-certificates.crt" "subPath" "ca-certificates.crt" "readOnly" true) }}
{{- end }}
{{- $taken := dict }}
{{- range $v.extraVolumeMounts }}{{ $_ := set $taken .mountPath true }}{{ end -}}
image: {{ printf "%s:%s" (required "image.repository must name an image built from deploy/Dockerfile" $image.repository) ($image.tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- include "landfall.given" (dict "envFrom" $from "resources" $v.resources "securityContext" .root.Values.containerSecurityContext) }}
{{- with $list }}
env:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumeMounts:
  {{- range concat $mounts (.mounts | default list) }}
  {{- if not (hasKey $taken .mountPath) }}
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
{{- $pullSecrets := list }}
{{- range $all.imagePullSecrets }}{{ $pullSecrets = append $pullSecrets (dict "name" .) }}{{ end }}
{{- $taken := dict }}
{{- range .values.extraVolumes }}{{ $_ := set $taken .name true }}{{ end -}}
enableServiceLinks: false
terminationGracePeriodSeconds: {{ $all.terminationGracePeriodSeconds | default 7200 | int }}
{{- include "landfall.given" (dict "securityContext" $all.statefulSet.securityContext "imagePullSecrets" $pullSecrets) }}
{{- include "landfall.given" (pick .values "initContainers" "nodeSelector" "tolerations" "affinity" "hostAliases" "dnsPolicy" "dnsConfig" "runtimeClassName" "priorityClassName") }}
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
