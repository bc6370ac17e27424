# An install needs `image`, `app`, a database (or `sqlite.enabled`) and `auth`.

# Your trains on top of Shunter's image. The tag may end in a digest: "1.4@sha256:...".
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# MODULE:APP, as `shunter serve` takes it. `shunter.demo:app` is in every image.
app: ""

# Shunter's settings by name, each of which becomes a SHUNTER_* variable. The chart itself reads these four.
settings:
  shutdown_grace: 30
  worker_concurrency: 100
  max_request_body_bytes: 8388608
  max_input_json_bytes: 262144

# A Postgres URL, or a Secret that holds one.
database:
  url: ""
  existingSecret: ""
  existingSecretKey: database-url

# For trying Shunter out: one pod, which is both API and worker, with its database on a volume.
sqlite:
  enabled: false
  size: 1Gi
  storageClass: ""
  existingClaim: ""

# API keys, or a Secret that holds them as JSON. For JWTs, give `settings.jwt_*` as well or instead.
auth:
  # - {name: billing, key_sha256: ..., roles: [crm]}
  apiKeys: []
  existingSecret: ""
  existingSecretKey: api-keys

# The key that signs requests to `runners`, or a Secret that holds it.
runnerAuth:
  key: ""
  existingSecret: ""
  existingSecretKey: runner-key

# The API and each pool take anything under `defaults`, and their own `image`, `app` and `settings`.
api: {}

# Worker pools by name. With none given there is one, `default`. A pool without `trains` runs every train.
#   reports:
#     trains: [reports.render]
#     settings: {worker_concurrency: 4}
workers: {}

# Pools of `shunter runner` by name. Every pod finds the pool `gpu` at $RUNNER_GPU_URL.
runners: {}

# What the API and each pool start from. Their maps merge into these. Their `env`, `envFrom`, `volumes` and
# `volumeMounts` add to these, and any other list replaces.
defaults:
  # replicas: 2, or 1 with SQLite. Ignored under autoscaling.
  autoscaling:
    enabled: false
    # `cpu` makes a HorizontalPodAutoscaler. `queue`, for workers, makes a KEDA ScaledObject and may go down to 0.
    metric: cpu
    minReplicas: 2
    maxReplicas: 10
    targetCPUUtilization: 70
    # jobsPerReplica: jobs that run or lack only a slot, for each pod, by default its `worker_concurrency`.
  # Where a node cannot hold an old and a new pod at once, as with one GPU, allow one to be unavailable.
  rollingUpdate:
    maxSurge: 25%
    maxUnavailable: 0
  podDisruptionBudget:
    enabled: false
    maxUnavailable: 1
  # Seconds for which a stopping API or runner pod goes on serving, while proxies stop sending to it.
  preStopDelay: 10
  # No limits, since only you know what your trains need.
  resources:
    requests:
      cpu: 250m
      memory: 192Mi
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # When empty, a pool's pods prefer different nodes.
  topologySpreadConstraints: []
  priorityClassName: ""
  runtimeClassName: ""
  automountServiceAccountToken: false
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile:
      type: RuntimeDefault
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
  startupProbe: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 150}
  livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
  readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}

# Runs `shunter migrate` before each install and upgrade, in a pod made from `defaults`.
migration:
  enabled: true
  activeDeadlineSeconds: 600

serviceAccount:
  create: true
  name: ""
  annotations: {}

# "::" on an IPv6 cluster.
listenAddress: 0.0.0.0

service:
  type: ClusterIP
  port: 80
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

# Limits what may connect to the pods. What trains connect to is left open.
networkPolicy:
  enabled: false
  # Peers, as in a NetworkPolicy's `from`, that may call the API and that may scrape metrics.
  apiFrom: []
  metricsFrom: []

monitoring:
  # The `job` label of this release's series, which alerts and KEDA select by. By default NAMESPACE/FULLNAME.
  job: ""
  # Where KEDA asks for the queue's depth.
  prometheusUrl: ""
  # If that needs credentials: a KEDA TriggerAuthentication, and its modes, such as "bearer".
  prometheusAuth:
    triggerAuthentication: ""
    modes: ""
  podMonitor:
    enabled: false
    interval: 15s
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # ShunterBacklogOld: {threshold: 1800, for: 15m, labels: {severity: warning}}
    # ShunterHooksSlow: {enabled: false}
    overrides: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

fullnameOverride: ""
