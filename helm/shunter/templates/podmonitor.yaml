{{- if .Values.monitoring.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "shunter.metadata" (list . (include "shunter.fullname" .) .Values.monitoring.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "shunter.releaseSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.monitoring.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "shunter.prometheusJob" . | quote }}}
{{- end }}
