"""The geometry of the plots, in per cent of their boxes. The templates draw them as SVG."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from stream_app.snapshots import History, Line, PoolEarly, Weights
from stream_app.times import DAY
from stream_app.web.dashboard.row_order import Placed
from stream_app.wording.formatting import day_name, percent, span
from stream_app.wording.line_tables import Side, side_of
from stream_app.wording.marking import plain
from stream_app.wording.units import Unit

_MARGIN = 3


class Interval(NamedTuple):
    low: float
    middle: float
    high: float
    zero: float
    side: Side


class Scale:
    """It always holds zero."""

    def __init__(self, values: Iterable[float]) -> None:
        every = [0.0, *values]
        self._least, self._reach = min(every), max(every) - min(every)

    def interval(self, value: float, bounds: Sequence[float] | None) -> Interval:
        low, high = bounds or (value, value)
        return Interval(self.place(low), self.place(value), self.place(high), self.place(0), side_of(bounds))

    def place(self, value: float) -> float:
        return round(_MARGIN + (100 - 2 * _MARGIN) * (value - self._least) / self._reach, 1) if self._reach else 50

    def round_values(self) -> list[float]:
        """Two to five, for an axis."""
        if not self._reach:
            return [0]
        power = 10.0 ** math.floor(math.log10(self._reach / 4))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if self._reach / (power * factor) < 5)
        return [step * at for at in range(math.ceil(self._least / step), int((self._least + self._reach) / step) + 1)]


class Band(NamedTuple):
    colour: int | None
    points: str
    label: str
    first: float
    last: float


class Shares(NamedTuple):
    bands: list[Band]
    start: date
    end: date

    def place(self, day: date) -> float | None:
        return round(100 * (day - self.start) / (self.end - self.start), 1) if self.start <= day <= self.end else None


def stacked_shares(weights: Weights, lines: Sequence[Line], rows: Sequence[Placed]) -> Shares | None:
    """Each coloured line's part of its slot over time, with the other lines as one band."""
    dates, recorded = _shares_to_date(weights)
    coloured, absent = [row for row in rows if row.colour is not None], [0.0] * len(dates)
    series = {line.id: recorded.get(line.id, absent) for line in lines}
    shares = np.array([*(series.pop(row.line.id) for row in coloured), np.sum([absent, *series.values()], axis=0)])
    shown = shares.sum(axis=0) > 0
    if shown.sum() < 2:
        return None
    days = [day for day, kept in zip(dates, shown, strict=True) if kept]
    shares = shares[:, shown] / shares[:, shown].sum(axis=0)
    edges = np.vstack([np.zeros(len(days)), shares.cumsum(axis=0)]) * 100
    paths = [[f"{x:.1f},{y:.1f}" for x, y in zip(_across(days), edge, strict=True)] for edge in edges]
    names = [
        *((colour, plain(line.text or "") or line.id) for line, colour in coloured),
        (None, "Other lines"),
    ]
    bands = [
        Band(colour, " ".join(paths[at] + paths[at + 1][::-1]), label, shares[at, 0], shares[at, -1])
        for at, (colour, label) in enumerate(names)
        if shares[at].any()
    ]
    return Shares(bands, days[0], days[-1])


def _shares_to_date(weights: Weights) -> tuple[list[date], dict[str, list[float]]]:
    """The finished windows' stretches, and then the running ones'."""
    dates, shares = weights.history.dates, weights.history.shares
    if running := weights.running:
        before = bisect_left(dates, running.dates[0])
        dates = dates[:before] + running.dates
        shares = [old[:before] + new for old, new in zip(shares, running.shares, strict=True)]
    return dates, dict(zip((line.id for line in weights.lines), shares, strict=False))


class Curve(NamedTuple):
    row: Placed
    points: list[tuple[float, float]]
    outline: list[tuple[float, float]]
    """Of its interval, if it has one."""
    first: str
    last: str


class Chart(NamedTuple):
    curves: list[Curve]
    levels: list[tuple[float, str]]
    """From the top."""
    along: list[tuple[float, str]]


def weights_over_time(history: History, rows: Sequence[Placed], unit: Unit) -> Chart | None:
    by_id = {line.id: line for line in history.lines}
    known = [
        (row, days)
        for row in rows
        if row.colour is not None and (line := by_id.get(row.line.id))
        if (days := [each for each in zip(history.dates, line.weight, line.interval, strict=True) if each[2]])
    ]
    dates = sorted({day for _, days in known for day, _, _ in days})
    if len(dates) < 2:
        return None
    x = dict(zip(dates, _across(dates), strict=True))
    series = [(row, [(x[day], weight or 0, bounds or []) for day, weight, bounds in days]) for row, days in known]
    # The first intervals are so wide that they would flatten the rest, so they may run off the chart.
    scale = Scale(each for _, days in series for at, y, bounds in days for each in (bounds if at > 25 else [y]))
    return _chart(series, scale, unit.change, [(0, day_name(dates[0])), (100, day_name(dates[-1]))])


def still_active(early: PoolEarly, rows: Sequence[Placed]) -> Chart | None:
    spans = list(zip(early.ages_ms, early.ages_ms[1:], strict=False))
    across = [100 * (at + 0.5) / len(spans) for at in range(len(spans))]
    series: list[tuple[Placed, list[tuple[float, float, list[float]]]]] = [
        (row, [(x, share, []) for x, share in zip(across, row.line.early.active, strict=False) if share is not None])
        for row in rows
        if row.colour is not None and row.line.early and not row.line.retired
    ]
    series = [(row, points) for row, points in series if points]
    if not any(share for _, points in series for _, share, _ in points):
        return None
    scale = Scale(share for _, points in series for _, share, _ in points)
    chart = _chart(series, scale, percent, [(x, _ages(*ages)) for x, ages in zip(across, spans, strict=True)])
    return chart._replace(levels=[(y, label.replace(".0%", "%")) for y, label in chart.levels])


def _ages(start_ms: int, end_ms: int) -> str:
    if start_ms % DAY or end_ms % DAY:
        return f"to {span(end_ms)}"
    first, last = start_ms // DAY + 1, end_ms // DAY
    return ("day " if first == 1 else "") + (str(last) if first == last else f"{first}\N{EN DASH}{last}")


def _chart(
    series: Sequence[tuple[Placed, Sequence[tuple[float, float, list[float]]]]],
    scale: Scale,
    name: Callable[[float], str],
    along: list[tuple[float, str]],
) -> Chart:
    def down(value: float) -> float:
        return round(100 - scale.place(value), 1)

    curves = []
    for row, points in series:
        lows, highs = ([(x, down(bounds[side])) for x, _, bounds in points if bounds] for side in (0, 1))
        middle = [(round(x, 1), down(y)) for x, y, _ in points]
        curves.append(Curve(row, middle, lows + highs[::-1], name(points[0][1]), name(points[-1][1])))
    return Chart(curves, [(down(value), name(value) if value else "0") for value in scale.round_values()], along)


def _across(days: Sequence[date]) -> list[float]:
    return [round(100 * (day - days[0]) / (days[-1] - days[0]), 1) for day in days]
