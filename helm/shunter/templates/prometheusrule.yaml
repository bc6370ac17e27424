{{- /* files/alerts.yaml, narrowed to this release and with the overrides applied. */}}
{{- if .Values.monitoring.alerts.enabled }}
{{- $job := printf "job=%q" (include "shunter.prometheusJob" .) }}
{{- $overrides := deepCopy .Values.monitoring.alerts.overrides }}
{{- $threshold := `> [0-9.]+\s*$` }}
{{- $rules := list }}
{{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups | first | pluck "rules" | first }}
  {{- $override := get $overrides .alert | default dict }}
  {{- $_ := unset $overrides .alert }}
  {{- $_ := set . "expr" (replace `job="shunter"` $job .expr) }}
  {{- $_ := set .labels "namespace" $.Release.Namespace }}
  {{- if hasKey $override "threshold" }}
    {{- if not (regexMatch $threshold .expr) }}
      {{- fail (printf "monitoring.alerts.overrides.%s: this alert has no threshold." .alert) }}
    {{- end }}
    {{- $_ := set . "expr" (regexReplaceAllLiteral $threshold .expr (printf "> %s" (include "shunter.text" $override.threshold))) }}
  {{- end }}
  {{- if dig "enabled" true $override }}
    {{- $rules = append $rules (mergeOverwrite . (pick $override "for" "labels" "annotations")) }}
  {{- end }}
{{- end }}
{{- with keys $overrides }}
  {{- fail (printf "monitoring.alerts.overrides: there is no alert called %s." (sortAlpha . | join " or ")) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "shunter.metadata" (list . (include "shunter.fullname" .) .Values.monitoring.alerts.labels) | nindent 2 }}
spec:
  groups:
    - name: shunter
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
