"""An Avro schema of a registry."""

import io
import json
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import fastavro

from stream_app.files.avro import AvroDecoder
from stream_app.kafka.registry.codecs import Encode, as_long, symbol_like
from stream_app.times import parse_time

_PER_MILLISECOND = {"timestamp-millis": 1, "timestamp-micros": 1_000, "timestamp-nanos": 1_000_000}


class Avro:
    def __init__(self, text: str, imports: dict[str, str]) -> None:
        self._named: dict[str, Any] = {}
        for imported in imports.values():
            fastavro.parse_schema(json.loads(imported), self._named, _ignore_default_error=True)
        self._schema: Any = fastavro.parse_schema(json.loads(text), self._named, _ignore_default_error=True)
        self._decoder = AvroDecoder(self._schema, self._named)

    def decode(self, payloads: Sequence[bytes]) -> Sequence[bytes]:
        return self._decoder.decode(payloads)

    def encoders(self) -> Sequence[Encode]:
        if not isinstance(self._schema, list):
            return [partial(self._encode, b"", self._schema)]
        branches = (self._named.get(each, each) if isinstance(each, str) else each for each in self._schema)
        return [
            partial(self._encode, _written("int", at), fastavro.parse_schema(branch, dict(self._named)))
            for at, branch in enumerate(branches)
            if isinstance(branch, dict) and branch["type"] == "record"
        ]

    def _encode(self, start: bytes, schema: Any, fields: dict[str, Any]) -> bytes:
        return start + _written(schema, self._fitted(schema, fields))

    def _fitted(self, schema: Any, value: Any) -> Any:
        """JSON spells a time, an id or a symbol in more ways than a schema allows."""
        if isinstance(schema, list):
            branches = [branch for branch in schema if branch != "null"]
            return self._fitted(branches[0], value) if len(branches) == 1 and value is not None else value
        schema = self._named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        logical = schema.get("logicalType", "").removeprefix("local-")
        match schema["type"], value:
            case "record", dict():
                fields = (
                    (each["name"], self._fitted(each["type"], value.get(each["name"]))) for each in schema["fields"]
                )
                return {name: fitted for name, fitted in fields if fitted is not None}
            case "map", dict() | None:
                return {key: self._fitted(schema["values"], each) for key, each in (value or {}).items()}
            case "array", list() | None:
                return [self._fitted(schema["items"], each) for each in value or ()]
            case "long", str() | int() | float() if logical in _PER_MILLISECOND:
                return parse_time(value) * _PER_MILLISECOND[logical]
            case "long" | "int", str():
                return as_long(value)
            case "string", int() if not isinstance(value, bool):
                return str(value)
            case "enum", str():
                return symbol_like(value, schema["symbols"])
            case _, int() | float() if logical == "decimal":
                return Decimal(str(value))
        return value


def _written(schema: Any, value: Any) -> bytes:
    fastavro.schemaless_writer(stream := io.BytesIO(), schema, value)
    return stream.getvalue()
