{{- define "shunter.fullname" -}}
{{- if .Values.fullnameOverride }}{{ .Values.fullnameOverride }}
{{- else if contains "shunter" .Release.Name }}{{ .Release.Name }}
{{- else }}{{ .Release.Name }}-shunter
{{- end }}
{{- end }}

{{/*
The release's name and a suffix, in at most `limit` characters. A longer one is cut, and a digest keeps it unique.
Takes (list $ suffix limit).
*/}}
{{- define "shunter.nameWithin" -}}
{{- $release := include "shunter.fullname" (first .) }}{{ $suffix := index . 1 }}{{ $limit := last . }}
{{- $whole := printf "%s-%s" $release $suffix }}
{{- if le (len $whole) $limit }}{{ $whole }}
{{- else }}
  {{- $tail := regexReplaceAll "-+$" (trunc 30 $suffix) "" }}
  {{- $head := regexReplaceAll "[-.]+$" (trunc (sub $limit (len $tail) | add -10 | int) $release) "" }}
  {{- printf "%s-%s-%s" $head (sha256sum $whole | trunc 8) $tail }}
{{- end }}
{{- end }}

{{/* Takes (list $ suffix). Services, and the labels that Kubernetes makes of these names, allow 63 characters. */}}
{{- define "shunter.name" -}}
{{ include "shunter.nameWithin" (append . 59) }}
{{- end }}

{{- define "shunter.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (ternary (include "shunter.fullname" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{- define "shunter.prometheusJob" -}}
{{ .Values.monitoring.job | default (printf "%s/%s" .Release.Namespace (include "shunter.fullname" .)) }}
{{- end }}

{{- define "shunter.releaseSelector" -}}
app.kubernetes.io/name: shunter
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ workload). */}}
{{- define "shunter.selector" -}}
{{- $workload := last . -}}
{{ include "shunter.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ $workload.component }}
{{- with $workload.pool }}
shunter/pool: {{ quote . }}
{{- end }}
{{- end }}

{{/* Takes (list $ name), or (list $ name labels). */}}
{{- define "shunter.metadata" -}}
{{- $root := first . -}}
{{- $labels := include "shunter.releaseSelector" $root | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- $_ := set $labels "helm.sh/chart" (printf "shunter-%s" $root.Chart.Version | replace "+" "_") -}}
name: {{ index . 1 | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- merge $labels (slice . 2 | first | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "shunter.runnerVariable" -}}
RUNNER_{{ .pool | upper | replace "-" "_" }}_URL
{{- end }}

{{/* A value as text. Helm reads numbers as floats, and would print 8388608 as 8.388608e+06. */}}
{{- define "shunter.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}
