# One Kafka broker and one Cassandra node, for trying things out.

volumes:
  kafka:
  cassandra:

services:
  kafka:
    image: apache/kafka:4.4.0
    ports:
      - "127.0.0.1:9092:9092"
    # One KAFKA_ setting replaces the image's whole default file, so all of these are needed.
    environment:
      CLUSTER_ID: c3VtbWVyaG91c2Uta2Fma2E
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      # A client connects to the address that the broker advertises, which differs inside and outside.
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # The generator never stops, and the default week of its events would fill a disk.
      KAFKA_LOG_RETENTION_BYTES: "1073741824"
      KAFKA_LOG_SEGMENT_BYTES: "134217728"
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      start_period: 60s
      retries: 6
    restart: on-failure

  cassandra:
    image: cassandra:5.0.9
    ports:
      - "127.0.0.1:9042:9042"
    environment:
      CASSANDRA_CLUSTER_NAME: summerhouse
      # The default is half of the machine's memory.
      MAX_HEAP_SIZE: 1G
    volumes:
      - cassandra:/var/lib/cassandra
    healthcheck:
      test: [CMD, cqlsh, -e, "SELECT release_version FROM system.local"]
      interval: 10s
      timeout: 20s
      start_period: 180s
      retries: 6
    restart: on-failure
