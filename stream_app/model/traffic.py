"""Where the traffic went, lately and over time."""

from datetime import date
from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Floats, Ints, starts_of, sum_by
from stream_app.model.evidence import Evidence
from stream_app.snapshots import Traffic

# "Recent" is the latest days that hold this many observations.
RECENT_OBSERVATIONS = 1_000
_MOST_POINTS, _MOST_SHARES = 50, 6_000


class Shares(NamedTuple):
    recent: int
    share: Floats
    holdout_share: float | None
    history: Traffic


def dates_of(days: Ints) -> list[date]:
    dates: list[date] = days.astype("datetime64[D]").tolist()
    return dates


def measure_traffic(evidence: Evidence) -> Shares:
    count = len(evidence.days)
    pages = sum_by(evidence.day, evidence.pages * evidence.dated, count)
    at = np.flatnonzero(pages)
    if not len(at):
        return Shares(0, np.zeros(evidence.dim), None, no_history(evidence.dim))
    days, pages, lines = evidence.days[at], pages[at], evidence.line_pages(evidence.day, count)[at]
    rewards = sum_by(evidence.day, evidence.sums, count)[at]
    held = sum_by(evidence.day[evidence.cell_row], evidence.cell_pages * evidence.cell_holdout, count)[at]
    is_recent = pages.sum() - pages.cumsum() < RECENT_OBSERVATIONS
    recent = float(is_recent @ pages)

    width = (days[-1] - days[0]) // min(_MOST_POINTS, _MOST_SHARES // max(evidence.dim, 1)) + 1
    starts = starts_of((days[-1] - days) // width)
    totals = np.add.reduceat(pages, starts)
    history = Traffic(
        dates_of(days[starts]),
        totals.astype(np.int64).tolist(),
        (np.add.reduceat(rewards, starts) / totals + evidence.centre).tolist(),
        (np.add.reduceat(lines, starts).T / totals).round(3).tolist(),
    )
    return Shares(int(recent), is_recent @ lines / recent, float(is_recent @ held) / recent, history)


def no_history(lines: int) -> Traffic:
    return Traffic([], [], [], [[] for _ in range(lines)])
