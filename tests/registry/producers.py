"""Native events as teams write them, through Confluent's own serializers."""

import json
from datetime import UTC, datetime, timedelta

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.json_format import ParseDict

from stream_app.kafka.registry.descriptors import file_descriptors
from stream_app.times import format_time, parse_time


def record(name, /, **fields):
    """A field whose type is a union may be left out."""
    described = [
        {"name": key, "type": kind, **({"default": None} if isinstance(kind, list) else {})}
        for key, kind in fields.items()
    ]
    return {"type": "record", "name": name, "namespace": "shop", "fields": described}


def array(items):
    return {"type": "array", "items": items}


TEXT = ["null", "string"]
AVRO = record(
    "Event",
    type={"type": "enum", "name": "Kind", "symbols": ["IMPRESSION", "OUTCOME", "LINK", "OTHER"]},
    time={"type": "long", "logicalType": "timestamp-micros"},
    **dict.fromkeys(("id", "pool", "visitor", "name", "user_agent"), TEXT),
    user=["null", "long", "string"],
    lines=["null", array("string")],
    propensities=["null", array("double")],
    context=["null", {"type": "map", "values": "string"}],
    holdout=["null", "boolean"],
    value=["null", "double"],
)
PROTOBUF = """
syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
message Unrelated { int32 number = 1; }
message Event {
  enum Kind { IMPRESSION = 0; OUTCOME = 1; LINK = 2; OTHER = 3; }
  Kind type = 1;
  google.protobuf.Timestamp time = 2;
  string id = 3; string pool = 4; string visitor = 5; string user = 6; string name = 7; string user_agent = 8;
  repeated string lines = 9;
  repeated double propensities = 10;
  map<string, string> context = 11;
  bool holdout = 12;
  optional double value = 13;
}
"""
JSON_SCHEMA = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Event", "type": "object"}


def message_type(text, name, imports=None):
    pool = descriptor_pool.DescriptorPool()
    for file in file_descriptors(text, imports or {}):
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def as_avro(event):
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=parse_time(event["time"]))
    return event | {"type": event["type"].upper(), "time": time}


class Producers:
    """Each method gives a function from an event to a record's value."""

    def __init__(self, url, topic):
        self.client = SchemaRegistryClient({"url": url})
        self._context = SerializationContext(topic, MessageField.VALUE)

    def register(self, subject, text, kind, **references):
        """`references` has the subject of each name."""
        listed = [SchemaReference(name, subject, 1) for name, subject in references.items()]
        schema = Schema(text if isinstance(text, str) else json.dumps(text), kind, listed)
        return b"\0" + self.client.register_schema(subject, schema).to_bytes(4)

    def avro(self, schema=AVRO, convert=as_avro):
        serialize = AvroSerializer(self.client, schema if isinstance(schema, Schema) else json.dumps(schema))
        return lambda event: serialize(convert(event), self._context)

    def protobuf(self):
        message = message_type(PROTOBUF, "shop.Event")
        serialize = ProtobufSerializer(message, self.client)

        def serialized(event):
            fields = event | {"type": event["type"].upper(), "time": format_time(parse_time(event["time"]))}
            return serialize(ParseDict(fields, message(), ignore_unknown_fields=True), self._context)

        return serialized

    def json(self):
        serialize = JSONSerializer(json.dumps(JSON_SCHEMA), self.client)
        return lambda event: serialize(event, self._context)
