# A trial of the whole system on one machine: `docker compose up`. docs/guides/deploying.md says what to open.
name: stream-app

x-keys: &keys
  STREAM_APP_HTTP_ADMIN_KEY: ${STREAM_APP_HTTP_ADMIN_KEY:-admin-key-for-the-trial}
  STREAM_APP_HTTP_READ_KEY: ${STREAM_APP_HTTP_READ_KEY:-read-key-for-the-trial}
  STREAM_APP_HTTP_WRITE_KEY: ${STREAM_APP_HTTP_WRITE_KEY:-write-key-for-the-trial}

x-stream-app: &stream-app
  build: { context: ., dockerfile: deploy/Dockerfile }
  environment: *keys
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # A worker exits on any fault that it cannot mend, and loses nothing by it.
  restart: on-failure

x-worker: &worker
  <<: *stream-app
  command: [run, --config, /etc/stream-app/stream-app.toml]
  volumes: ["./deploy/compose/stream-app.toml:/etc/stream-app/stream-app.toml:ro", /var/cache/stream-app]
  depends_on:
    topics: { condition: service_completed_successfully }
  stop_grace_period: 60s
  healthcheck:
    test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:6066/health/ready')"]
    interval: 5s
    start_period: 2m

services:
  kafka:
    image: &kafka-image apache/kafka:4.3.1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0

  # The source topics belong to whoever sends the events, so no worker creates them.
  topics:
    image: *kafka-image
    depends_on: [kafka]
    restart: on-failure
    entrypoint: [sh, -ec]
    command:
      - |
        for topic in impressions outcomes; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic $$topic --partitions 2
        done

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:6066:6066"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:6067:6066"]

  traffic:
    <<: *stream-app
    command: [demo, --url, "http://worker-1:6066"]
    depends_on:
      worker-1: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
    configs:
      - { source: read-key, target: /etc/prometheus/read-key }

  grafana:
    image: grafana/grafana:12.0.2
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/compose/grafana-datasources.yml:/etc/grafana/provisioning/datasources/stream-app.yml:ro
      - ./deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/stream-app.yml:ro
      - ./deploy/monitoring/grafana.json:/etc/grafana/dashboards/stream-app.json:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/stream-app.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"

configs:
  read-key:
    content: ${STREAM_APP_HTTP_READ_KEY:-read-key-for-the-trial}

volumes:
  kafka:
