"""A pool's state as bytes: a version, then compressed MessagePack."""

from dataclasses import replace
from typing import Any

import cramjam
import msgspec
import numpy as np

from stream_app.errors import StateError, require_format
from stream_app.model.calendar import Calendar
from stream_app.model.early.sums import EarlySums
from stream_app.model.eligibility import EligibleSets
from stream_app.model.ledger import Ledger, Variates
from stream_app.model.losses import Twins
from stream_app.model.moments import Moments
from stream_app.model.roster import Roster
from stream_app.model.tally import Tally

VERSION = 2


class State(msgspec.Struct):
    observations: int = 0
    roster: Roster = msgspec.field(default_factory=Roster)
    eligible_sets: EligibleSets = msgspec.field(default_factory=EligibleSets)
    closed: list[Ledger] = []
    now_ms: int = 0
    """When this round of open windows was taken."""
    open_windows: int = 0
    open_lines: int = 0
    """On all of their pages together."""
    settling_windows: int = 0
    """Those of the open windows that have run their length."""
    settling: list[Ledger] = []
    moments: Moments | None = None
    """Of the closed windows, and only while the model is plain."""
    left_out: list[int] = []
    """The excluded days that `moments` lacks."""
    control: list[str] | None = None
    watched_since: dict[str, int] = {}
    """For each metric in the settings, by what it measures: the time of the first windows that count in it."""
    lift_since_day: int = 0
    former_controls: list[tuple[list[str] | None, int, int]] = []
    """Each with its first day and the day that it ended on. Those days count in the lift again if it comes back."""
    early: EarlySums = msgspec.field(default_factory=EarlySums)
    twins: Twins = msgspec.field(default_factory=Twins)


class _Version1(msgspec.Struct):
    """What that format had in place of `closed`."""

    ledger: Ledger
    variates: Variates


def encode(state: State) -> bytes:
    return bytes([VERSION]) + bytes(cramjam.zstd.compress(msgspec.msgpack.encode(state, enc_hook=_pack), level=1))


def decode(data: bytes) -> State:
    require_format("a saved pool", data[0] if data else 0, VERSION)
    try:
        packed = cramjam.zstd.decompress(data[1:])
        state = msgspec.msgpack.decode(packed, type=State, dec_hook=_unpack)
        if data[0] == 1 and state.observations:
            old = msgspec.msgpack.decode(packed, type=_Version1, dec_hook=_unpack)
            state.closed = [replace(old.ledger, variates=old.variates)]
        return state
    except (cramjam.DecompressionError, msgspec.DecodeError) as error:
        raise StateError(f"a pool's saved state is damaged: {error}") from None


def _pack(value: Any) -> Any:
    if isinstance(value, Moments):
        weight, mean, sums = value.state()
        return [weight, _bytes_of(mean), _bytes_of(sums.ravel())]
    if isinstance(value, Calendar):
        return [_bytes_of(each) for each in (value.days, value.counts, value.periods, value.blocks)]
    steps = value.keys.copy()
    steps[1:] -= value.keys[:-1]
    return [_bytes_of(steps), *map(_bytes_of, value.values)]


def _unpack(kind: type, packed: Any) -> Any:
    if kind is Moments:
        mean = _array_of(packed[1])
        return Moments.from_state(packed[0], mean, _array_of(packed[2]).reshape(len(mean), len(mean)))
    arrays = [_array_of(each) for each in packed]
    if kind is Calendar:
        return Calendar(*(each.astype(np.int64) for each in arrays))
    return Tally(arrays[0].cumsum(dtype=np.int64), np.array(arrays[1:], float))


def _bytes_of(array: Any) -> tuple[str, bytes]:
    """In the narrowest type that holds it, and a byte of every number at a time, which compresses far better."""
    if not len(array):
        return "|u1", b""
    if array.min() >= 0 and (top := array.max()) < 2**62:
        narrow = array.astype(np.min_scalar_type(int(top)))
        array = narrow if (narrow == array).all() else array
    return array.dtype.str, np.ascontiguousarray(array).view(np.uint8).reshape(-1, array.itemsize).T.tobytes()


def _array_of(packed: tuple[str, bytes]) -> Any:
    kind = np.dtype(packed[0])
    return np.frombuffer(packed[1], np.uint8).reshape(kind.itemsize, -1).T.ravel().view(kind)
