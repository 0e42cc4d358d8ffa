"""The weighted draw, as docs/reference/policy.md specifies it. Lines are named by their positions in the policy."""

from collections.abc import Iterable
from math import log
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from stream_app.policy.shares import WHOLE, Floats, Millionths

ROLLS = 2**32
_MASK, _FIRST, _SECOND = ROLLS - 1, 0x85EBCA6B, 0xC2B2AE35
# NumPy is quicker with these than with Python's integers, and is only worth calling for this many lines.
_FIRSTS, _SECONDS, _SHIFTS = (np.array(each, np.uint32) for each in (_FIRST, _SECOND, 16))
_MANY_LINES = 12


def mix(one: int, other: int) -> int:
    """32 bits that look random. The constants are those of MurmurHash3's last step."""
    bits = (one ^ other) * _FIRST & _MASK
    return (bits ^ bits >> 16) * _SECOND & _MASK


def key_of(visitor: str, seed: int) -> int:
    return mix(crc32(visitor.encode(errors="surrogatepass")), seed)


class _Contest(NamedTuple):
    span: slice
    """Of the lottery's entrants."""
    places: int


class Lottery:
    """Draws pages on which each line is with exactly its share as its chance."""

    def __init__(self, codes: list[int], slots: Iterable[tuple[NDArray[np.intp], Millionths]]) -> None:
        """Each of `slots` has some lines, and their shares."""
        self.shares: dict[int, int] = {}
        self._sure: list[int] = []
        self._entrants: list[int] = []
        self._contests: list[_Contest] = []
        for lines, shares in slots:
            own = dict(zip(lines.tolist(), shares.tolist(), strict=True))
            sure = [line for line, share in own.items() if share == WHOLE]
            start = len(self._entrants)
            self._entrants += [line for line, share in own.items() if 0 < share < WHOLE]
            if places := sum(own.values()) // WHOLE - len(sure):
                self._contests.append(_Contest(slice(start, len(self._entrants)), places))
            self._sure += sure
            self.shares |= own
        self._codes = [codes[line] for line in self._entrants]
        self._shares = [self.shares[line] for line in self._entrants]
        self._code_array, self._share_array = np.array(self._codes, np.uint32), np.array(self._shares, float)

    def draw(self, key: int) -> list[int]:
        won = self._among_many(key) if len(self._entrants) >= _MANY_LINES else self._among_few(key)
        return sorted(self._sure + [self._entrants[at] for at in won])

    def _among_few(self, key: int) -> list[int]:
        rolls, won = [mix(key, code) for code in self._codes], []
        for span, places in self._contests:
            if places == 1:
                pace = [log((rolls[at] + 1) / ROLLS) / self._shares[at] for at in range(span.start, span.stop)]
                won.append(span.start + pace.index(max(pace)))
                continue
            point = self._first_point(key, span)
            for at in sorted(range(span.start, span.stop), key=rolls.__getitem__):
                if (point := point - self._shares[at]) < 0:
                    won.append(at)
                    point += WHOLE
        return won

    def _among_many(self, key: int) -> list[int]:
        """The same draw, on arrays."""
        rolls, won = (self._code_array ^ key) * _FIRSTS, []
        rolls = (rolls ^ rolls >> _SHIFTS) * _SECONDS
        pace: Floats | None = None
        for span, places in self._contests:
            if places == 1:
                pace = np.log((rolls + 1.0) / ROLLS) / self._share_array if pace is None else pace
                won.append(span.start + int(pace[span].argmax()))
                continue
            order, point = rolls[span].argsort(kind="stable"), self._first_point(key, span)
            ends = self._share_array[span].take(order).cumsum()
            points = np.arange(point, places * WHOLE, WHOLE, dtype=float)
            won += [span.start + at for at in order.take(ends.searchsorted(points, "right")).tolist()]
        return won

    def _first_point(self, key: int, span: slice) -> int:
        code = self._codes[span.start]
        return mix(mix(key, code), code) * WHOLE // ROLLS
