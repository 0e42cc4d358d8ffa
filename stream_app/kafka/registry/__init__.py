"""Records in a schema registry's framing: Avro, Protobuf and JSON Schema, to and from the JSON that formats read."""
