"""The days that a pool has observations from: how they are grouped as they age, and how they fade.

A pool has no clock. A day's age is read from the days after it, so it follows from the observations alone.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, ranked
from stream_app.model.stacks import Owners

# A day with fewer observations ages the days before it only in part, so stray dates count for little.
FULL_DAY = 15
# After this many full days, a day may share its sums with its neighbour, and can no longer be excluded.
EXCLUDABLE_DAYS = 35
_STRAY_GAP_DAYS, _STRAY_SHARE = 30, 0.01
_LONGEST_GAP_HALF_LIVES = 3
# In a stack, each pool's days are moved on by this many from those of the last. It is more than all dates span.
ERA = 1 << 23


class Merges(NamedTuple):
    """The keys of groups of days, in order, and the key that each has from now on."""

    old: Ints
    new: Ints


class Calendar:
    """A row per day. A group's key is twice its first day, plus 1 if it is more than a day wide."""

    def __init__(self, days: Ints, counts: Ints, periods: Ints, blocks: Ints) -> None:
        self.days, self.counts = days, counts
        self.periods = periods
        """The groups within which rewards are compared."""
        self.blocks = blocks
        """Unions of periods, for the bulky counts of pairs of lines."""

    @classmethod
    def empty(cls) -> "Calendar":
        none = np.zeros(0, np.int64)
        return cls(none, none, none, none)

    @classmethod
    def union(cls, calendars: Sequence["Calendar"], exclude: Ints) -> "Calendar":
        """Groups only ever merge, so sums kept under any of their keys can be moved to the new ones."""
        calendars = [each for each in calendars if len(each.days)]
        if not calendars:
            return cls.empty()
        days, counts = calendars[0].days, calendars[0].counts
        if len(calendars) > 1:
            days, at = ranked(np.concatenate([each.days for each in calendars]))
            counts = np.bincount(at, np.concatenate([each.counts for each in calendars])).astype(np.int64)
        after = full_days_after(days, counts)
        periods, blocks = ladder(days, after, 64, 16), ladder(days, after, EXCLUDABLE_DAYS - 4, 2)
        if len(exclude):
            apart = np.isin(days, exclude)
            for each in calendars:
                apart[days.searchsorted(each.days[each.blocks % 2 == 1])] = False
            periods[apart] = blocks[apart] = 2 * days[apart]
        return cls(days, counts, periods, blocks)

    @classmethod
    def stacked(cls, calendars: Sequence["Calendar"]) -> "Calendar":
        """One after another, each in its `ERA`."""
        if len(calendars) == 1:
            return calendars[0]
        columns = zip(*((each.days, each.counts, each.periods, each.blocks) for each in calendars), strict=True)
        days, counts, periods, blocks = map(np.concatenate, columns)
        eras = ERA * Owners.of(each.days for each in calendars).pool
        return cls(days + eras, counts, periods + 2 * eras, blocks + 2 * eras)

    def unstacked(self, pools: int) -> list["Calendar"]:
        if pools == 1:
            return [self]
        columns = np.array([self.days % ERA, self.counts, self.periods % (2 * ERA), self.blocks % (2 * ERA)])
        bounds = self.days.searchsorted(np.arange(pools + 1) * ERA).tolist()
        return [Calendar(*columns[:, start:end].copy()) for start, end in pairwise(bounds)]

    def plus(self, days: Ints, counts: Ints, exclude: Ints) -> "Calendar":
        return Calendar.union([self, Calendar(days, counts, 2 * days, 2 * days)], exclude)

    def groups_of(self, days: Ints) -> tuple[Ints, Ints]:
        """The period and the block of each of these days, as its own pool has them."""
        at = self.days.searchsorted(days)
        return self.periods[at] & 2 * ERA - 1, self.blocks[at] & 2 * ERA - 1

    def merges(self, later: "Calendar") -> tuple[Merges | None, Merges | None]:
        """Of periods and of blocks, in a calendar that has all of this one's days. None where no key changes."""
        if not len(self.days):
            return None, None
        at = later.days.searchsorted(self.days)
        return _merges(self.periods, later.periods[at]), _merges(self.blocks, later.blocks[at])

    def left_out(self, exclude: Ints) -> Flags:
        """The days that are listed, and were still on their own when they were."""
        return np.isin(self.days, exclude) & (self.blocks % 2 == 0) if len(exclude) else np.zeros(len(self.days), bool)


def in_eras(days: Sequence[Ints]) -> Ints:
    """Some days of each pool of a stack, as `Calendar.stacked` has them."""
    return days[0] if len(days) == 1 else np.concatenate(days) + ERA * Owners.of(days).pool


def _merges(old: Ints, new: Ints) -> Merges | None:
    if (old == new).all():
        return None
    keys, first = np.unique(old, return_index=True)
    return Merges(keys, new[first])


def last_of_era(days: Ints) -> Ints:
    """For each day, the place of its pool's last."""
    last: Ints = days.searchsorted(days | ERA - 1) - 1
    return last


def sum_after(days: Ints, counts: Ints | Floats) -> Floats:
    """For each day, the sum over its pool's later days. They are whole numbers, so other pools leave no rounding."""
    so_far = counts.cumsum(dtype=float)
    after: Floats = so_far[last_of_era(days)] - so_far
    return after


def full_days_after(days: Ints, counts: Ints) -> Floats:
    return sum_after(days, np.minimum(counts, FULL_DAY)) / FULL_DAY


def ladder(days: Ints, after: Floats, lag: int, per_width: int) -> Ints:
    """Each day's group. An aligned run of 2, 4, 8... days is one once `lag + per_width * width` full days follow it."""
    keys = 2 * days
    width, oldest = 2, after.max(initial=0)
    while oldest >= lag + per_width * width:
        first = days & -width
        merged = after[days.searchsorted(first + width) - 1] >= lag + per_width * width
        keys = np.where(merged, 2 * first + 1, keys)
        width *= 2
    return keys


def strays(days: Ints, counts: Ints) -> Flags:
    """Days at either end of a pool's that hold few observations and lie beyond a long gap."""
    stray, era = np.zeros(len(days), bool), days // ERA
    for pool in set(era[1:][_gaps(days) > _STRAY_GAP_DAYS].tolist()):
        own = slice(*era.searchsorted([pool, pool + 1]))
        gaps = (_gaps(days[own]) > _STRAY_GAP_DAYS).nonzero()[0]
        total, before = counts[own].sum(), counts[own].cumsum()[gaps]
        few = max(_STRAY_SHARE * total, min(FULL_DAY, total / 10))
        stray[own][: gaps[before < few].max(initial=-1) + 1] = True
        stray[own][gaps[total - before < few].min(initial=len(days)) + 1 :] = True
    return stray


def _gaps(days: Ints) -> Ints:
    """From each day to the next, or 0 where that is another pool's."""
    gaps: Ints = (days[1:] - days[:-1]) * (days[1:] ^ days[:-1] < ERA)
    return gaps


def fading(days: Ints, is_stray: Flags, half_life_days: Floats) -> Floats:
    """Each day's weight, which is 1 for its pool's latest."""
    gaps = np.zeros_like(days)
    gaps[1:] = _gaps(days) * ~is_stray[1:]
    # Many misdated observations could pass for the present, so no gap may take all the rest away.
    is_long = gaps > _LONGEST_GAP_HALF_LIVES * half_life_days
    elapsed = sum_after(days, gaps * ~is_long) / half_life_days + _LONGEST_GAP_HALF_LIVES * sum_after(days, is_long * 1)
    weights: Floats = 0.5 ** np.minimum(elapsed, 100)
    return weights
