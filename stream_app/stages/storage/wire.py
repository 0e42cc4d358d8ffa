"""The bytes of records and checkpoints: a format version, then MessagePack, with columns as raw buffers."""

import math
import struct
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
import numpy as np

from stream_app.errors import StateError, require_format
from stream_app.stages.storage.table import Column, Table, is_repeated

FORMAT = 3
T = TypeVar("T")
ReadAt = Callable[[int, int], bytes]
"""Gives so many bytes from an offset."""

_CHUNK_START = struct.Struct("<BI")
_WORTH_NARROWING = 512
_ChunkHeader = tuple[list[tuple[str, str, tuple[int, ...], tuple[int, ...]]], dict[str, tuple[str, ...]]]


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
    """A header, and then each column whole, so that any run of rows can be read without the rest."""
    narrowed = {name: _narrowed(column) for name, column in table.columns.items()}
    columns = [(name, table[name].dtype.str, table[name].shape, how) for name, (_, *how) in narrowed.items()]
    header = msgspec.msgpack.encode((columns, table.names))
    return b"".join([_CHUNK_START.pack(FORMAT, len(header)), header, *(data for data, *_ in narrowed.values())])


def decode_chunk(data: bytes) -> Table:
    """Its checksum must have been verified."""

    def read_at(size: int, offset: int) -> bytes:
        return data[offset : offset + size]

    return ChunkIndex(read_at).rows(read_at, slice(None))


class ChunkIndex:
    """Where the columns of an encoded chunk lie."""

    def __init__(self, read_at: ReadAt) -> None:
        _, size = _CHUNK_START.unpack(read_at(_CHUNK_START.size, 0))
        layout, self._names = msgspec.msgpack.decode(read_at(size, _CHUNK_START.size), type=_ChunkHeader)
        offset, self._columns = _CHUNK_START.size + size, {}
        for name, dtype, (self._count, *each), narrowing in layout:
            row_bytes = (narrowing[1] if narrowing else np.dtype(dtype).itemsize) * math.prod(each)
            self._columns[name] = offset, row_bytes, dtype, each, narrowing
            offset += self._count * row_bytes

    def rows(self, read_at: ReadAt, run: slice, columns: Iterable[str] = ()) -> Table:
        """With all columns, unless some are named."""
        (start, stop, _), found = run.indices(self._count), {}
        for name in columns or self._columns:
            offset, row_bytes, dtype, each, narrowing = self._columns[name]
            data = read_at((stop - start) * row_bytes, offset + start * row_bytes) if row_bytes else b""
            found[name] = _widened(dtype, [stop - start, *each], data, *narrowing)
        return Table(found, self._names)


def _flat(column: Column) -> memoryview:
    return np.ascontiguousarray(column).reshape(-1).data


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
    if column.size >= _WORTH_NARROWING and (whole := _as_whole_numbers(column)) is not None:
        seen = whole[:1] if is_repeated(whole) else whole
        least = int(seen.min())
        span = int(seen.max()) - least
        if not span:
            return b"", least, 0
        if (narrow := np.min_scalar_type(span)).itemsize < column.itemsize:
            distances = np.empty(column.shape, narrow.newbyteorder("<"))
            return _flat(np.subtract(whole, least, out=distances, casting="unsafe")), least, narrow.itemsize
    return (_flat(column),)


def _as_whole_numbers(column: Column) -> Column | None:
    """Rewards and values are floats, but mostly counts. Hashes never lie close together."""
    if column.dtype.kind != "f":
        return None if column.dtype == np.uint64 else column
    if not float(column.item(0)).is_integer():
        return None
    with np.errstate(invalid="ignore"):
        whole = column.astype(np.int32)
    return whole if whole.astype(column.dtype).tobytes() == column.tobytes() else None


def _widened(dtype: str, shape: list[int], data: bytes, least: int = 0, width: int | None = None) -> Column:
    if width is None:
        return np.frombuffer(data, dtype).reshape(shape)
    if not width:
        return np.ndarray(shape, dtype, np.array(least, dtype).tobytes(), strides=[0] * len(shape))
    column: Column = np.add(np.ndarray(shape, f"<u{width}", data), least, dtype=dtype)
    return column


_encoder = msgspec.msgpack.Encoder(enc_hook=_pack)
