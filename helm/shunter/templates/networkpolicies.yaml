{{- if .Values.networkPolicy.enabled }}
{{- $release := include "shunter.releaseSelector" . | fromYaml }}
{{- $peers := dict }}
{{- range $name, $components := dict "api" (list "api" "worker" "test") "runner" (list "api" "worker") }}
  {{- $among := dict "key" "app.kubernetes.io/component" "operator" "In" "values" $components }}
  {{- $_ := set $peers $name (list (dict "podSelector" (dict "matchLabels" $release "matchExpressions" (list $among)))) }}
{{- end }}
{{- $_ := set $peers "api" (concat $peers.api .Values.networkPolicy.apiFrom) }}
{{- range include "shunter.workloads" . | fromJsonArray }}
{{- /* A rule with an empty `from` would admit everyone, so a port without peers gets no rule. */}}
{{- $rules := list }}
{{- with get $peers .component }}
  {{- $rules = append $rules (dict "from" . "ports" (list (dict "port" 8000))) }}
{{- end }}
{{- if $.Values.networkPolicy.metricsFrom }}
  {{- $rules = append $rules (dict "from" $.Values.networkPolicy.metricsFrom "ports" (list (dict "port" 9090))) }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "shunter.metadata" (list $ .name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "shunter.selector" (list $ .) | nindent 6 }}
  policyTypes: [Ingress]
  ingress: {{- toYaml $rules | nindent 4 }}
{{- end }}
{{- end }}
