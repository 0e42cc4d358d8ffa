"""Sparse sums by stratum and cell. Addition commutes, so the order of arrival leaves no trace."""

from typing import NamedTuple

import numpy as np

from stream_app import limits
from stream_app.arrays import Flags, Floats, Ints, distinct, number_runs, ranked, run_starts


class Field(NamedTuple):
    """Some bits of a number."""

    shift: int
    bits: int

    def of(self, codes: Ints) -> Ints:
        return codes >> self.shift & (1 << self.bits) - 1

    def set(self, codes: Ints, values: Ints | int) -> Ints:
        return codes & ~((1 << self.bits) - 1 << self.shift) | values << self.shift


# A stratum is the windows that agree in all of these. `HOURS` numbers the eighths of a day.
HOURS, CONTEXT, ELIGIBLE, AGE, PERIOD = Field(0, 3), Field(3, 13), Field(16, 8), Field(24, 4), Field(28, 18)
# A key has the stratum's place in `ROW`. Below that is the cell: a holdout flag, or a line and how it was drawn, each
# with a class of reward; or else a pair of lines.
CLASS, HOLDOUT, LINE = Field(0, 12), Field(12, 1), Field(12, (limits.LINES_PER_POOL - 1).bit_length())
DRAW, PAIR, ROW = Field(22, 3), Field(0, 25), Field(25, 38)


class Tally:
    """`strata` and `keys` are sorted and distinct. `values` has a row for each sum, and a column for each key.

    A tally is never changed, so tables can share one.
    """

    def __init__(self, strata: Ints, keys: Ints, values: Floats) -> None:
        self.strata, self.keys, self.values = strata, keys, values

    @classmethod
    def empty(cls, sums: int) -> "Tally":
        none = np.zeros(0, np.int64)
        return cls(none, none, np.zeros((sums, 0)))

    @classmethod
    def summed(cls, strata: Ints, keys: Ints, values: Floats) -> "Tally":
        """From keys that may repeat, and be in any order."""
        order = keys.argsort(kind="stable")
        begins, places = run_starts(keys := keys[order]), np.empty(len(keys), np.intp)
        places[order] = number_runs(begins)
        return cls(strata, keys[begins], np.array([np.bincount(places, row) for row in values], float))

    @property
    def rows(self) -> Ints:
        """For each key, its stratum's place."""
        return self.keys >> ROW.shift

    def __add__(self, other: "Tally") -> "Tally":
        if not (len(self.strata) and len(other.strata)):
            return self if len(self.strata) else other
        strata = distinct(np.concatenate([self.strata, other.strata]))
        own, added = (each._keys_in(strata.searchsorted(each.strata)) for each in (self, other))
        # Most additions are of later windows, and leave all before this place as it is.
        first = own.searchsorted(added[0]) if len(added) else len(own)
        rest = Tally.summed(strata, np.append(own[first:], added), np.hstack([self.values[:, first:], other.values]))
        if not first:
            return rest
        return Tally(strata, np.append(own[:first], rest.keys), np.hstack([self.values[:, :first], rest.values]))

    def moved(self, targets: Ints) -> "Tally":
        """With the cells of each stratum given to its target."""
        if (targets == self.strata).all():
            return self
        strata, rows = ranked(targets)
        return Tally.summed(strata, self._keys_in(rows), self.values)

    def in_strata(self, kept: Flags) -> "Tally":
        some = self.in_cells(kept[self.rows])
        return Tally(self.strata[kept], some._keys_in(kept.cumsum() - 1), some.values)

    def in_cells(self, kept: Flags) -> "Tally":
        return Tally(self.strata, self.keys[kept], self.values.compress(kept, axis=1))

    def _keys_in(self, rows: Ints) -> Ints:
        """The keys, were the strata in these places."""
        moves = rows - np.arange(len(rows))
        return self.keys + (moves << ROW.shift).take(self.rows) if moves.any() else self.keys
