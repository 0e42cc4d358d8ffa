"""Where the traffic went, lately and over time."""

from datetime import date
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints, starts_of, sum_by
from stream_app.model.inference.evidence import Evidence
from stream_app.model.inference.strata import Strata
from stream_app.model.sums.calendar import dates_of, sum_after
from stream_app.snapshots import RunningTraffic, Traffic

# "Recent" is the latest days that hold this many observations.
_RECENT_OBSERVATIONS = 1_000
_MOST_POINTS, _MOST_RUNNING_POINTS, _LINES_IN_FULL = 50, 30, 120
# Shares are most of a small pool's record. It refers to these numbers, which is far less to make and to keep.
_THOUSANDTHS = (np.arange(1_001) / 1_000).astype(object)


class Days(NamedTuple):
    """Those that begin a period, and are not strays."""

    places: Ints
    days: Ints
    pages: Floats
    lines: Floats
    """By day and line."""

    @classmethod
    def of(cls, strata: Strata) -> "Days":
        at = (strata.pages_by_day * ~strata.is_stray).nonzero()[0]
        return cls(at, strata.days[at], strata.pages_by_day[at], strata.shown[at])

    def points(self, most: int) -> tuple[Ints, list[date], list[int], list[list[float]]]:
        """For a chart: where each point starts, its date, its pages, and each line's shares. Many lines get fewer."""
        days, dim = self.days, self.lines.shape[1]
        if not len(days):
            return days, [], [], [[] for _ in range(dim)]
        width = (days[-1] - days[0]) // min(most, most * _LINES_IN_FULL // max(dim, 1)) + 1
        starts = starts_of((days[-1] - days) // width)
        pages, lines = np.add.reduceat(self.pages, starts), np.add.reduceat(self.lines, starts)
        shares = _THOUSANDTHS.take(np.rint(lines.T / pages * 1_000).astype(np.intp))
        return starts, dates_of(days[starts]), pages.astype(np.int64).tolist(), shares.tolist()


def recent_shares(ended: Days, running: Days | None) -> Floats:
    pages, lines = ended.pages, ended.lines
    if running:
        pages, lines = np.append(pages, running.pages), np.vstack([lines, running.lines])
    is_recent = sum_after(pages) < _RECENT_OBSERVATIONS
    shares: Floats = is_recent @ lines / max(float(is_recent @ pages), 1)
    return shares


def recently_held_out(strata: Strata) -> tuple[float | None, int]:
    """The holdout's share of the recent observations, and how many those are."""
    pages = strata.pages_by_day * ~strata.is_stray
    is_recent = (sum_after(pages) < _RECENT_OBSERVATIONS) & (pages > 0)
    recent = int(is_recent @ pages)
    return float(is_recent @ strata.held_by_day) / recent if recent else None, recent


def ended_traffic(evidence: Evidence) -> Traffic:
    strata, days = evidence.strata, Days.of(evidence.strata)
    starts, dates, pages, shares = days.points(_MOST_POINTS)
    rewards = np.add.reduceat(sum_by(strata.day, evidence.sums, len(strata.days))[days.places], starts)
    return Traffic(dates, pages, (rewards / pages + evidence.centre).tolist(), shares)


def running_traffic(strata: Strata) -> RunningTraffic | None:
    return RunningTraffic(*Days.of(strata).points(_MOST_RUNNING_POINTS)[1:]) if len(strata.days) else None
