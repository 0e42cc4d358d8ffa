"""A pool as the page shows it. Only the verdict is worked out for a pool that is merely listed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from stream_app.web.dashboard.contexts import ByContext, by_context
from stream_app.web.dashboard.plots import COLOURS, Interval, Scale, Shares, stacked_shares
from stream_app.web.dashboard.verdict import verdict_on
from stream_app.web.dashboard.weights import Line, Weights, read_weights
from stream_app.web.formatting import counted, figure, percent
from stream_app.web.overview import OpenWindows, Overview
from stream_app.web.warnings import is_share_off


class Row(NamedTuple):
    line: Line
    colour: int | None
    weight: str
    bounds: str
    plot: Interval
    windows: OpenWindows


class Slot(NamedTuple):
    name: str | None
    pick: int
    rows: list[Row]
    hidden: int
    shares: Shares | None


class LiftCard(NamedTuple):
    value: str
    note: str


def pool_names(overview: Overview) -> list[str]:
    """The declared ones first, then the busiest. Only the order of magnitude counts, so that the list holds still."""
    declared, surveyed = overview.rules.pools, overview.surveyed.pools
    others = sorted({*overview.board.pools(), *surveyed} - declared.keys())
    others.sort(key=lambda name: -len(str(surveyed[name].open)) if name in surveyed else 0)
    return [*declared, *others]


class Pool:
    def __init__(self, overview: Overview, name: str) -> None:
        self._overview, self.name = overview, name
        self.settings = overview.rules.pool(name)
        found = overview.board.snapshot(name)
        self.weights = read_weights(found) if found else Weights()
        self.windows = overview.surveyed.of(name)
        self.verdict = verdict_on(self.weights, self.windows, overview.health.now)

    @property
    def mean_reward(self) -> str:
        mean = self.weights.mean_reward
        if not self.weights.observations:
            return ""
        return percent(mean) if self.settings.reward == "any" else figure(mean)

    @property
    def lift(self) -> LiftCard:
        lift = self.weights.lift
        caveat = "90% interval" if lift.sign else "not clear yet:"
        if lift.relative is not None and lift.relative_interval:
            low, high = lift.relative_interval
            return LiftCard(f"{lift.relative:+z.0%}", f"{caveat} {low:+z.0%} to {high:+z.0%}")
        if lift.interval:
            low_text, high_text = (figure(bound, "+") for bound in lift.interval)
            return LiftCard(figure(lift.difference, "+"), f"{caveat} {low_text} to {high_text}")
        if not self.settings.holdout:
            return LiftCard("", "this pool has no holdout")
        if not self.weights.observations:
            return LiftCard("", "too early")
        return LiftCard("", f"too early, with {counted(lift.holdout_observations, 'observation')} held out")

    @property
    def is_holdout_off(self) -> bool:
        """Among recent observations. The health panel judges the open windows, which a full history lacks."""
        holdout = self.weights.holdout
        return is_share_off(round((holdout.observed or 0) * holdout.observed_of), holdout.observed_of, holdout.share)

    def slots(self, most_lines: int | None) -> Iterator[Slot]:
        windows = self._overview.surveyed.lines(self.name)
        known = {line.id for line in self.weights.lines}
        slots: dict[str | None, list[Line]] = {name: [] for name in self.settings.slots}
        slots |= self.weights.slots()
        for line in sorted(windows.keys() - known):
            slots.setdefault(None, []).append(Line(line))
        scale = Scale(bound for line in self.weights.lines for bound in (line.weight, *(line.interval or ())))
        digits = min(12, max(0, 1 - math.floor(math.log10(scale.reach / 2)))) if scale.reach else 0
        for name, lines in slots.items():
            if not self.weights.observations:
                # In a fixed order, since provisional counts must not pass for a ranking.
                lines.sort(key=lambda line: (line.retired, line.id))
            listed = lines[:most_lines]
            coloured = sorted(line.id for line in sorted(listed, key=lambda line: -line.share)[:COLOURS])
            shares = stacked_shares(self.weights, lines, coloured)
            rows = [
                Row(
                    line,
                    coloured.index(line.id) if shares and line.id in coloured else None,
                    f"{line.weight:+z,.{digits}f}",
                    " to ".join(f"{bound:+z,.{digits}f}" for bound in line.interval or ()),
                    scale.interval(line.weight, line.interval),
                    windows.get(line.id) or OpenWindows(),
                )
                for line in listed
            ]
            pick = self.settings.slots[name].pick if name in self.settings.slots else self.settings.pick or 1
            if rows:
                yield Slot(name, pick, rows, len(lines) - len(rows), shares)

    def by_context(self) -> ByContext | None:
        found = self._overview.board.snapshot(self.name, "agent")
        return by_context(found, self.weights, self.settings) if found and self.weights.observations else None
