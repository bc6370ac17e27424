# An API, two workers and Postgres on one machine. docs/kubernetes.md says how to start it.
name: shunter

x-shunter: &shunter
  build: .
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Longer than `shutdown_grace`, so that running jobs can finish.
  stop_grace_period: 45s
  depends_on:
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9090/readyz')"]
    interval: 10s
    start_period: 30s

x-database: &database
  SHUNTER_DATABASE_URL: postgresql://shunter@postgres:5432/shunter
  # Apart from the URL, the password needs no escaping.
  PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD.}

services:
  api:
    <<: *shunter
    command: [serve, "trains:app", --host, 0.0.0.0, --port, "8000", --metrics-port, "9090", --no-worker]
    environment:
      <<: *database
      SHUNTER_API_KEYS: '[{"name": "admin", "key": "${API_KEY:?Set API_KEY.}", "roles": ["operator"]}]'
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *shunter
    command: [worker, "trains:app", --metrics-port, "9090"]
    environment: *database
    deploy: {replicas: 2}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: shunter
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD.}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens on its socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, shunter]
      interval: 2s
      retries: 30

volumes:
  database:
