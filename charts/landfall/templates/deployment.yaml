{{- include "landfall.validate" . }}
{{- $v := .Values }}
{{- $files := include "landfall.files" . | fromJson }}
{{- $selector := include "landfall.selector" (list . "server") | fromYaml }}
{{- $checksum := dict "checksum/settings" (print (include "landfall.secrets" .) (include "landfall.texts" .) | sha256sum) }}
{{- $inherited := dict "app" (include "landfall.inheritedName" .) "release" .Release.Name }}
{{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" (dict "matchLabels" $selector) }}
apiVersion: apps/v1
kind: Deployment
{{ include "landfall.metadata" (dict "root" . "labels" $v.statefulSet.labels "annotations" $v.statefulSet.annotations) }}
spec:
  {{- if not $v.autoscaling.enabled }}
  replicas: {{ include "landfall.replicas" . }}
  {{- end }}
  strategy:
    {{- if include "landfall.isAlone" . }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict) $selector $v.podTemplate.labels $v.commonLabels $inherited | toJson }}
      annotations: {{ merge $checksum $v.podTemplate.annotations | toJson }}
    spec:
      serviceAccountName: {{ include "landfall.serviceAccountName" . | quote }}
      automountServiceAccountToken: {{ $v.serviceAccount.mount }}
      topologySpreadConstraints: {{ $v.topologySpreadConstraints | default (list $spread) | toJson }}
      {{- include "landfall.given" (pick $v.statefulSet "priorityClassName" "shareProcessNamespace") | indent 6 }}
      {{- include "landfall.pod" (dict "root" . "values" $v "volumes" $files.volumes "inits" $files.inits) | nindent 6 }}
      containers:
        - name: landfall
          {{- with $v.command }}
          command: {{ toJson . }}
          {{- end }}
          args: {{ prepend $v.extraArgs "server" | toJson }}
          ports:
            - name: atlantis
              containerPort: {{ include "landfall.port" . }}
          lifecycle: {{ $v.lifecycle | default (dict "preStop" (dict "exec" (dict "command" (list "sleep" "5")))) | toJson }}
          {{- $get := dict "port" (include "landfall.port" . | int) "scheme" (include "landfall.scheme" . | upper) }}
          {{- if has "HTTPS" (list $v.livenessProbe.scheme $v.readinessProbe.scheme) }}{{ $_ := set $get "scheme" "HTTPS" }}{{ end }}
          {{- if $v.livenessProbe.enabled }}
          startupProbe:
            httpGet: {{ merge (dict "path" "/healthz") $get | toJson }}
            periodSeconds: 2
            # An upgrade converts the database before the server listens.
            failureThreshold: 1800
          {{- end }}
          {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{- if (get $v $probe).enabled }}
          {{ $probe }}: {{ set (omit (get $v $probe) "enabled" "scheme") "httpGet" (merge (dict "path" $path) $get) | toJson }}
          {{- end }}
          {{- end }}
          {{- include "landfall.container" (dict "root" . "values" $v "env" (include "landfall.settings" . | fromJson) "mounts" $files.mounts) | nindent 10 }}
        {{- range $v.extraContainers }}
        - {{ toJson . }}
        {{- end }}
