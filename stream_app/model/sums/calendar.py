"""The days that a pool has observations from, and how they are merged into periods as they age.

A pool has no clock. A day's age is read from the days after it, so it follows from the observations alone.
"""

from collections.abc import Sequence
from datetime import date

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, number_runs, ranked, run_starts, sum_by
from stream_app.model.priors import PRIORS

# After this many full days, a day may share its sums with its neighbour, and can no longer be excluded.
EXCLUDABLE_DAYS = 35


class Calendar:
    """A row per day. A period's code is twice its first day, plus 1 if it is more than a day wide."""

    def __init__(self, days: Ints, counts: Ints, held: Ints, periods: Ints, pair_periods: Ints) -> None:
        self.days, self.counts, self.periods = days, counts, periods
        self.held = held
        """Of the `counts`, those in the holdout."""
        self.pair_periods = pair_periods
        """Unions of periods, for the bulky counts of pairs of lines."""

    @classmethod
    def of(cls, days: Ints, counts: Ints, held: Ints) -> "Calendar":
        """With each day a period of its own."""
        return cls(days, counts, held, 2 * days, 2 * days)

    @classmethod
    def union(cls, calendars: Sequence["Calendar"], exclude: Ints) -> "Calendar":
        """Periods only ever merge, so sums that are kept by any of these calendars can be moved to the new one."""
        days, at = ranked(np.concatenate([each.days for each in calendars]))
        counts = np.bincount(at, np.concatenate([each.counts for each in calendars])).astype(np.int64)
        held = np.bincount(at, np.concatenate([each.held for each in calendars])).astype(np.int64)
        ages = ages_of(counts)
        periods, pair_periods = merge_by_age(days, ages, 64, 16), merge_by_age(days, ages, EXCLUDABLE_DAYS - 4, 2)
        if held.any() and (periods % 2).any():
            # The lift compares within periods, so none may run on from a test into a time without a holdout.
            earliest = np.maximum.accumulate(np.where(run_starts(_without_holdout(counts, held)), days, 0)[1:])
            periods[1:] = np.maximum(periods[1:], 2 * earliest + periods[1:] % 2)
        if len(exclude):
            apart = np.isin(days, exclude)
            for each in calendars:
                apart[days.searchsorted(each.days[each.pair_periods % 2 == 1])] = False
            periods[apart] = pair_periods[apart] = 2 * days[apart]
        return cls(days, counts, held, periods, pair_periods)

    def only(self, kept: Flags) -> "Calendar":
        return Calendar(*(each[kept] for each in (self.days, self.counts, self.held, self.periods, self.pair_periods)))

    def left_out(self, exclude: Ints) -> Flags:
        """The days that are listed, and were still on their own when they were."""
        if not len(exclude):
            return np.zeros(len(self.days), bool)
        flags: Flags = np.isin(self.days, exclude) & (self.pair_periods % 2 == 0)
        return flags

    def strays(self) -> Flags:
        """Days at either end that hold few observations and lie beyond a long gap. Their dates are not believed."""
        stray = np.zeros(len(self.days), bool)
        if len(gaps := (self.days[1:] - self.days[:-1] > PRIORS.stray_gap_days).nonzero()[0]):
            total, before = self.counts.sum(), self.counts.cumsum()[gaps]
            few = max(PRIORS.stray_share * total, min(PRIORS.full_day, total / 10))
            stray[: gaps[before < few].max(initial=-1) + 1] = True
            stray[gaps[total - before < few].min(initial=len(stray)) + 1 :] = True
        return stray


def _without_holdout(counts: Ints, held: Ints) -> Flags:
    """The days of the runs that have none of it, and are too long and busy for that to be chance."""
    run = number_runs(run_starts(held == 0))
    is_long = (np.bincount(run) >= PRIORS.no_holdout_days) & (sum_by(run, counts) >= PRIORS.no_holdout_windows)
    flags: Flags = (held == 0) & is_long[run]
    return flags


def dates_of(days: Ints) -> list[date]:
    dates: list[date] = days.astype("datetime64[D]").tolist()
    return dates


def sum_after(values: Ints | Floats) -> Floats:
    """For each entry, the sum of the later ones."""
    after: Floats = values.sum() - values.cumsum(dtype=float)
    return after


def ages_of(counts: Ints) -> Floats:
    """For each day, the full days after it."""
    return sum_after(np.minimum(counts, PRIORS.full_day)) / PRIORS.full_day


def merge_by_age(days: Ints, ages: Floats, lag: int, per_width: int) -> Ints:
    """Each day's period. An aligned 2, 4, 8... days are one once `lag + per_width * width` full days follow them."""
    periods = 2 * days
    width, oldest = 2, ages.max(initial=0)
    while oldest >= lag + per_width * width:
        first = days & -width
        is_merged = ages[days.searchsorted(first + width) - 1] >= lag + per_width * width
        periods = np.where(is_merged, 2 * first + 1, periods)
        width *= 2
    return periods
