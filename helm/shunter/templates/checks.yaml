{{- /* Makes no object. It refuses values that fit the schema but cannot work, and names all of them at once. */}}
{{- $problems := list }}
{{- $values := .Values }}
{{- $workloads := include "shunter.workloads" . | fromJsonArray }}
{{- $api := first $workloads }}
{{- $secrets := include "shunter.secrets" . | fromJson }}
{{- $policy := $values.networkPolicy }}
{{- $monitoring := $values.monitoring }}

{{- /* Each check is a condition, and what to say if it holds. */}}
{{- $checks := list
  (list (not (and $values.image.repository $values.image.tag))
    "image.repository and image.tag are required: the image that holds Shunter and your trains.")
  (list (not (regexMatch "^[a-z][a-z0-9-]*$" $api.name))
    "A Service's name starts with a letter and has no dot. Rename the release, or set fullnameOverride.")
  (list (not (or $values.sqlite.enabled $secrets.SHUNTER_DATABASE_URL))
    "A database is required: set database.existingSecret or database.url, or sqlite.enabled to try Shunter out.")
  (list (and $values.sqlite.enabled $secrets.SHUNTER_DATABASE_URL)
    "sqlite.enabled cannot be combined with database.url or database.existingSecret.")
  (list (and $values.database.url (not (regexMatch "^postgres(ql)?://" (trim $values.database.url))))
    "database.url must start with postgres:// or postgresql://. For SQLite, set sqlite.enabled.")
  (list (and $values.sqlite.enabled (or (gt (int $api.replicas) 1) $api.autoscaling.enabled $values.workers))
    "SQLite serves one pod only: for more replicas, autoscaling or workers, use Postgres.")
  (list (not (or $secrets.SHUNTER_API_KEYS $api.settings.jwt_jwks_url))
    "The API admits nobody without keys: set auth.existingSecret, auth.apiKeys or settings.jwt_jwks_url.")
  (list (has (list $api.settings.jwt_issuer $api.settings.jwt_audience $api.settings.jwt_jwks_url | compact | len) (list 1 2))
    "settings.jwt_issuer, jwt_audience and jwt_jwks_url go together: set all three.")
  (list (and $values.runners (not $secrets.SHUNTER_RUNNER_KEY))
    "runners need a key: set runnerAuth.existingSecret or runnerAuth.key.")
  (list (and $values.database.url $values.database.existingSecret)
    "Set database.url or database.existingSecret, not both.")
  (list (and $values.auth.apiKeys $values.auth.existingSecret)
    "Set auth.apiKeys or auth.existingSecret, not both.")
  (list (and $values.runnerAuth.key $values.runnerAuth.existingSecret)
    "Set runnerAuth.key or runnerAuth.existingSecret, not both.")
  (list (and $values.ingress.enabled (not $values.ingress.host))
    "ingress.enabled needs ingress.host.")
  (list (and $policy.enabled (not $policy.apiFrom))
    "networkPolicy.apiFrom is empty, so no caller could reach the API.")
  (list (and $policy.enabled $monitoring.podMonitor.enabled (not $policy.metricsFrom))
    "networkPolicy.metricsFrom is empty, so Prometheus could not scrape the pods.")
  (list (and $monitoring.alerts.enabled (not (or $monitoring.podMonitor.enabled $monitoring.job)))
    "monitoring.alerts need metrics: set monitoring.podMonitor.enabled, or monitoring.job to your own scrape job.")
}}

{{- range $workloads }}
  {{- $scaling := .autoscaling }}
  {{- $byCpu := and $scaling.enabled (eq $scaling.metric "cpu") }}
  {{- $byQueue := and $scaling.enabled (eq $scaling.metric "queue") }}
  {{- $checks = concat $checks (list
    (list (not .app)
      "app is required: MODULE:APP, such as trains:app, or shunter.demo:app to try Shunter out.")
    (list (gt (len .pool) 63)
      (printf "%s: a pool's name is a label, which holds at most 63 characters." .path))
    (list (and .trains (ne .component "worker"))
      (printf "%s: only a worker pool takes `trains`." .path))
    (list (lt (int64 .settings.max_request_body_bytes) (mul 4 .settings.max_input_json_bytes))
      "settings.max_request_body_bytes must be at least 4 times settings.max_input_json_bytes.")
    (list (and $scaling.enabled (gt (int $scaling.minReplicas) (int $scaling.maxReplicas)))
      (printf "%s.autoscaling: minReplicas is above maxReplicas." .path))
    (list (and $byCpu (not $scaling.minReplicas))
      (printf "%s.autoscaling: only the metric `queue` can scale to 0." .path))
    (list (and $byCpu (not (or (dig "resources" "requests" "cpu" "" .) (dig "resources" "limits" "cpu" "" .))))
      (printf "%s.autoscaling: scaling by CPU needs resources.requests.cpu." .path))
    (list (and $byQueue (ne .component "worker"))
      (printf "%s.autoscaling: only a worker pool can scale by `queue`." .path))
    (list (and $byQueue (not (and $monitoring.prometheusUrl (or $monitoring.podMonitor.enabled $monitoring.job))))
      "Scaling by `queue` needs monitoring.prometheusUrl, and monitoring.podMonitor.enabled or monitoring.job.")
  ) }}
  {{- $workload := . }}
  {{- range .env }}
    {{- $setting := trimPrefix "SHUNTER_" .name | lower }}
    {{- $checks = append $checks (list
      (and (hasPrefix "SHUNTER_" .name) (or (hasKey $workload.settings $setting) (has $setting (list "database_url" "api_keys" "runner_key"))))
      (printf "env: the chart sets %s. Give it under settings, database, auth or runnerAuth." .name)
    ) }}
  {{- end }}
{{- end }}

{{- range $checks }}
  {{- if first . }}{{ $problems = append $problems (last .) }}{{ end }}
{{- end }}
{{- with $problems }}
  {{- fail (printf "These values cannot work:\n- %s" (uniq . | join "\n- ")) }}
{{- end }}
