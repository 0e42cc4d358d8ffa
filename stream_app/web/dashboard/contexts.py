"""The agent's view: each line's chance of a reward, for each value of each context variate."""

from typing import NamedTuple

import orjson

from stream_app.agent import Agent
from stream_app.settings.pool import PoolSettings
from stream_app.web.dashboard.weights import Line, Weights

_LINES_A_SLOT, _MOST_LINES, _VALUES_A_VARIATE = 6, 24, 6
# With fewer pages than this, a forecast is mostly the prior.
_FEWEST_PAGES = 100
_SHADES = 5


class Cell(NamedTuple):
    chance: float
    pages: int
    shade: int | None
    """From 0 for the table's least chance. None where there are too few pages to tell."""


class ByContext(NamedTuple):
    columns: dict[str, list[str]]
    """The commonest values of each variate."""
    slots: dict[str | None, list[tuple[Line, list[Cell]]]]
    """The leading lines of each slot, with a cell for each column."""


def by_context(record: bytes, weights: Weights, settings: PoolSettings) -> ByContext | None:
    if not settings.context:
        return None
    agent = Agent.from_snapshot(orjson.loads(record))
    variates = agent.variates
    names = [name for name in settings.context if name in variates]
    if not names or not agent.rows:
        return None
    rewarded = variates["outcome"].index("some")
    columns: dict[str, list[str]] = {}
    figures: dict[str, list[tuple[float, int]]] = {line: [] for line in variates["line"]}
    for name in names:
        forecasts = agent.compare(["line", name], "outcome")
        pages = forecasts.rows.reshape(len(figures), -1)
        chances = forecasts.probabilities[:, rewarded].reshape(pages.shape)
        totals = pages.sum(axis=0)
        kept = sorted(at for at in (-totals).argsort(kind="stable")[:_VALUES_A_VARIATE] if totals[at])
        columns[name] = [variates[name][at] for at in kept]
        for row, chance, count in zip(
            figures.values(), chances[:, kept].tolist(), pages[:, kept].tolist(), strict=True
        ):
            row += zip(chance, count, strict=True)

    leading = [
        line
        for lines in weights.slots().values()
        for line in lines[:_LINES_A_SLOT]
        if line.id in figures and not line.retired
    ][:_MOST_LINES]
    told = [chance for line in leading for chance, pages in figures[line.id] if pages >= _FEWEST_PAGES]
    least, most = min(told, default=0), max(told, default=0)

    def cell(chance: float, pages: int) -> Cell:
        shade = round((_SHADES - 1) * (chance - least) / (most - least or 1))
        return Cell(chance, pages, shade if pages >= _FEWEST_PAGES else None)

    slots: dict[str | None, list[tuple[Line, list[Cell]]]] = {}
    for line in leading:
        slots.setdefault(line.slot, []).append((line, [cell(*each) for each in figures[line.id]]))
    return ByContext(columns, slots)
