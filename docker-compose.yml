# generator -> Kafka -> adstats -> Cassandra, and the profiles `cluster` and `druid`. See docs/compose.md.

x-summerhouse: &summerhouse
  build: .
  # As process 1, a program would ignore every signal that it does not handle.
  init: true

x-cluster: &cluster
  <<: *summerhouse
  profiles: [cluster]
  command: adstats run
  depends_on:
    topic:
      condition: service_completed_successfully
    cassandra:
      condition: service_healthy
  restart: on-failure

x-cluster-environment: &cluster-environment
  # A deployment of its own, or it would stand by for the service `adstats`.
  SUMMERHOUSE_DEPLOYMENT: adstats-cluster
  SUMMERHOUSE_SPOUT: kafka://kafka:19092/events
  SUMMERHOUSE_STORE: cassandra://cassandra:9042/summerhouse
  SUMMERHOUSE_WORKERS: "2"
  SUMMERHOUSE_CLUSTER: cluster-0:7100,cluster-1:7100
  SUMMERHOUSE_CLUSTER_SECRET: ${SUMMERHOUSE_CLUSTER_SECRET:-for-this-demonstration-only}

x-druid: &druid
  image: apache/druid:33.0.0
  profiles: [druid]
  env_file: compose/druid.env
  depends_on:
    zookeeper:
      condition: service_healthy
    postgres:
      condition: service_healthy
  restart: on-failure

# The image has BusyBox's wget, and no curl.
x-druid-health: &druid-health
  interval: 10s
  timeout: 10s
  start_period: 180s
  retries: 6

services:
  kafka:
    extends: {file: compose/servers.yml, service: kafka}

  cassandra:
    extends: {file: compose/servers.yml, service: cassandra}

  # adstats refuses a topic that does not exist; this creates it and exits.
  topic:
    <<: *summerhouse
    command: summerhouse generate ads --to kafka://kafka:19092/events --events 0
    depends_on:
      kafka:
        condition: service_healthy

  generator:
    <<: *summerhouse
    command: summerhouse generate ads --to kafka://kafka:19092/events --rate 10000
    depends_on:
      topic:
        condition: service_completed_successfully
    restart: on-failure

  adstats:
    <<: *summerhouse
    command: adstats run
    # Not flags, so that commands run by `docker compose exec` find the same places.
    environment:
      SUMMERHOUSE_SPOUT: kafka://kafka:19092/events
      SUMMERHOUSE_STORE: cassandra://cassandra:9042/summerhouse
    depends_on:
      topic:
        condition: service_completed_successfully
      cassandra:
        condition: service_healthy
    restart: on-failure

  # It coordinates, so it has the figures.
  cluster-0:
    <<: *cluster
    ports:
      - "127.0.0.1:8080:8080"
    environment:
      <<: *cluster-environment
      SUMMERHOUSE_PROCESS: "0"
      SUMMERHOUSE_LISTEN: 0.0.0.0:8080
      SUMMERHOUSE_TOKEN: ${SUMMERHOUSE_TOKEN:-demonstration}

  cluster-1:
    <<: *cluster
    environment:
      <<: *cluster-environment
      SUMMERHOUSE_PROCESS: "1"

  zookeeper:
    image: zookeeper:3.5.10
    profiles: [druid]
    environment:
      ZOO_MY_ID: "1"
    volumes:
      - zookeeper:/data
      - zookeeper-log:/datalog
    healthcheck:
      test: [CMD, zkServer.sh, status]
      interval: 10s
      timeout: 20s
      start_period: 60s
      retries: 6
    restart: on-failure

  postgres:
    image: postgres:17.6
    profiles: [druid]
    environment:
      POSTGRES_DB: druid
      POSTGRES_USER: druid
      POSTGRES_PASSWORD: druid
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that first sets up the database answers on its Unix socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, druid, -d, druid]
      interval: 10s
      timeout: 10s
      start_period: 60s
      retries: 6
    restart: on-failure

  # Also the Overlord.
  coordinator:
    <<: *druid
    command: [coordinator]
    volumes:
      - druid-shared:/opt/shared
      - druid-coordinator:/opt/druid/var
    healthcheck:
      <<: *druid-health
      test: [CMD, wget, -qO-, "http://127.0.0.1:8081/druid/indexer/v1/isLeader"]

  broker:
    <<: *druid
    command: [broker]
    volumes:
      - druid-broker:/opt/druid/var
    healthcheck:
      <<: *druid-health
      test: [CMD, wget, -qO-, "http://127.0.0.1:8082/druid/broker/v1/readiness"]

  historical:
    <<: *druid
    command: [historical]
    volumes:
      - druid-shared:/opt/shared
      - druid-historical:/opt/druid/var
    healthcheck:
      <<: *druid-health
      test: [CMD, wget, -qO-, "http://127.0.0.1:8083/druid/historical/v1/readiness"]

  middlemanager:
    <<: *druid
    command: [middleManager]
    environment:
      # A streaming task, its successor while it publishes, a batch task, and one to spare for a subtask.
      druid_worker_capacity: "4"
    volumes:
      - druid-shared:/opt/shared
      - druid-middlemanager:/opt/druid/var
    healthcheck:
      <<: *druid-health
      test: [CMD, wget, -qO-, "http://127.0.0.1:8091/status/health"]

  router:
    <<: *druid
    command: [router]
    ports:
      - "127.0.0.1:8888:8888"
    environment:
      # The console and the beam reach the Coordinator and the Overlord through this.
      druid_router_managementProxy_enabled: "true"
    # So that `up --wait router` brings up all that a beam needs.
    depends_on:
      kafka:
        condition: service_healthy
      coordinator:
        condition: service_healthy
      broker:
        condition: service_healthy
      historical:
        condition: service_healthy
      middlemanager:
        condition: service_healthy
    volumes:
      - druid-router:/opt/druid/var
    healthcheck:
      <<: *druid-health
      test: [CMD, wget, -qO-, "http://127.0.0.1:8888/status/health"]

volumes:
  kafka:
  cassandra:
  zookeeper:
  zookeeper-log:
  postgres:
  druid-shared:
  druid-coordinator:
  druid-broker:
  druid-historical:
  druid-middlemanager:
  druid-router:
