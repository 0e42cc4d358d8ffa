"""What a programme of tests has brought: each phase's result, and their sum. All of it is read off weights records."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import mul
from statistics import fmean
from typing import Any, Self

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from stream_app.snapshots import BestPage, Effect, Interval, Lift, Line, Measure, Metric, Period, Verdict, Weights


class Gain(Struct):
    """What the shipped page earns above the baseline, per window."""

    difference: float
    interval: Interval
    relative: float | None
    relative_interval: Interval | None


class Total(Struct):
    total: float
    total_interval: Interval


class LineShown(Struct):
    id: str
    slot: str | None
    text: str | None
    shown: int


class Goal(Struct, kw_only=True):
    measure: Measure | None
    window_ms: int
    unit: str


class WatchedGain(Struct):
    """What the shipped page does to a watched metric, per window."""

    measure: Measure
    windows: int
    difference: float
    interval: Interval


class PhaseResult(Struct, kw_only=True):
    pool: str
    phase: int
    salt: int
    is_undone: bool = field(default=False, name="undone")
    began: str | None = field(name="from")
    until: str | None
    periods: list[Period]
    is_archived: bool = field(default=False, name="archived")
    windows: int
    """Those that have run their length, as in every figure here."""
    reward: float
    """In all, without that of excluded days."""
    goal: Goal
    lines: list[LineShown]
    control: list[str] | None
    shipped: list[str] | None
    verdicts: list[Verdict]
    best_page: BestPage | None
    lift: Lift
    gain: Gain | None
    watch: dict[str, WatchedGain] = {}
    earned: Total | None
    """Above the baseline: in this phase, and in `Results` also in the later ones that built on its shipped page."""
    settings: dict[str, Any] | None = None
    """Of a phase that has ended, without the texts."""


class OverallResult(Lift, kw_only=True, omit_defaults=False):
    total: float | None
    total_interval: Interval | None
    holdout: float
    goal: Goal
    began: str | None = field(default=None, name="from")
    """None if it was there from the start."""


class Estimate(Total, kw_only=True):
    """The sum of what the phases with one goal have earned."""

    goal: Goal


class Results(Struct):
    phases: list[PhaseResult]
    overall: OverallResult | None
    estimates: list[Estimate]


def phase_result(weights: Weights) -> PhaseResult:
    days = [*weights.history.dates, *(weights.running.dates if weights.running else ())]
    (began, _), (_, until) = weights.periods[0], weights.periods[-1]
    named = {*(weights.holdout.control or ()), *(weights.ship or ())}
    shown = _times_shown(weights)
    lines = [line for line in weights.lines if line.shown or shown[line.id] or not line.retired or line.id in named]
    contrasts = _Contrasts.of(weights)
    return PhaseResult(
        pool=weights.pool,
        phase=weights.phase,
        salt=weights.salt,
        began=began or (f"{min(days)}T00:00:00.000Z" if days else None),
        until=until,
        periods=weights.periods,
        is_archived=weights.archived,
        windows=weights.observations + weights.settling,
        reward=round(math.fsum(map(mul, weights.history.observations, weights.history.mean_reward)), 6),
        goal=_goal(weights),
        lines=[LineShown(line.id, line.slot, line.text, line.shown) for line in lines],
        control=weights.holdout.control,
        shipped=weights.ship,
        verdicts=weights.verdicts,
        best_page=weights.best_page,
        lift=weights.lift,
        gain=contrasts.gain(weights.ship) if contrasts and weights.ship else None,
        watch=dict(contrasts.watched(weights.ship, weights.watch)) if contrasts and weights.ship else {},
        earned=contrasts.earned(shown) if contrasts else None,
    )


def overall_result(weights: Weights, began: str | None) -> OverallResult:
    """`weights` are those of the pool that has everyone's first impression."""
    lift, others = weights.lift, weights.lift.observations
    return OverallResult(
        **asdict(replace(lift, baseline="control")),
        total=None if lift.difference is None else lift.difference * others,
        total_interval=lift.interval and [bound * others for bound in lift.interval],
        holdout=weights.holdout.share,
        began=began,
        goal=_goal(weights),
    )


def results_of(phases: Iterable[PhaseResult], overall: OverallResult | None) -> Results:
    """Changes the `earned` of the phases that it is given."""
    ordered = sorted(
        (each for each in phases if each.windows or not each.is_undone), key=lambda each: (each.pool, each.phase)
    )
    by_goal: dict[str, list[PhaseResult]] = defaultdict(list)
    for _, of_pool in groupby(ordered, lambda each: each.pool):
        standing = [each for each in of_pool if not each.is_undone]
        for at, phase in enumerate(standing):
            if phase.earned:
                if phase.gain and (later := _built_on(phase, standing[at + 1 :])):
                    phase.earned = _plus(phase.earned, phase.gain, later)
                by_goal[repr(phase.goal)].append(phase)
    return Results(ordered, overall, [_summed(alike) for alike in by_goal.values()])


class _Contrasts:
    """Lines against the baseline of their slot.

    These come from the weights, and not from the lines' own means. A winner was picked for having done well, so its
    mean flatters it. A weight is a posterior mean, which is drawn toward its rivals' by as much as luck can explain,
    and so is right on average however the line was chosen, as long as lines differ about as the prior expects.
    """

    def __init__(self, weights: Weights, best: BestPage) -> None:
        self._best, self._lines = best, {line.id: line for line in weights.lines}
        self._controls: dict[str | None, list[str]] = defaultdict(list)
        for name in weights.holdout.control or ():
            if line := self._lines.get(name):
                self._controls[line.slot].append(name)

    @classmethod
    def of(cls, weights: Weights) -> Self | None:
        """None if nothing was compared with the baseline, as in a phase that showed one page from start to end."""
        tried, best = {line.id for line in weights.lines if line.tried}, weights.best_page
        is_compared = best and tried > {*best.lines} and tried >= {*(weights.holdout.control or ())}
        return cls(weights, best) if best and is_compared else None

    def gain(self, page: Sequence[str]) -> Gain | None:
        if not self._are_tried(page):
            return None
        if set(page) == set((best := self._best).lines):
            return Gain(best.difference, best.interval, best.relative, best.relative_interval)
        difference, interval = self._of_page(page, self._lines)
        if best.relative is None:
            return Gain(difference, interval, None, None)
        return Gain(difference, interval, difference / best.baseline_mean, [x / best.baseline_mean for x in interval])

    def watched(self, page: Sequence[str], metrics: Mapping[str, Metric]) -> Iterator[tuple[str, WatchedGain]]:
        compared = {*page, *(line for controls in self._controls.values() for line in controls)}
        for name, metric in metrics.items() if self._are_tried(page) else ():
            effects = {line.id: line.watch[name] for line in self._lines.values() if name in line.watch}
            if effects.keys() >= compared:
                yield name, WatchedGain(metric.measure, metric.windows, *self._of_page(page, effects))

    def earned(self, shown: Mapping[str, float]) -> Total:
        """The margins are added as if all erred the same way, since all are measured against one baseline."""
        best = self._best
        # Most windows had the best page, whose own margin is known exactly.
        whole = min(shown[name] for name in best.lines)
        gaps = [(whole, best.difference, _margin(best))]
        gaps += [(shown[name] - whole * (name in best.lines), *self._gap(name, self._lines)) for name in shown]
        total, margin = sum(times * gap for times, gap, _ in gaps), sum(times * each for times, _, each in gaps)
        return Total(total, [total - margin, total + margin])

    def _are_tried(self, page: Sequence[str]) -> bool:
        return all(name in self._lines and self._lines[name].tried for name in page)

    def _of_page(self, page: Sequence[str], effects: Mapping[str, Line | Effect]) -> tuple[float, Interval]:
        gaps, margins = zip(*(self._gap(name, effects) for name in page), strict=True)
        difference, margin = sum(gaps), math.hypot(*margins)
        return difference, [difference - margin, difference + margin]

    def _gap(self, line: str, effects: Mapping[str, Line | Effect]) -> tuple[float, float]:
        """With half the width of its interval. Without a control, a weight is already against the uniform page."""
        if (controls := self._controls[self._lines[line].slot]) == [line]:
            return 0, 0
        own, others = effects[line], [effects[each] for each in controls]
        if not others:
            return own.weight, _margin(own)
        # Weights are centred, so those of a slot's few lines err in opposite ways.
        return own.weight - fmean(each.weight for each in others), _margin(own) + fmean(map(_margin, others))


def _margin(figure: Line | Effect | BestPage) -> float:
    return (figure.interval[1] - figure.interval[0]) / 2 if figure.interval else 0


def _times_shown(weights: Weights) -> dict[str, float]:
    """By line, in the windows that count. A record that had no room for its history knows only the closed ones."""
    pages, shares = weights.history.observations, weights.history.shares
    return {line.id: sum(map(mul, pages, shares[at])) if pages else line.shown for at, line in enumerate(weights.lines)}


def _goal(weights: Weights) -> Goal:
    return Goal(measure=weights.measure, window_ms=weights.window_ms, unit=weights.unit)


def _built_on(phase: PhaseResult, later: Iterable[PhaseResult]) -> int:
    """The windows of the later phases whose gains are counted from this one's shipped page, or a successor of it."""
    pages, windows = [phase.shipped], 0
    for each in later:
        # One that compared nothing, as after a new goal in a shipped pool, gave everyone its shipped page.
        baseline = each.shipped if each.shipped and not each.earned else each.control
        # It may have more slots.
        if each.goal.unit != phase.goal.unit or not any({*page} <= {*(baseline or ())} for page in pages if page):
            break
        pages, windows = [baseline, each.shipped], windows + each.windows
    return windows


def _plus(earned: Total, gain: Gain, windows: int) -> Total:
    bounds = [own + windows * each for own, each in zip(earned.total_interval, gain.interval, strict=True)]
    return Total(earned.total + windows * gain.difference, bounds)


def _summed(phases: list[PhaseResult]) -> Estimate:
    """Each phase has visitors of its own, so their errors are independent."""
    totals = [each.earned for each in phases if each.earned]
    total = sum(each.total for each in totals)
    margin = math.hypot(*((each.total_interval[1] - each.total_interval[0]) / 2 for each in totals))
    return Estimate(total, [total - margin, total + margin], goal=phases[0].goal)
