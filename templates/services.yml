
  topic:
    image: apache/kafka:4.4.0
    command: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic visits
    depends_on:
      kafka:
        condition: service_healthy

  topology:
    build: .
    init: true
    environment:
      SUMMERHOUSE_SPOUT: kafka://kafka:19092/visits
      SUMMERHOUSE_STORE: cassandra://cassandra:9042/summerhouse
    depends_on:
      topic:
        condition: service_completed_successfully
      cassandra:
        condition: service_healthy
    restart: on-failure
