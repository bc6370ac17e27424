{{- $workload := include "shunter.workload" (list . "test" "" dict) | fromJson }}
{{- $both := list . $workload }}
{{- $metadata := include "shunter.podMetadata" $both | fromYaml }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "shunter.metadata" (list . $workload.name $metadata.labels) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    {{- toYaml $metadata.annotations | nindent 4 }}
spec:
  {{- include "shunter.podSpec" $both | nindent 2 }}
  serviceAccountName: {{ include "shunter.serviceAccountName" . | quote }}
  restartPolicy: Never
  containers:
    - command: [python, -c]
      args:
        - {{ .Files.Get "files/connection_test.py" | quote }}
        - http://{{ include "shunter.name" (list . "api") }}.{{ .Release.Namespace }}.svc:{{ int .Values.service.port }}
      {{- include "shunter.container" $both | nindent 6 }}
