"""The geometry of the plots, in per cent of their boxes. The templates draw them as SVG."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from stream_app.web.dashboard.weights import Line, Weights

COLOURS = 8
_MARGIN = 3


class Interval(NamedTuple):
    low: float
    middle: float
    high: float
    zero: float
    side: Literal["above", "below", "across"]


class Scale:
    """One for a whole pool, so that its slots can be compared."""

    def __init__(self, values: Iterable[float]) -> None:
        every = [0.0, *values]
        self._least, self.reach = min(every), max(every) - min(every)

    def interval(self, value: float, bounds: tuple[float, float] | None) -> Interval:
        low, high = bounds or (value, value)
        side: Literal["above", "below", "across"] = "across"
        if bounds and not low <= 0 <= high:
            side = "above" if low > 0 else "below"
        return Interval(self._place(low), self._place(value), self._place(high), self._place(0), side)

    def _place(self, value: float) -> float:
        return round(_MARGIN + (100 - 2 * _MARGIN) * (value - self._least) / self.reach, 1) if self.reach else 50


class Band(NamedTuple):
    colour: int | None
    points: str
    label: str
    first: float
    last: float


class Shares(NamedTuple):
    bands: list[Band]
    start: str
    end: str


def stacked_shares(weights: Weights, lines: list[Line], coloured: list[str]) -> Shares | None:
    """Each coloured line's part of its slot over time, with the other lines as one band."""
    history = weights.history
    absent = [0.0] * len(history.dates)
    recorded = dict(zip((line.id for line in weights.lines), history.shares, strict=False))
    series = {line.id: recorded.get(line.id, absent) for line in lines}
    rows = [series.pop(line) for line in coloured]
    shares = np.array([*rows, np.sum([absent, *series.values()], axis=0)])
    shown = shares.sum(axis=0) > 0
    if shown.sum() < 2:
        return None
    days = [day for day, kept in zip(history.dates, shown, strict=True) if kept]
    shares = shares[:, shown] / shares[:, shown].sum(axis=0)
    across = np.array([(day - days[0]).days for day in days]) / (days[-1] - days[0]).days * 100
    edges = np.vstack([np.zeros(len(days)), shares.cumsum(axis=0)]) * 100
    paths = [[f"{x:.1f},{y:.1f}" for x, y in zip(across, edge, strict=True)] for edge in edges]
    bands = [
        Band(colour, " ".join(paths[at] + paths[at + 1][::-1]), label, shares[at, 0], shares[at, -1])
        for at, (colour, label) in enumerate([*enumerate(coloured), (None, "other lines")])
        if shares[at].any()
    ]
    return Shares(bands, *(f"{day.day} {day:%b %Y}" for day in (days[0], days[-1])))
