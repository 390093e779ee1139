{{- $name := include "landfall.fullname" . }}
{{- $scaling := .Values.autoscaling }}
{{- if and .Values.podDisruptionBudget.enabled (or $scaling.enabled (gt (include "landfall.replicas" . | int) 1)) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "landfall.metadata" (dict "root" .) }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "landfall.selector" (list . "server") | nindent 6 }}
{{- end }}
{{- /* A replica that is removed takes its warm caches with it, so they go slowly. */}}
{{- $behavior := dict "scaleDown" (dict "stabilizationWindowSeconds" 900 "policies" (list (dict "type" "Pods" "value" 1 "periodSeconds" 300))) }}
{{- if and $scaling.enabled (eq $scaling.kind "keda") }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "landfall.metadata" (dict "root" .) }}
spec:
  scaleTargetRef:
    name: {{ quote $name }}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{ toJson $behavior }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling.prometheusUrl must be set for keda" $scaling.prometheusUrl | quote }}
        threshold: {{ quote $scaling.runsPerReplica }}
        {{- $prefix := .Values.environment.ATLANTIS_STATS_NAMESPACE | default "atlantis" }}
        {{- $series := printf "{queue=\"runs\",namespace=%q,service=%q}" .Release.Namespace $name }}
        query: {{ printf "max(%s_queue_depth%s + %s_queue_in_progress%s)" $prefix $series $prefix $series | quote }}
{{- else if $scaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "landfall.metadata" (dict "root" .) }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ quote $name }}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  behavior: {{ toJson $behavior }}
  metrics:
    - type: External
      external:
        metric:
          name: {{ quote $scaling.externalMetric }}
        target:
          type: AverageValue
          averageValue: {{ quote $scaling.runsPerReplica }}
{{- end }}
