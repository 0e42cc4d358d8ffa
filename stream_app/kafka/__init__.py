"""Plain access to a Kafka cluster, with no Faust."""
