"""A Protobuf schema of a registry. A payload starts with the indexes of its message's type among those of the file."""

import io
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any

import fastavro
import grpc_tools  # noqa: F401  Without it, schemas would seem broken when it is the extra that is missing.
import ptars
import pyarrow as pa
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pool import DescriptorPool

from stream_app.files.objects import RECORD_NAME, json_records, lists, maps, objects, python_values, with_nulls
from stream_app.kafka.registry.codecs import Encode, as_long, symbol_like
from stream_app.kafka.registry.descriptors import file_descriptors
from stream_app.times import format_time, parse_time

_DECIMAL = "confluent.type.Decimal"
# These mean something other than their fields. They leave ptars as bytes, as recursive messages do.
_OPAQUE = {"google.protobuf.Struct", "google.protobuf.Value", "google.protobuf.ListValue", _DECIMAL}
_WHOSE_ZERO_COUNTS = (Field.TYPE_DOUBLE, Field.TYPE_FLOAT, Field.TYPE_BOOL, Field.TYPE_ENUM)
_INDEXES = {"type": "array", "items": "int"}
"""Avro writes an array as Confluent writes the indexes, but for a 0 at its end."""


class Protobuf:
    def __init__(self, text: str, imports: dict[str, str]) -> None:
        self._pool, for_arrow = DescriptorPool(), DescriptorPool()
        for file in file_descriptors(text, imports):
            self._pool.Add(file)
            _make_opaque(file.message_type, self._pool.FindFileByName(file.name).message_types_by_name)
            for_arrow.Add(file)
        self._file, self._for_arrow = file, for_arrow
        config = ptars.PtarsConfig(timestamp_unit="ms", time_unit="us", duration_unit="us", enum_repr="string")
        self._handlers = ptars.HandlerPool([for_arrow.FindFileByName(file.name)], config)

    def decode(self, payloads: Sequence[bytes]) -> Sequence[bytes]:
        start, message = self._message_of(payloads[0])
        if all(map(bytes.startswith, payloads, repeat(start))):
            bodies = list(map(itemgetter(slice(len(start), None)), payloads))
            # ptars trusts its input, and some damage would end the process. Google's parser refuses that first.
            deque(map(message_factory.GetMessageClass(message)().ParseFromString, bodies), maxlen=0)
            columns = self._columns(message, bodies)
            return json_records(objects({RECORD_NAME: repeat(message.name, len(payloads)), **columns}))
        # Messages of several types are mixed. Each pass takes out those of one.
        alike, others = list[bytes](), list[bytes]()
        for payload in payloads:
            (alike if payload.startswith(start) else others).append(payload)
        ours, theirs = iter(self.decode(alike)), iter(self.decode(others))
        return [next(ours if payload.startswith(start) else theirs) for payload in payloads]

    def encoders(self) -> Sequence[Encode]:
        starts = (_start([at]) if at else b"\0" for at in range(len(self._file.message_type)))
        return [partial(_encode, *self._message_of(start)) for start in starts]

    def _message_of(self, payload: bytes) -> tuple[bytes, Any]:
        stream, found = io.BytesIO(payload), self._pool.FindFileByName(self._file.name)
        number: Any = partial(fastavro.schemaless_reader, stream, "int")
        choices, inner = self._file.message_type, found.message_types_by_name
        for index in [number() for _ in range(number())] or [0]:
            if not 0 <= index < len(choices):
                raise ValueError(f"the schema has no message number {index}")
            found, choices = inner[choices[index].name], choices[index].nested_type
            inner = found.nested_types_by_name
        return payload[: stream.tell()], found

    def _columns(self, message: Any, payloads: list[bytes]) -> dict[str, Iterable[Any]]:
        handler = self._handlers.get_for_message(self._for_arrow.FindMessageTypeByName(message.full_name))
        return self._fields(message, handler.list_to_record_batch(payloads))

    def _fields(self, message: Any, columns: Any) -> dict[str, Iterable[Any]]:
        return {_key(field): self._values(field, columns[field.name]) for field in message.fields}

    def _values(self, field: Any, cells: Any) -> list[Any]:
        """Protobuf cannot tell an empty text, list or map from one that was left out, so they count as left out.

        So does an integer of 0, which would otherwise be an id that everyone without one shares.
        """
        if pa.types.is_map(cells.type):
            values = maps(cells, partial(self._singles, field.message_type.fields_by_name["value"].message_type))
        elif pa.types.is_list(cells.type):
            values = lists(cells, partial(self._singles, field.message_type))
        else:
            values = self._singles(field.message_type, cells)
            if field.has_presence or field.type in _WHOSE_ZERO_COUNTS:
                return values
        return values if all(values) else [each or None for each in values]

    def _singles(self, message: Any, cells: Any) -> list[Any]:
        if cells.null_count == len(cells):
            return [None] * len(cells)
        if pa.types.is_struct(cells.type):
            fields = self._fields(message, {field.name: cells.field(at) for at, field in enumerate(cells.type)})
            return with_nulls(cells, objects(fields) if fields else repeat({}, len(cells)))
        if not (message and pa.types.is_binary(cells.type)) or message.name == "BytesValue":
            return python_values(cells)
        if message.full_name in _OPAQUE:
            parse = message_factory.GetMessageClass(message).FromString
            return [_meaning(parse(each)) if each else None for each in cells.to_pylist()]
        inner = objects(self._columns(message, cells.drop_null().to_pylist()))
        return [next(inner) if is_valid else None for is_valid in cells.is_valid().to_pylist()]


