"""A pool's state as bytes: a version, then compressed MessagePack."""

from typing import Any

import cramjam
import msgspec
import numpy as np

from stream_app.errors import StateError, require_format
from stream_app.model.sums.calendar import Calendar
from stream_app.model.sums.moments import Moments
from stream_app.model.sums.store import State
from stream_app.model.sums.tally import Tally

VERSION = 3


def encode(state: State) -> bytes:
    return bytes([VERSION]) + bytes(cramjam.zstd.compress(msgspec.msgpack.encode(state, enc_hook=_pack), level=1))


def decode(data: bytes) -> State:
    require_format("a saved pool", data[0] if data else 0, VERSION)
    try:
        return msgspec.msgpack.decode(cramjam.zstd.decompress(data[1:]), type=State, dec_hook=unpack)
    except (cramjam.DecompressionError, msgspec.DecodeError) as error:
        raise StateError(f"a pool's saved state is damaged: {error}") from None


def _pack(value: Any) -> Any:
    if isinstance(value, Moments):
        weight, mean, sums = value.state()
        return [weight, _bytes_of(mean), _bytes_of(sums.ravel())]
    if isinstance(value, Calendar):
        return [_bytes_of(each) for each in (value.days, value.counts, value.held, value.periods, value.pair_periods)]
    steps = value.keys.copy()
    steps[1:] -= value.keys[:-1]
    return [_bytes_of(each) for each in (value.strata, steps, *value.values)]


def unpack(kind: type, packed: Any) -> Any:
    if kind is Moments:
        mean = array_of(packed[1])
        return Moments.from_state(packed[0], mean, array_of(packed[2]).reshape(len(mean), len(mean)))
    arrays = [array_of(each) for each in packed]
    if kind is Calendar:
        return Calendar(*(each.astype(np.int64) for each in arrays))
    return Tally(arrays[0].astype(np.int64), arrays[1].cumsum(dtype=np.int64), np.array(arrays[2:], float))


def _bytes_of(array: Any) -> tuple[str, bytes]:
    """In the narrowest type that holds it, and a byte of every number at a time, which compresses far better."""
    if not len(array):
        return "|u1", b""
    if array.min() >= 0 and (top := array.max()) < 2**62:
        narrow = array.astype(np.min_scalar_type(int(top)))
        array = narrow if (narrow == array).all() else array
    return array.dtype.str, np.ascontiguousarray(array).view(np.uint8).reshape(-1, array.itemsize).T.tobytes()


def array_of(packed: tuple[str, bytes]) -> Any:
    kind = np.dtype(packed[0])
    return np.frombuffer(packed[1], np.uint8).reshape(kind.itemsize, -1).T.ravel().view(kind)
