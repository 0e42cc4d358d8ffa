"""The stages on Kafka: intake in a consumer group, the others as Faust agents with their state in Faust tables."""
