"""Where the traffic went, lately and over time."""

from datetime import date
from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Floats, Ints, starts_of, sum_by
from stream_app.model.evidence import Evidence
from stream_app.snapshots import RunningTraffic, Traffic

# "Recent" is the latest days that hold this many observations.
RECENT_OBSERVATIONS = 1_000
_MOST_POINTS, _MOST_RUNNING_POINTS, _LINES_IN_FULL = 50, 30, 120


class Shares(NamedTuple):
    recent: int
    share: Floats
    holdout_share: float | None
    history: Traffic
    running: RunningTraffic | None


def dates_of(days: Ints) -> list[date]:
    dates: list[date] = days.astype("datetime64[D]").tolist()
    return dates


def measure_traffic(evidence: Evidence, running_days: Ints, running_pages: Floats, running_lines: Floats) -> Shares:
    """The evidence has the finished windows. The running ones come by day, and by day and line."""
    count = len(evidence.days)
    pages = sum_by(evidence.day, evidence.pages * evidence.dated, count)
    at = pages.nonzero()[0]
    days, pages = evidence.days[at], pages[at]
    lines: Floats = np.zeros((0, evidence.dim))
    history, running, holdout_share = no_history(evidence.dim), None, None
    is_recent = _is_recent(pages)
    recent = float(is_recent @ pages)
    if len(at):
        lines, rewards = evidence.shown[at], sum_by(evidence.day, evidence.sums, count)[at]
        held = sum_by(evidence.day[evidence.cell_row], evidence.cell_pages * evidence.cell_holdout, count)[at]
        holdout_share = float(is_recent @ held) / recent
        starts, dates, totals, shares = _stretches(days, pages, lines, _MOST_POINTS)
        history = Traffic(dates, totals, (np.add.reduceat(rewards, starts) / totals + evidence.centre).tolist(), shares)
    if len(running_days):
        running = RunningTraffic(*_stretches(running_days, running_pages, running_lines, _MOST_RUNNING_POINTS)[1:])
        pages, lines = np.concatenate([pages, running_pages]), np.concatenate([lines, running_lines])
        is_recent = _is_recent(pages)
    share = is_recent @ lines / (float(is_recent @ pages) or 1)
    return Shares(int(recent), share, holdout_share, history, running)


def _is_recent(pages: Floats) -> Floats:
    return np.where(pages.sum() - pages.cumsum() < RECENT_OBSERVATIONS, 1.0, 0.0)


def _stretches(
    days: Ints, pages: Floats, lines: Floats, most: int
) -> tuple[Ints, list[date], list[int], list[list[float]]]:
    """Where each stretch starts, its date, its pages, and each line's share of them. Many lines get fewer stretches."""
    width = (days[-1] - days[0]) // min(most, most * _LINES_IN_FULL // max(lines.shape[1], 1)) + 1
    starts = starts_of((days[-1] - days) // width)
    totals = np.add.reduceat(pages, starts)
    shares = (np.add.reduceat(lines, starts).T / totals).round(3).tolist()
    return starts, dates_of(days[starts]), totals.astype(np.int64).tolist(), shares


def no_history(lines: int) -> Traffic:
    return Traffic([], [], [], [[] for _ in range(lines)])
