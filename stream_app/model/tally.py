"""Sparse sums by stratum and cell. Addition commutes, so the order of arrival leaves no trace.

A stratum is the pages that share an eligible set, a part of the day, a period and a context. A key holds those, and
then the cell.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, ranked, run_lengths, run_starts, starts_of
from stream_app.model.stacks import joined


class Field(NamedTuple):
    """Some bits of a key."""

    shift: int
    bits: int

    def of(self, keys: Ints) -> Ints:
        return (keys >> self.shift if self.shift else keys) & (1 << self.bits) - 1

    def heads(self, keys: Ints) -> Ints:
        """The keys without the fields below this one."""
        return keys & -1 << self.shift

    def cleared(self, keys: Ints) -> Ints:
        return keys & ~((1 << self.bits) - 1 << self.shift)

    def set(self, keys: Ints, values: Ints | int) -> Ints:
        return self.cleared(keys) | values << self.shift


# Saved pools have these places, so a field can be added only above the others.
CELL, CONTEXT, PERIOD, PART, ELIGIBLE = Field(0, 21), Field(21, 13), Field(34, 18), Field(52, 3), Field(55, 8)
# The code of the eligible sets that a pool has no room for. Their pages are counted, and not compared.
UNCOMPARED = (1 << ELIGIBLE.bits) - 1


def stratum_of(period: Ints, context: Ints, eligible: Ints) -> Ints:
    """The key of a stratum's first cell, in the first part of the day."""
    return eligible << ELIGIBLE.shift | period << PERIOD.shift | context << CONTEXT.shift


def in_stack(pool: Ints, keys: Ints, lowest: Field) -> Ints:
    """Keys that tell the pools of a stack apart. They make room for that by dropping the fields below the `lowest`."""
    return pool << 63 - lowest.shift | keys >> lowest.shift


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
        heads = CONTEXT.heads(self.keys)
        return heads[starts_of(heads)]

    def recode(self, field: Field, recoded: Callable[[Ints], Ints]) -> None:
        """Changes one field of every stratum."""
        strata = self.strata()
        self.move(strata, field.set(strata, recoded(field.of(strata))))

    def move(self, strata: Ints, targets: Ints) -> None:
        """Gives the cells of each stratum to its target. `strata` are sorted, and include all that have cells."""
        if (strata != targets).any():
            moved = Tally.summed([Tally(self.keys + (targets - strata).repeat(self.sizes(strata)), self.values)])
            self.keys, self.values = moved.keys, moved.values

    def sizes(self, heads: Ints) -> Ints:
        """How many keys there are from each of the sorted `heads` to the next."""
        return run_lengths(self.keys.searchsorted(heads), len(self.keys))


class Keys(NamedTuple):
    """Those of a stack of pools, end to end. Each pool's are sorted and distinct."""

    keys: Ints
    bounds: Ints
    """Where each pool's begin, and where the last end."""

    @classmethod
    def ranked(cls, pool: Ints, keys: Ints, lowest: Field) -> tuple["Keys", Ints]:
        """With the place of each of `keys` among them. They have nothing below the `lowest` field."""
        top = 63 - lowest.shift
        present, places = ranked(in_stack(pool, keys, lowest))
        bounds = present.searchsorted(np.arange(pool[-1] + 2) << top)
        return cls(Field(0, top).of(present) << lowest.shift, bounds), places

    def cells(self, at: Ints, cell: Ints) -> "Keys":
        """The keys at these places, which never fall, each with a cell added."""
        return Keys(self.keys.take(at) + cell, at.searchsorted(self.bounds))

    def add_to(self, tallies: Sequence[Tally], values: Floats) -> None:
        """A tally for each pool. `values` have a column for each key."""
        if len(tallies) == 1:
            tallies[0].add(self.keys, values)
            return
        for tally, (start, end) in zip(tallies, pairwise(self.bounds.tolist()), strict=True):
            # Copies, since a view would keep the other pools' sums alive.
            tally.add(self.keys[start:end].copy(), values[:, start:end].copy())


class Cells(NamedTuple):
    """The tallies of a stack, end to end, to be read. From `heads` on, there is an entry for each run of cells."""

    keys: Ints
    values: Floats
    heads: Ints
    pool: Ints
    sizes: Ints

    @classmethod
    def of(cls, pools: Sequence[Sequence[Tally]], field: Field | None = None) -> "Cells":
        """A run shares the fields from `field` up. Without one, each cell is a run."""
        filled = [each for tallies in pools for each in tallies if len(each.keys)] or pools[0][:1]
        keys, values = joined([each.keys for each in filled]), joined([each.values for each in filled])
        ends = np.array([*accumulate([sum([len(each.keys) for each in tallies]) for tallies in pools])])
        heads = field.heads(keys) if field else keys
        begins = run_starts(heads) if field else np.ones(len(keys), bool)
        begins[ends[ends < len(keys)]] = True
        starts = begins.nonzero()[0]
        return cls(keys, values, heads[starts], ends.searchsorted(starts, "right"), run_lengths(starts, len(keys)))

    def only(self, runs: Flags) -> "Cells":
        cells = runs.repeat(self.sizes)
        return Cells(self.keys[cells], self.values.compress(cells, axis=1), *(each[runs] for each in self[2:]))
