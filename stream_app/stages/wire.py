"""The bytes of records and checkpoints: a format version, then MessagePack, with columns as raw buffers."""

import math
import struct
from typing import Any, TypeVar

import msgspec
import numpy as np

from stream_app.errors import StateError, require_format
from stream_app.stages.table import Table

FORMAT = 2
T = TypeVar("T")

_CHUNK_START, _ALIGNMENT = struct.Struct("<BI"), 8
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
    columns = {
        name: (column.dtype.str, column.shape, np.ascontiguousarray(column).reshape(-1).data)
        for name, column in table.columns.items()
    }
    return columns, table.names


def _unpack(_: type, packed: Any) -> Table:
    columns, names = packed
    return Table(
        {name: np.frombuffer(data, dtype).reshape(shape) for name, (dtype, shape, data) in columns.items()},
        {name: tuple(each) for name, each in names.items()},
    )


_encoder = msgspec.msgpack.Encoder(enc_hook=_pack)
