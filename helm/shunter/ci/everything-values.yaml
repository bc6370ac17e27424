# Every optional object, several pools, and secrets that the chart makes.
image: {repository: example.com/trains, tag: "1.0"}
imagePullSecrets: [{name: registry}]
app: trains:app
settings:
  shutdown_grace: 44.5
  max_request_body_bytes: 33554432
database:
  url: postgres://shunter:p%40ss@postgres.example.com:5432/shunter
auth:
  apiKeys:
    - {name: tester, key: a-key-for-the-chart-tests-0123456789, roles: [operator]}
runnerAuth:
  key: a-runner-key-for-the-chart-tests-0123456789
defaults:
  podDisruptionBudget: {enabled: true}
  env:
    - {name: REGION, value: north}
    - {name: TIER, value: standard}
api:
  autoscaling: {enabled: true}
workers:
  orders:
    trains: [orders.total, orders.render]
    autoscaling: {enabled: true, metric: queue, minReplicas: 0}
  reports:
    trains: [reports.build]
    replicas: 0
    settings: {worker_concurrency: 4, shutdown_grace: 600}
    podDisruptionBudget: {enabled: false}
    resources:
      limits: {memory: 4Gi}
    env: [{name: TIER, value: large}]
    nodeSelector: {size: large}
    tolerations: [{key: reports, operator: Exists}]
    topologySpreadConstraints:
      - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}
runners:
  big-gpu:
    image: {tag: 1.0-cuda}
    replicas: 1
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    runtimeClassName: nvidia
    resources:
      limits: {nvidia.com/gpu: 1}
serviceAccount:
  annotations: {example.com/role: shunter}
ingress: {enabled: true, className: nginx, host: jobs.example.com, tlsSecret: jobs-tls}
networkPolicy:
  enabled: true
  apiFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
monitoring:
  prometheusUrl: http://prometheus.monitoring.svc:9090
  prometheusAuth: {triggerAuthentication: prometheus, modes: bearer}
  podMonitor: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true}
  alerts:
    enabled: true
    overrides:
      ShunterBacklogOld: {threshold: 1800, for: 15m, labels: {severity: warning}}
      ShunterDeadLetters: {enabled: false}
