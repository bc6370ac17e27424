{{- /* No Service has the metrics port, so that no Ingress or load balancer can reach it. */}}
{{- range include "shunter.workloads" . | fromJsonArray }}
{{- if ne .component "worker" }}
{{- $service := eq .component "api" | ternary $.Values.service (dict "type" "ClusterIP" "port" 80) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "shunter.metadata" (list $ .name) | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector: {{- include "shunter.selector" (list $ .) | nindent 4 }}
  ports:
    - {name: http, port: {{ int $service.port }}, targetPort: http}
{{- end }}
{{- end }}
