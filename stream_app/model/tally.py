"""Sparse sums by period, context and cell. Addition commutes, so the order of arrival leaves no trace."""

import numpy as np

from stream_app.model.arrays import Flags, Floats, Ints, starts_of
from stream_app.settings.pool import COMBINATIONS_WITH_OTHER

CELL_BITS = 21
CONTEXT_BITS = (COMBINATIONS_WITH_OTHER - 1).bit_length()


def stratum_of(period: Ints, context: Ints | int) -> Ints:
    """The key of a period and context's first cell."""
    return (period << CONTEXT_BITS | context) << CELL_BITS


def period_of(keys: Ints) -> Ints:
    return keys >> (CONTEXT_BITS + CELL_BITS)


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
            keys = self.keys + (targets - strata).repeat(self.sizes(strata))
            order = keys.argsort(kind="stable")
            keys = keys[order]
            starts = starts_of(keys)
            self.keys, self.values = keys[starts], np.add.reduceat(self.values.take(order, axis=1), starts, axis=1)

    def sizes(self, heads: Ints) -> Ints:
        """How many keys there are from each of the sorted `heads` to the next."""
        sizes: Ints = np.diff(np.append(self.keys.searchsorted(heads), len(self.keys)))
        return sizes
