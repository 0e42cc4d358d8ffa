"""Sparse sums by stratum and cell. Addition commutes, so the order of arrival leaves no trace.

A stratum is the pages that share an eligible set, a period and a context. A key holds those, and then the cell.
"""

from collections.abc import Sequence

import numpy as np

from stream_app.model.arrays import Flags, Floats, Ints, starts_of
from stream_app.settings.pool import COMBINATIONS_WITH_OTHER

CELL_BITS = 21
CONTEXT_BITS = (COMBINATIONS_WITH_OTHER - 1).bit_length()
_PERIOD_BITS = 20
# The code of the eligible sets that a pool has no room for. Their pages are counted, and not compared.
UNCOMPARED = 511


def stratum_of(period: Ints, context: Ints | int, eligible: Ints | int = 0) -> Ints:
    """The key of a stratum's first cell."""
    return ((eligible << _PERIOD_BITS | period) << CONTEXT_BITS | context) << CELL_BITS


def eligible_of(keys: Ints) -> Ints:
    return keys >> (_PERIOD_BITS + CONTEXT_BITS + CELL_BITS)


def period_of(keys: Ints) -> Ints:
    return keys >> (CONTEXT_BITS + CELL_BITS) & ((1 << _PERIOD_BITS) - 1)


def context_of(keys: Ints) -> Ints:
    return keys >> CELL_BITS & ((1 << CONTEXT_BITS) - 1)


def cell_of(keys: Ints) -> Ints:
    return keys & ((1 << CELL_BITS) - 1)


class Tally:
    """`keys` are sorted and distinct. `values` has a row for each thing that is summed, and a column for each key."""

    def __init__(self, keys: Ints, values: Floats) -> None:
        self.keys, self.values = keys, values

    @classmethod
    def empty(cls, sums: int) -> "Tally":
        return cls(np.zeros(0, np.int64), np.zeros((sums, 0)))

    @classmethod
    def summed(cls, parts: Sequence["Tally"]) -> "Tally":
        """The parts' keys may repeat, and be in any order."""
        keys, values = np.concatenate([part.keys for part in parts]), np.hstack([part.values for part in parts])
        order = keys.argsort(kind="stable")
        keys = keys[order]
        starts = starts_of(keys)
        return cls(keys[starts], np.add.reduceat(values.take(order, axis=1), starts, axis=1))

    def add(self, keys: Ints, values: Floats) -> None:
        """`keys` are sorted and distinct."""
        if not len(self.keys):
            self.keys, self.values = keys, values
            return
        at = self.keys.searchsorted(keys)
        new = np.flatnonzero(self.keys.take(at, mode="clip") != keys)
        if len(new):
            places = at[new] + np.arange(len(new))
            old = np.ones(len(self.keys) + len(new), bool)
            old[places] = False
            grown = Tally(np.empty(len(old), np.int64), np.zeros((len(values), len(old))))
            grown.keys[old], grown.keys[places] = self.keys, keys[new]
            for row, kept in zip(grown.values, self.values, strict=True):
                row[old] = kept
            self.keys, self.values = grown.keys, grown.values
            shift = np.zeros(len(keys) + 1, np.int64)
            shift[new + 1] = 1
            at += shift[:-1].cumsum()
        for row, added in zip(self.values, values, strict=True):
            row[at] += added

    def keep(self, kept: Flags) -> None:
        self.keys, self.values = self.keys[kept], self.values.compress(kept, axis=1)

    def strata(self) -> Ints:
        heads = self.keys >> CELL_BITS
        return heads[starts_of(heads)] << CELL_BITS

    def move(self, strata: Ints, targets: Ints) -> None:
        """Gives the cells of each stratum to its target. `strata` are sorted, and include all that have cells."""
        if (strata != targets).any():
            moved = Tally.summed([Tally(self.keys + (targets - strata).repeat(self.sizes(strata)), self.values)])
            self.keys, self.values = moved.keys, moved.values

    def sizes(self, heads: Ints) -> Ints:
        """How many keys there are from each of the sorted `heads` to the next."""
        sizes: Ints = np.diff(np.append(self.keys.searchsorted(heads), len(self.keys)))
        return sizes
