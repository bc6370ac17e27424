{{- if .Values.ingress.enabled }}
{{- $api := include "shunter.workloads" . | fromJsonArray | first }}
{{- $limit := include "shunter.text" $api.settings.max_request_body_bytes }}
{{- /*
By default both nginx controllers stop at 1 MB and 60 s, which cuts off a batch, a long poll or a direct run.
Without request buffering, Shunter turns a stranger away before the body is uploaded.
*/}}
{{- $annotations := dict
  "nginx.ingress.kubernetes.io/proxy-body-size" $limit
  "nginx.ingress.kubernetes.io/proxy-read-timeout" "3600"
  "nginx.ingress.kubernetes.io/proxy-request-buffering" "off"
  "nginx.org/client-max-body-size" $limit
  "nginx.org/proxy-read-timeout" "3600s"
}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "shunter.metadata" (list . $api.name) | nindent 2 }}
  annotations: {{- mergeOverwrite $annotations .Values.ingress.annotations | toYaml | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $.Values.ingress.host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote .Values.ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ $api.name }}
                port: {name: http}
{{- end }}