def _make_opaque(messages: Iterable[Any], described: Any) -> None:
    for message in messages:
        for field in message.field:
            held = described[message.name].fields_by_name[field.name].message_type
            if held and held.full_name in _OPAQUE:
                field.type = Field.TYPE_BYTES
                field.ClearField("type_name")
        _make_opaque(message.nested_type, described[message.name].nested_types_by_name)


def _meaning(message: Any) -> Any:
    if message.DESCRIPTOR.full_name == _DECIMAL:
        return float(f"{int.from_bytes(message.value, signed=True)}e{-message.scale}")
    return _with_whole_numbers(json_format.MessageToDict(message))


def _with_whole_numbers(value: Any) -> Any:
    """A `Struct` holds every number as a float, and 42.0 is no id."""
    if isinstance(value, dict):
        return {key: _with_whole_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


def _key(field: Any) -> str:
    """Its name, unless the schema gives it a `json_name` of its own."""
    is_derived = field.json_name.lower() == field.name.replace("_", "").lower()
    return str(field.name if is_derived else field.json_name)


def _start(indexes: list[int]) -> bytes:
    fastavro.schemaless_writer(stream := io.BytesIO(), _INDEXES, indexes)
    return stream.getvalue()[:-1]


def _encode(start: bytes, message: Any, fields: dict[str, Any]) -> bytes:
    empty = message_factory.GetMessageClass(message)()
    filled = json_format.ParseDict(_fitted_message(message, fields), empty, ignore_unknown_fields=True)
    return start + bytes(filled.SerializeToString())


def _fitted_message(message: Any, fields: dict[str, Any]) -> dict[str, Any]:
    return {field.name: _fitted(field, fields[_key(field)]) for field in message.fields if _key(field) in fields}


def _fitted(field: Any, value: Any) -> Any:
    """JSON spells a time, an id or a symbol in more ways than a schema allows."""
    message = field.message_type
    match value:
        case list():
            return [_fitted(field, each) for each in value]
        case dict() if message and message.GetOptions().map_entry:
            return {key: _fitted(message.fields_by_name["value"], each) for key, each in value.items()}
        case dict() if message and message.full_name not in _OPAQUE:
            return _fitted_message(message, value)
        case str() | int() | float() if message and message.full_name == "google.protobuf.Timestamp":
            return format_time(parse_time(value))
        case str() if field.type == Field.TYPE_INT64:
            return as_long(value)
        case int() if field.type == Field.TYPE_STRING and not isinstance(value, bool):
            return str(value)
    return symbol_like(value, field.enum_type.values_by_name) if field.enum_type else value
