{{/*
A workload is the API, one pool or one hook, with `defaults` filled in and these added:
  component  api, worker, runner, migrate or test
  pool       the pool's name, if it is one
  name       the name of its objects
  path       where its values are, for messages
Takes (list $ component pool values), and gives JSON.
*/}}
{{- define "shunter.workload" -}}
{{- $root := index . 0 }}{{ $component := index . 1 }}{{ $pool := index . 2 }}{{ $own := index . 3 | default dict }}
{{- $defaults := $root.Values.defaults }}
{{- $workload := dict "replicas" (ternary 1 2 $root.Values.sqlite.enabled) }}
{{- range list (pick $root.Values "image" "app" "settings") $defaults $own }}
  {{- $workload = mergeOverwrite $workload (deepCopy .) }}
{{- end }}
{{- range list "envFrom" "volumes" "volumeMounts" }}
  {{- $_ := set $workload . (concat (get $defaults . | default list) (get $own . | default list) | default list) }}
{{- end }}
{{- /* Kubernetes cannot apply a list that names a variable twice, so a pool's own replaces the default. */}}
{{- $env := $own.env | default list }}
{{- $ownNames := dict }}
{{- range $env }}{{ $_ := set $ownNames .name true }}{{ end }}
{{- range reverse ($defaults.env | default list) }}
  {{- if not (hasKey $ownNames .name) }}{{ $env = prepend $env . }}{{ end }}
{{- end }}
{{- $name := include "shunter.name" (list $root (list $component $pool | compact | join "-")) }}
{{- $path := empty $pool | ternary $component (printf "%ss.%s" $component $pool) }}
{{- mergeOverwrite $workload (dict "component" $component "pool" $pool "name" $name "path" $path "env" $env) | toJson }}
{{- end }}

{{/* Every workload that has a Deployment, the API first, as a JSON list. */}}
{{- define "shunter.workloads" -}}
{{- $all := list (include "shunter.workload" (list . "api" "" .Values.api)) }}
{{- if not .Values.sqlite.enabled }}
  {{- range $pool, $own := .Values.workers | default (dict "default" dict) }}
    {{- $all = append $all (include "shunter.workload" (list $ "worker" $pool $own)) }}
  {{- end }}
{{- end }}
{{- range $pool, $own := .Values.runners }}
  {{- $all = append $all (include "shunter.workload" (list $ "runner" $pool $own)) }}
{{- end -}}
[{{ join "," $all }}]
{{- end }}

{{/*
The secrets in use, by variable, as JSON. Each has the components that may read it, its `key`, and either
the name of an `existing` Secret or the `value` for the chart's own.
*/}}
{{- define "shunter.secrets" -}}
{{- $secrets := dict }}
{{- $apiKeys := empty .Values.auth.apiKeys | ternary "" (toJson .Values.auth.apiKeys) }}
{{- range list
  (list "SHUNTER_DATABASE_URL" .Values.database .Values.database.url (list "api" "worker" "migrate"))
  (list "SHUNTER_API_KEYS" .Values.auth $apiKeys (list "api"))
  (list "SHUNTER_RUNNER_KEY" .Values.runnerAuth .Values.runnerAuth.key (list "api" "worker" "runner"))
}}
  {{- $source := index . 1 }}{{ $value := index . 2 }}
  {{- if or $value $source.existingSecret }}
    {{- $_ := set $secrets (first .) (dict "value" $value "existing" $source.existingSecret "key" $source.existingSecretKey "readers" (last .)) }}
  {{- end }}
{{- end }}
{{- toJson $secrets }}
{{- end }}
