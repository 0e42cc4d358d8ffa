"""Makes Avro into JSON records, so that every format reads it as it reads JSON."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import repeat
from typing import Any
from uuid import UUID

import fastavro
import pyarrow as pa
import pyruhvro
from fastavro.read import LOGICAL_READERS

from stream_app.errors import InputError
from stream_app.files.objects import (
    RECORD_NAME,
    chosen,
    encode,
    fields_of,
    finite,
    json_records,
    objects,
    python_values,
    with_nulls,
)
from stream_app.files.opening import File, reading
from stream_app.files.text import Records

_RECORDS_AT_ONCE = 4_096

LOGICAL_READERS.setdefault("long-timestamp-nanos", lambda nanoseconds, *_: nanoseconds // 1_000_000)
LOGICAL_READERS.setdefault("fixed-uuid", lambda octets, *_: UUID(bytes=octets))


class AvroDecoder:
    """pyruhvro decodes a batch in a thirtieth of fastavro's time, but has no bytes, decimals or recursion.

    Which of them reads a record depends on its schema alone, so a record that is read again gives the same JSON.
    """

    def __init__(self, schema: Any, named: Mapping[str, Any]) -> None:
        """Takes what `fastavro.parse_schema` gives, and the named types that it found."""
        self._named, self._names, self._is_simple = named, dict[str, str](), True
        one = self._simplified(schema)
        self._one, self._many = _holding(one), _holding({"type": "array", "items": one})
        self._parsed = fastavro.parse_schema(one)
        short_names = {new: name.rpartition(".")[2] for name, new in self._names.items()}
        self._records = {new: short for new, short in short_names.items() if new.startswith("record")}
        branches = one if isinstance(one, list) else [one]
        self._branches = [each.get("name") if isinstance(each, dict) else each for each in branches]
        try:
            self._is_simple = self._is_simple and bool(pyruhvro.avro_to_arrow_schema(self._one))
        except ValueError:
            self._is_simple = False

    def decode(self, payloads: Sequence[bytes]) -> Sequence[bytes]:
        """Raises if any is damaged."""
        if self._is_simple:
            return self._as_json(pyruhvro.deserialize_array(payloads, self._one).column(0))
        return [self._read(io.BytesIO(payload)) for payload in payloads]

    def decode_block(self, block: bytes, count: int) -> Sequence[bytes]:
        """Records that follow one another, as the items of an array do."""
        if not self._is_simple:
            stream = io.BytesIO(block)
            return [self._read(stream) for _ in range(count)]
        fastavro.schemaless_writer(start := io.BytesIO(), "long", count)
        array = pyruhvro.deserialize_array([start.getvalue() + block + b"\0"], self._many).column(0)
        if len(array.values) != count:
            raise ValueError("a block has more bytes than its records")
        return self._as_json(array.values)

    def _as_json(self, cells: Any) -> Sequence[bytes]:
        if pa.types.is_union(cells.type):
            values = chosen(cells, [self._objects(cells.field(at), name) for at, name in enumerate(self._branches)])
        else:
            values = self._objects(cells, next((name for name in self._branches if name != "null"), None))
        return json_records(values)

    def _objects(self, cells: Any, name: Any) -> list[Any]:
        if name not in self._records:
            return python_values(cells)
        return with_nulls(cells, objects({RECORD_NAME: repeat(self._records[name], len(cells)), **fields_of(cells)}))

    def _read(self, stream: io.BytesIO) -> bytes:
        value = fastavro.schemaless_reader(stream, self._parsed, return_record_name=True)
        name: Any = value[0] if isinstance(value, tuple) else self._branches[0]
        value = _plain(value)
        is_record = name in self._records and isinstance(value, dict)
        return encode({RECORD_NAME: self._records[name], **value} if is_record else value)

    def _simplified(self, schema: Any) -> Any:
        """The same bytes with no namespace, default or reference. Intake reads a timestamp as the number that it is."""
        if isinstance(schema, list):
            return [self._simplified(branch) for branch in schema]
        if isinstance(schema, str) and schema in self._named:
            return self._names.get(schema) or self._simplified(self._named[schema])
        schema = {"type": schema} if isinstance(schema, str) else schema
        kind, logical = schema["type"], str(schema.get("logicalType", "")).removeprefix("local-")
        simple = {key: schema[key] for key in ("type", "symbols", "size") if key in schema}
        if kind in ("record", "enum", "fixed"):
            if schema["name"] in self._names:
                return self._names[schema["name"]]
            simple["name"] = self._names[schema["name"]] = f"{kind}{len(self._names)}"
        if kind == "record":
            simple["fields"] = [
                {"name": each["name"], "type": self._simplified(each["type"])} for each in schema["fields"]
            ]
        simple |= {key: self._simplified(schema[key]) for key in ("items", "values") if key in schema}
        if logical in ("date", "decimal", "timestamp-nanos") or (kind, logical) == ("fixed", "uuid"):
            simple |= {"logicalType": logical} | {key: schema[key] for key in ("precision", "scale") if key in schema}
        if kind in ("bytes", "fixed") or logical == "timestamp-nanos":
            self._is_simple = False
        return simple if len(simple) > 1 else kind


def _holding(schema: Any) -> str:
    return json.dumps({"type": "record", "name": "holder", "fields": [{"name": "held", "type": schema}]})


def _plain(value: Any) -> Any:
    """As `python_values` would give it."""
    if isinstance(value, tuple):
        return _plain(value[1])
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return finite(float(value)) if isinstance(value, float | Decimal) else value


def container_records(file: File) -> Iterator[Records]:
    """Those of an object container file, numbered from 1 in place of lines."""
    records: list[bytes] = []
    first = 1
    for block in _blocks(file):
        records += block
        if len(records) >= _RECORDS_AT_ONCE:
            yield Records(records, range(first, first := first + len(records)), [])
            records = []
    yield Records(records, range(first, first + len(records)), [])


def _blocks(file: File) -> Iterator[Sequence[bytes]]:
    with file.seekable() as stream, reading(file.name):
        stream.seek(0)
        try:
            blocks: Any = fastavro.block_reader(stream)
            named: dict[str, Any] = {}
            decoder = AvroDecoder(fastavro.parse_schema(json.loads(blocks.metadata["avro.schema"]), named), named)
            for block in blocks:
                if block.num_records:
                    yield decoder.decode_block(block.bytes_.getvalue(), block.num_records)
        except Exception as error:  # Each codec fails in its own way.
            raise InputError(f"{file.name} is damaged or cut short: {error or type(error).__name__}") from None
