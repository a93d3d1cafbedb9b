# Generate the credentials first; there are no defaults:
#   airlock deploy config deploy/site
#   docker compose -f deploy/compose.yaml up --build --detach

x-locked: &locked
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  AIRLOCK_CONFIG: /run/secrets/airlock.yaml
  AIRLOCK_METRICS_LISTEN: "0.0.0.0:9464"
  AIRLOCK_NATS_PUBLIC_URL: "nats://127.0.0.1:4222"

x-role: &role
  <<: *locked
  image: airlock:local
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  environment: *environment
  networks: [back]
  depends_on: [nats, valkey, clickhouse]
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9464/readyz"]
    interval: 10s

services:
  producer:
    <<: *role
    # Only this service builds the image: several builds of one tag race.
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [producer]
    secrets: [{source: producer.yaml, target: airlock.yaml}]

  worker:
    <<: *role
    command: [worker]
    secrets: [{source: worker.yaml, target: airlock.yaml}]
    # No capability and no device. The sandboxes need user namespaces and a new
    # /proc, which the engine's default profiles forbid. On Ubuntu, install the
    # profile of "airlock deploy apparmor" on the host, and set APPARMOR=airlock.
    security_opt: ["no-new-privileges:true", "seccomp=unconfined", "apparmor=${APPARMOR:-unconfined}", "systempaths=unconfined"]
    environment:
      <<: *environment
      AIRLOCK_WORKER_DATA_DIR: /var/lib/airlock-pool
    volumes:
      - /var/lib/airlock
      - pool:/var/lib/airlock-pool
      - workspaces:/workspaces
    networks: [back, egress]
    stop_grace_period: 1m

  monitor:
    <<: *role
    command: [monitor]
    secrets: [{source: monitor.yaml, target: airlock.yaml}]
    environment:
      <<: *environment
      AIRLOCK_CONSOLE_LISTEN: "0.0.0.0:8080"
    networks: [back, front]
    ports: ["127.0.0.1:8080:8080"]

  nats:
    <<: *locked
    image: nats:2.15-alpine
    command: [--config, /run/secrets/nats.conf]
    read_only: true
    secrets: [nats.conf]
    volumes: ["nats:/data"]
    networks: [back, front]
    ports: ["127.0.0.1:4222:4222"]

  valkey:
    <<: *locked
    image: valkey/valkey:8-alpine
    command: [valkey-server, /run/secrets/valkey.conf]
    user: valkey
    read_only: true
    secrets: [valkey.conf]
    volumes: ["valkey:/data"]
    networks: [back]

  clickhouse:
    <<: *locked
    image: clickhouse/clickhouse-server:26.7
    user: "101:101"
    environment:
      CLICKHOUSE_SKIP_USER_SETUP: "1"
    secrets:
      - {source: clickhouse.xml, target: /etc/clickhouse-server/config.d/airlock.xml}
      - {source: clickhouse-users.xml, target: /etc/clickhouse-server/users.d/airlock.xml}
    volumes: ["clickhouse:/var/lib/clickhouse"]
    networks: [back]
    ulimits:
      nofile: {soft: 262144, hard: 262144}

secrets:
  producer.yaml: {file: site/producer.yaml}
  worker.yaml: {file: site/worker.yaml}
  monitor.yaml: {file: site/monitor.yaml}
  nats.conf: {file: site/nats.conf}
  valkey.conf: {file: site/valkey.conf}
  clickhouse.xml: {file: site/clickhouse.xml}
  clickhouse-users.xml: {file: site/clickhouse-users.xml}

networks:
  back: {internal: true}
  front: {}
  egress: {}

volumes:
  nats: {}
  valkey: {}
  clickhouse: {}
  pool: {}
  workspaces: {}
