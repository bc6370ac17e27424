{{- $data := dict }}
{{- range include "shunter.secrets" . | fromJson }}
  {{- if .value }}{{ $_ := set $data .key (b64enc .value) }}{{ end }}
{{- end }}
{{- if $data }}
apiVersion: v1
kind: Secret
metadata: {{- include "shunter.metadata" (list . (include "shunter.fullname" .)) | nindent 2 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
