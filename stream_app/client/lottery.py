"""The weighted draw, as docs/reference/policy.md specifies it. Lines are named by their positions in the policy."""

from bisect import bisect
from functools import cached_property
from math import log

import numpy as np
from numpy.typing import NDArray

from stream_app.policy.hashing import FIRST, ROLLS, SECOND, mix
from stream_app.policy.shares import WHOLE

# NumPy is quicker with these than with Python's integers, and is only worth calling for this many lines.
_FIRSTS, _SECONDS, _SHIFTS = (np.array(each, np.uint32) for each in (FIRST, SECOND, 16))
_MANY_LINES = 12


class Lottery:
    """Draws pages on which each line is with exactly its share as its chance."""

    def __init__(self, codes: list[int], slots: list[dict[int, int]]) -> None:
        """Each of `slots` has some lines with their shares."""
        self.shares: dict[int, int] = {}
        self.places = [sum(slot.values()) // WHOLE for slot in slots]
        self._sure: list[int] = []
        self._rivals: list[int] = []
        self._contests: list[tuple[slice, int]] = []
        """Some of the rivals, and how many places they share."""
        for slot, places in zip(slots, self.places, strict=True):
            sure, start = [line for line, share in slot.items() if share == WHOLE], len(self._rivals)
            self._rivals += [line for line, share in slot.items() if 0 < share < WHOLE]
            if places > len(sure):
                self._contests.append((slice(start, len(self._rivals)), places - len(sure)))
            self._sure += sure
            self.shares |= slot
        self._codes = [codes[line] for line in self._rivals]
        self._shares = [self.shares[line] for line in self._rivals]

    @cached_property
    def _arrays(self) -> tuple[NDArray[np.uint32], NDArray[np.float64]]:
        return np.array(self._codes, np.uint32), np.array(self._shares, float)

    def draw(self, key: int) -> list[int]:
        won = self._among_many(key) if len(self._rivals) >= _MANY_LINES else self._among_few(key)
        return sorted(self._sure + [self._rivals[at] for at in won])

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
        codes, shares = self._arrays
        rolls, won = (codes ^ key) * _FIRSTS, []
        rolls = (rolls ^ rolls >> _SHIFTS) * _SECONDS
        pace: NDArray[np.float64] | None = None
        for span, places in self._contests:
            if places == 1:
                pace = np.log((rolls + 1.0) / ROLLS) / shares if pace is None else pace
                won.append(span.start + int(pace[span].argmax()))
                continue
            order, point = rolls[span].argsort(kind="stable"), self._first_point(key, span)
            ends = np.add.accumulate(shares[span].take(order)).tolist()
            won += [span.start + order.item(bisect(ends, each)) for each in range(point, places * WHOLE, WHOLE)]
        return won

    def _first_point(self, key: int, span: slice) -> int:
        code = self._codes[span.start]
        return mix(mix(key, code), code) * WHOLE // ROLLS
