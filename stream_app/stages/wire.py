"""The bytes of records and checkpoints: a format version, then MessagePack, with columns as raw buffers."""

from typing import Any, TypeVar

import msgspec
import numpy as np

from stream_app.errors import StateError, require_format
from stream_app.stages.table import Table

FORMAT = 2
T = TypeVar("T")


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
