{{- if .Values.monitoring.dashboard.enabled }}
{{- $name := printf "%s-dashboard" (include "shunter.fullname" .) }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "shunter.metadata" (list . $name .Values.monitoring.dashboard.labels) | nindent 2 }}
data:
  shunter.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
