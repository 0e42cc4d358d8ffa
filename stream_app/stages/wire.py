"""The bytes of records and checkpoints: a format version, then MessagePack, with columns as raw buffers."""

import math
import struct
from typing import Any, TypeVar

import msgspec
import numpy as np

from stream_app.errors import StateError, require_format
from stream_app.stages.table import Column, Table

FORMAT = 2
T = TypeVar("T")

_CHUNK_START, _ALIGNMENT = struct.Struct("<BI"), 8
_WORTH_NARROWING = 512
_ChunkHeader = tuple[list[tuple[str, str, tuple[int, ...]]], dict[str, tuple[str, ...]]]


def encode(value: object) -> bytes:
    buffer = bytearray([FORMAT])
    _encoder.encode_into(value, buffer, 1)
    return bytes(buffer)


def decode(data: bytes, kind: type[T], what: str = "an internal record") -> T:
    require_format(what, data[0] if data else 0, FORMAT)
    try:
        return msgspec.msgpack.decode(memoryview(data)[1:], type=kind, dec_hook=_unpack)
    except msgspec.DecodeError as error:
        raise StateError(f"{what} is damaged ({error}); restore a backup, or start again elsewhere") from None


def encode_chunk(table: Table) -> bytes:
    """A header, and then the columns, each aligned so that it can be used where it lies."""
    columns = [(name, column.dtype.str, column.shape) for name, column in table.columns.items()]
    header = msgspec.msgpack.encode((columns, table.names))
    pieces = [_CHUNK_START.pack(FORMAT, len(header)) + header, *(each.tobytes() for each in table.columns.values())]
    return b"".join(each for piece in pieces for each in (piece, bytes(-len(piece) % _ALIGNMENT)))


def decode_chunk(data: bytes | memoryview) -> Table:
    """Its checksum must have been verified."""
    format, size = _CHUNK_START.unpack_from(data)
    if format == 1:
        return decode(bytes(data), Table)
    end = _CHUNK_START.size + size
    layout, names = msgspec.msgpack.decode(data[_CHUNK_START.size : end], type=_ChunkHeader)
    columns = {}
    for name, dtype, shape in layout:
        start = end + -end % _ALIGNMENT
        columns[name] = np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape)
        end = start + columns[name].nbytes
    return Table(columns, names)


def _pack(table: Table) -> object:
    columns = {name: (column.dtype.str, column.shape, *_narrowed(column)) for name, column in table.columns.items()}
    return columns, table.names


def _unpack(_: type, packed: Any) -> Table:
    columns, names = packed
    return Table(
        {name: _widened(*column) for name, column in columns.items()},
        {name: tuple(each) for name, each in names.items()},
    )


def _narrowed(column: Column) -> tuple[memoryview | bytes] | tuple[memoryview | bytes, int, int]:
    """Its bytes. Whole numbers that lie close together, as times and offsets do, become their distances from the least,
    followed by that and the bytes that each takes. Every byte is copied and summed a dozen times on its way."""
    column = np.ascontiguousarray(column).reshape(-1)
    if len(column) >= _WORTH_NARROWING and np.can_cast(column.dtype, np.int64):
        least = int(column.min())
        span = int(column.max()) - least
        if not span:
            return b"", least, 0
        if (narrow := np.min_scalar_type(span)).itemsize < column.itemsize:
            return (column - least).astype(narrow.newbyteorder("<")).data, least, narrow.itemsize
    return (column.data,)


def _widened(dtype: str, shape: list[int], data: bytes, least: int = 0, width: int | None = None) -> Column:
    if width is None:
        return np.frombuffer(data, dtype).reshape(shape)
    if not width:
        return np.full(shape, least, dtype)
    column: Column = np.add(np.frombuffer(data, f"<u{width}"), least, dtype=dtype)
    return column.reshape(shape)


_encoder = msgspec.msgpack.Encoder(enc_hook=_pack)
