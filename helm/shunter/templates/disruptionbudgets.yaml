{{- range include "shunter.workloads" . | fromJsonArray }}
{{- if .podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "shunter.metadata" (list $ .name) | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .podDisruptionBudget.maxUnavailable }}
  {{- /* No pod is ready while the database is away, and that must not block the drain of a node. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "shunter.selector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}
