"""Observations on their way into the sums, and the strata that they fall in."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, count, number_runs, places_in, run_starts
from stream_app.model.calendar import ERA
from stream_app.model.tally import PART
from stream_app.times import DAY


class Rows(NamedTuple):
    """Observations in the pool's own codes."""

    time: Ints
    reward: Floats
    holdout: Flags
    context: Ints
    eligible: Ints
    pages: Ints
    watch: Floats
    """A column for each watched metric. The first is the sign-up."""
    activity: Ints
    """A bit for each step that had a sign of life, or -1 where signs are not learned from."""

    def take(self, rows: Flags) -> "Rows":
        return Rows._make(column[rows] for column in self)

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        width = max(each.pages.shape[1] for each in parts)
        return cls(*map(np.concatenate, zip(*(each._widened(width) for each in parts), strict=True)))

    def _widened(self, width: int) -> "Rows":
        if not (missing := width - self.pages.shape[1]):
            return self
        return self._replace(pages=np.hstack([self.pages, np.full((len(self.time), missing), -1, np.int16)]))


class Strata(NamedTuple):
    """Rows by pool, day, part of the day, context and eligible set. From `pool` on, there is an entry for each."""

    days: Ints
    """Each pool's in its era."""
    counts: Ints
    """By day."""
    of_row: Ints
    pool: Ints
    day: Ints
    """A place among the `days`."""
    part: Ints
    context: Ints
    eligible: Ints


class RowStack:
    """Some rows of each pool of a stack, end to end."""

    def __init__(self, *parts: Rows) -> None:
        self.rows, self.sizes = Rows.joined(parts), [len(each.time) for each in parts]

    @classmethod
    def of(cls, pools: Sequence["RowStack"]) -> "RowStack":
        """From stacks of one. A pool that stays alone keeps its strata."""
        return pools[0] if len(pools) == 1 else cls(*(each.rows for each in pools))

    def take(self, kept: Flags) -> "RowStack":
        """Of a stack of one."""
        return self if kept.all() else RowStack(self.rows.take(kept))

    @cached_property
    def strata(self) -> Strata:
        rows, pools = self.rows, len(self.sizes)
        codes = rows.time // (DAY >> PART.bits)
        first = int(codes.min()) >> PART.bits
        codes -= first << PART.bits
        days, sizes = (int(codes.max()) >> PART.bits) + 1, (int(rows.context.max()) + 1, int(rows.eligible.max()) + 1)
        shape = (pools, days, 1 << PART.bits, *sizes)
        if pools > 1:
            codes += (np.arange(pools) * days << PART.bits).repeat(self.sizes)
        for column, size in zip((rows.context, rows.eligible), sizes, strict=True):
            if size > 1:
                codes *= size
                codes += column
        present, counts = count(codes, math.prod(shape))
        pool, day, *others = np.unravel_index(present, shape)
        day = pool * ERA + day + first
        begins = run_starts(day)
        by_day = np.add.reduceat(counts, begins.nonzero()[0])
        of_row = places_in(present, codes, math.prod(shape))
        return Strata(day[begins], by_day, of_row, pool, number_runs(begins), *others)
