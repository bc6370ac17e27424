{{- /*
A pre-install hook runs before the release's Secret and ServiceAccount exist, and a pre-upgrade hook would see
the old ones. So the Job has a Secret of its own, and names a ServiceAccount only if the chart does not make it.
*/}}
{{- if and .Values.migration.enabled (not .Values.sqlite.enabled) }}
{{- $workload := include "shunter.workload" (list . "migrate" "" dict) | fromJson }}
{{- $both := list . $workload }}
{{- with .Values.database.url }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "shunter.metadata" (list $ $workload.name) | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  {{ quote $.Values.database.existingSecretKey }}: {{ b64enc . }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "shunter.metadata" (list . $workload.name) | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: {{ int .Values.migration.activeDeadlineSeconds }}
  template:
    metadata: {{- include "shunter.podMetadata" $both | nindent 6 }}
    spec:
      {{- include "shunter.podSpec" $both | nindent 6 }}
      {{- if not .Values.serviceAccount.create }}
      serviceAccountName: {{ include "shunter.serviceAccountName" . | quote }}
      {{- end }}
      restartPolicy: Never
      containers:
        - command: [shunter]
          args: [migrate]
          {{- include "shunter.container" $both | nindent 10 }}
          {{- include "shunter.environment" $both | nindent 10 }}
{{- end }}
