{{/* Each template here takes (list $ workload). */}}

{{- define "shunter.podMetadata" -}}
{{- $root := first . }}{{ $workload := last . }}
{{- $values := list }}
{{- range include "shunter.secrets" $root | fromJson }}
  {{- if has $workload.component .readers }}{{ $values = append $values .value }}{{ end }}
{{- end -}}
labels: {{- merge (include "shunter.selector" . | fromYaml) $workload.podLabels | toYaml | nindent 2 }}
{{- /* Settings are in the pod itself. This rolls it when a secret that it reads changes too. */}}
annotations: {{- merge (dict "checksum/secrets" (toJson $values | sha256sum)) $workload.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{/* What every pod's spec has, apart from its container. */}}
{{- define "shunter.podSpec" -}}
{{- $root := first . }}{{ $workload := last . -}}
{{- /* A Service called shunter would otherwise add variables such as SHUNTER_PORT. */ -}}
enableServiceLinks: false
automountServiceAccountToken: {{ $workload.automountServiceAccountToken }}
securityContext: {{- toYaml $workload.podSecurityContext | nindent 2 }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $field, $value := pick $workload "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
volumes: {{- prepend $workload.volumes (dict "name" "tmp" "emptyDir" dict) | toYaml | nindent 2 }}
{{- end }}

{{/* What every container has, apart from its command and environment. */}}
{{- define "shunter.container" -}}
{{- $workload := last . -}}
name: {{ $workload.component }}
image: {{ printf "%s:%s" $workload.image.repository $workload.image.tag | quote }}
imagePullPolicy: {{ $workload.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml $workload.securityContext | nindent 2 }}
resources: {{- toYaml $workload.resources | nindent 2 }}
volumeMounts: {{- prepend $workload.volumeMounts (dict "name" "tmp" "mountPath" "/tmp") | toYaml | nindent 2 }}
{{- end }}

{{- define "shunter.environment" -}}
{{- $root := first . }}{{ $workload := last . }}
{{- $migrating := eq $workload.component "migrate" -}}
env:
  {{- range $variable, $secret := include "shunter.secrets" $root | fromJson }}
  {{- if has $workload.component $secret.readers }}
  - name: {{ $variable }}
    valueFrom:
      secretKeyRef:
        name: {{ $secret.existing | default (ternary $workload.name (include "shunter.fullname" $root) $migrating) | quote }}
        key: {{ $secret.key | quote }}
  {{- end }}
  {{- end }}
  {{- if and $root.Values.sqlite.enabled (eq $workload.component "api") }}
  - name: SHUNTER_DATABASE_URL
    value: sqlite:////data/shunter.db
  {{- end }}
  {{- range $name, $value := $workload.settings }}
  - name: SHUNTER_{{ upper $name }}
    value: {{ include "shunter.text" $value | quote }}
  {{- end }}
  {{- /* Runners get these too, since they import the module that reads them. */}}
  {{- range $pool, $_ := $root.Values.runners }}
  - name: {{ include "shunter.runnerVariable" (dict "pool" $pool) }}
    value: http://{{ include "shunter.name" (list $root (printf "runner-%s" $pool)) }}.{{ $root.Release.Namespace }}.svc
  {{- end }}
  {{- with $workload.env }}{{ toYaml . | nindent 2 }}{{ end }}
{{- with $workload.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "shunter.arguments" -}}
{{- $root := first . }}{{ $workload := last . }}
{{- $http := list "--host" $root.Values.listenAddress "--port" "8000" }}
{{- $metrics := list "--metrics-host" $root.Values.listenAddress "--metrics-port" "9090" }}
{{- $arguments := list }}
{{- if eq $workload.component "api" }}
  {{- $arguments = concat (list "serve" $workload.app) $http $metrics }}
  {{- if not $root.Values.sqlite.enabled }}{{ $arguments = append $arguments "--no-worker" }}{{ end }}
{{- else if eq $workload.component "worker" }}
  {{- $arguments = concat (list "worker" $workload.app) $metrics }}
  {{- range $workload.trains }}{{ $arguments = concat $arguments (list "--train" .) }}{{ end }}
{{- else }}
  {{- $arguments = concat (list "runner" $workload.app) $http $metrics }}
{{- end }}
{{- toJson $arguments }}
{{- end }}
