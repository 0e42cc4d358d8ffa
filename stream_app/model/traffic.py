"""Where the traffic went, lately and over time."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints, ratio, run_starts, sum_by
from stream_app.model.calendar import ERA, in_eras, last_of_era, sum_after
from stream_app.model.evidence import Evidence
from stream_app.model.stacks import Owners
from stream_app.snapshots import RunningTraffic, Traffic

# "Recent" is the latest days that hold this many observations.
RECENT_OBSERVATIONS = 1_000
_MOST_POINTS, _MOST_RUNNING_POINTS, _LINES_IN_FULL = 50, 30, 120
# Shares are most of a small pool's record. It refers to these numbers, which is far less to make and to keep.
_THOUSANDTHS = (np.arange(1_001) / 1_000).astype(object)


class Days(NamedTuple):
    """Or stretches of them."""

    days: Ints
    pages: Floats
    lines: Floats
    """By day and line."""

    def listed(self) -> tuple[list[date], list[int], list[list[float]]]:
        """The dates, the pages, and each line's shares of them."""
        shares = _THOUSANDTHS.take(np.rint(self.lines.T / self.pages * 1_000).astype(np.intp))
        return dates_of(self.days), self.pages.astype(np.int64).tolist(), shares.tolist()


class Shares(NamedTuple):
    recent: int
    share: Floats
    holdout_share: float | None
    finished: Days
    mean_reward: Floats
    """By stretch of `finished`."""
    unfinished: Days | None

    def history(self) -> Traffic:
        dates, pages, shares = self.finished.listed()
        return Traffic(dates, pages, self.mean_reward.tolist(), shares)

    def running(self) -> RunningTraffic | None:
        return RunningTraffic(*self.unfinished.listed()) if self.unfinished else None


def dates_of(days: Ints) -> list[date]:
    dates: list[date] = days.astype("datetime64[D]").tolist()
    return dates


def measure_traffic(evidence: Evidence, running: Sequence[Days | None]) -> list[Shares]:
    """For each pool of a stack. The evidence has the finished windows."""
    at = (evidence.pages_by_day * ~evidence.is_stray).nonzero()[0]
    finished = Days(evidence.days[at], evidence.pages_by_day[at], evidence.shown[at])
    owners = Owners.counting(finished.days // ERA, evidence.pools)
    after = sum_after(finished.days, finished.pages)
    recent, held = (
        owners.total(each * (after < RECENT_OBSERVATIONS)) for each in (finished.pages, evidence.held_by_day[at])
    )

    starts, stretches, of_stretches = _stretches(finished, owners, _MOST_POINTS)
    rewards = np.add.reduceat(sum_by(evidence.day, evidence.sums, len(evidence.days))[at], starts)
    mean_reward = rewards / np.add.reduceat(finished.pages, starts) + evidence.centre[of_stretches.pool]

    unfinished: list[Days | None] = [None] * evidence.pools
    pages: Floats = np.zeros(evidence.pools)
    lines: Floats = np.zeros((evidence.pools, evidence.dim))
    if any(running):
        none = Days._make(each[:0] for each in finished)
        days, *others = zip(*(each or none for each in running), strict=True)
        later, its_owners = Days(in_eras(days), *map(np.concatenate, others)), Owners.of(days)
        unfinished = [own if len(own.days) else None for own in _stretches(later, its_owners, _MOST_RUNNING_POINTS)[1]]
        pages, lines = _recent(later, its_owners, sum_after(later.days, later.pages))
        after = after + its_owners.total(later.pages)[owners.pool]
    more_pages, more_lines = _recent(finished, owners, after)
    share = ratio(lines + more_lines, (pages + more_pages)[:, None])
    holdout_share = [
        part / whole if whole else None for part, whole in zip(held.tolist(), recent.tolist(), strict=True)
    ]
    return [
        *map(Shares, map(int, recent), share, holdout_share, stretches, of_stretches.split(mean_reward), unfinished)
    ]


def _recent(days: Days, owners: Owners, after: Floats) -> tuple[Floats, Floats]:
    """By pool, the recent pages, and those of each line. `after` are the pages that follow each day."""
    is_recent = after < RECENT_OBSERVATIONS
    return owners.total(days.pages * is_recent), owners.total_rows(days.lines * is_recent[:, None])


def _stretches(by_day: Days, owners: Owners, most: int) -> tuple[Ints, list[Days], Owners]:
    """Where each stretch starts, each pool's stretches, and their owners. Many lines get fewer stretches."""
    days, pages, lines = by_day
    first, last = days[days.searchsorted(owners.pool * ERA)], days[last_of_era(days)]
    width = (last - first) // min(most, most * _LINES_IN_FULL // max(lines.shape[1], 1)) + 1
    starts = run_starts((last - days) // width, owners.pool).nonzero()[0]
    owners = Owners.counting(owners.pool[starts], owners.pools)
    columns = days[starts] % ERA, np.add.reduceat(pages, starts), np.add.reduceat(lines, starts)
    return starts, [*map(Days, *map(owners.split, columns))], owners


def no_history(lines: int) -> Traffic:
    return Traffic([], [], [], [[] for _ in range(lines)])
