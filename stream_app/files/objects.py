"""Makes Arrow's columns into values that encode as JSON. Going by column is far quicker than by row."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, repeat
from operator import is_
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_app.events.json_lines import JsonLines

Read = Callable[[Any], list[Any]]

RECORD_NAME = "$record"
"""The field that is given the name of an Avro record's or a Protobuf message's type."""
_ENCODER = msgspec.json.Encoder(enc_hook=str)
encode = _ENCODER.encode


def json_records(values: Iterable[Any]) -> Sequence[bytes]:
    text = _ENCODER.encode_lines(values)
    return JsonLines.of(text) or text.splitlines()


def python_values(cells: Any) -> list[Any]:
    kind = cells.type
    if pa.types.is_struct(kind):
        return with_nulls(cells, objects(fields_of(cells))) if kind.num_fields else with_nulls(cells, [{}] * len(cells))
    if pa.types.is_map(kind):
        return maps(cells, python_values)
    if pa.types.is_list(kind):
        return lists(cells, python_values)
    if pa.types.is_union(kind):
        return chosen(cells, [python_values(cells.field(at)) for at in range(kind.num_fields)])
    if pa.types.is_timestamp(kind):
        cells = cells.cast(pa.timestamp("ms", kind.tz), safe=False).cast(pa.int64())
    values: list[Any] = cells.to_pylist()
    return [each and finite(each) for each in values] if _has_infinities(cells) else values


def _has_infinities(cells: Any) -> bool:
    return pa.types.is_floating(cells.type) and not pc.all(pc.is_finite(cells), min_count=0).as_py()


def finite(number: float) -> float | str:
    """JSON has no infinity, and null would be taken for the default value."""
    return number if math.isfinite(number) else str(number)


def fields_of(structs: Any) -> dict[str, Iterable[Any]]:
    return {field.name: python_values(structs.field(at)) for at, field in enumerate(structs.type)}


def objects(fields: dict[str, Iterable[Any]]) -> Iterator[Any]:
    """One for each row, without the fields that are None."""
    filled = {key: each for key, each in fields.items() if not _are_all_none(each)} or fields
    return map(_object_type(tuple(filled)), *filled.values())


def _are_all_none(values: Iterable[Any]) -> bool:
    return isinstance(values, list) and values[:1] == [None] and all(map(is_, values, repeat(None)))


def lists(cells: Any, read: Read) -> list[Any]:
    if cells.type.value_type in (pa.string(), pa.float64()) and not _has_infinities(cells.values):
        return list(cells.to_pylist())
    items = read(cells.values)
    return with_nulls(cells, [items[start:end] for start, end in pairwise(cells.offsets.to_pylist())])


def maps(cells: Any, read: Read) -> list[Any]:
    offsets = np.array(cells.offsets.to_pylist())
    used, rows = slice(offsets[0], offsets[-1]), np.arange(len(cells)).repeat(np.diff(offsets))
    keys, items = cells.keys[used].cast(pa.string()).to_pylist(), read(cells.items)[used]
    found: list[dict[str, Any]] = [{} for _ in range(len(cells))]
    for row, key, item in zip(rows.tolist(), keys, items, strict=True):
        if item is not None:
            found[row][key] = item
    return with_nulls(cells, found)


def chosen(union: Any, branches: list[list[Any]]) -> list[Any]:
    """Each branch of a sparse union has a value for every row."""
    return [branches[branch][row] for row, branch in enumerate(union.type_codes.to_pylist())]


def with_nulls(cells: Any, values: Iterable[Any]) -> list[Any]:
    if not cells.null_count:
        return list(values)
    return [each if is_valid else None for each, is_valid in zip(values, cells.is_valid().to_pylist(), strict=True)]


@lru_cache(maxsize=256)
def _object_type(keys: tuple[str, ...]) -> type[msgspec.Struct]:
    names = {f"field{at}": key for at, key in enumerate(keys)}
    return msgspec.defstruct("Row", [(name, Any, None) for name in names], rename=names, omit_defaults=True, gc=False)
