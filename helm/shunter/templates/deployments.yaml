{{- range $workload := include "shunter.workloads" . | fromJsonArray }}
{{- $both := list $ $workload }}
{{- $serves := ne .component "worker" }}
{{- $ownsSqlite := and $.Values.sqlite.enabled (eq .component "api") }}
{{- $delay := ternary (int .preStopDelay) 0 (and $serves (not $ownsSqlite)) }}
{{- if $ownsSqlite }}
  {{- $claim := dict "claimName" ($.Values.sqlite.existingClaim | default (include "shunter.fullname" $)) }}
  {{- $_ := set . "volumes" (append .volumes (dict "name" "data" "persistentVolumeClaim" $claim)) }}
  {{- $_ := set . "volumeMounts" (append .volumeMounts (dict "name" "data" "mountPath" "/data")) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "shunter.metadata" (list $ .name (include "shunter.selector" $both | fromYaml)) | nindent 2 }}
spec:
  {{- if not .autoscaling.enabled }}
  replicas: {{ int .replicas }}
  {{- end }}
  strategy:
    {{- if $ownsSqlite }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {{ toJson .rollingUpdate }}
    {{- end }}
  selector:
    matchLabels: {{- include "shunter.selector" $both | nindent 6 }}
  template:
    metadata: {{- include "shunter.podMetadata" $both | nindent 6 }}
    spec:
      {{- include "shunter.podSpec" $both | nindent 6 }}
      serviceAccountName: {{ include "shunter.serviceAccountName" $ | quote }}
      {{- /* The last 15 s are for stopping the jobs that outlast the grace and handing them back. */}}
      terminationGracePeriodSeconds: {{ add $delay (ceil .settings.shutdown_grace) 15 }}
      topologySpreadConstraints:
        {{- $byNode := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
        {{- range .topologySpreadConstraints | default (list $byNode) }}
        {{- $ownPods := dict "labelSelector" (dict "matchLabels" (include "shunter.selector" $both | fromYaml)) }}
        - {{ hasKey . "labelSelector" | ternary . (merge $ownPods .) | toJson }}
        {{- end }}
      containers:
        - command: [shunter]
          args: {{ include "shunter.arguments" $both }}
          {{- include "shunter.container" $both | nindent 10 }}
          {{- include "shunter.environment" $both | nindent 10 }}
          ports:
            {{- if $serves }}
            - {name: http, containerPort: 8000}
            {{- end }}
            - {name: metrics, containerPort: 9090}
          {{- /* The metrics port answers from a thread of its own, even while a train blocks the event loop. */}}
          {{- range $probe, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            httpGet: {path: {{ $path }}, port: metrics}
            {{- with get $workload $probe }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
          {{- if $delay }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ $delay }}}
          {{- end }}
{{- end }}
