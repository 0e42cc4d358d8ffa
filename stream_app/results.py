"""What a programme of tests has brought: each phase's result, and their sum. All of it is read off weights records."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import mul
from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from stream_app.snapshots import BestPage, Interval, Lift, Line, Measure, Period, Verdict, Weights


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


class PhaseResult(Struct, kw_only=True):
    pool: str
    phase: int
    salt: int
    is_undone: bool = field(default=False, name="undone")
    began: str | None = field(name="from")
    until: str | None
    periods: list[Period]
    windows: int
    reward: float
    """In all, with that of the windows that are settling, and without that of excluded days."""
    goal: Goal
    lines: list[LineShown]
    control: list[str] | None
    shipped: list[str] | None
    verdicts: list[Verdict]
    best_page: BestPage | None
    lift: Lift
    gain: Gain | None
    earned: Total | None
    """Above the baseline: in this phase, and in `Results` also in the later ones that built on its shipped page."""
    settings: dict[str, Any] | None = None
    """Of a phase that has ended, without the texts."""


class OverallResult(Lift, kw_only=True, omit_defaults=False):
    total: float | None
    total_interval: Interval | None
    holdout: float
    goal: Goal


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
    lines = [line for line in weights.lines if line.shown or not line.retired or line.id in named]
    contrasts = _Contrasts(weights) if weights.best_page else None
    return PhaseResult(
        pool=weights.pool,
        phase=weights.phase,
        salt=weights.salt,
        began=began or (f"{min(days)}T00:00:00.000Z" if days else None),
        until=until,
        periods=weights.periods,
        windows=weights.observations,
        reward=round(math.fsum(map(mul, weights.history.observations, weights.history.mean_reward)), 6),
        goal=_goal(weights),
        lines=[LineShown(line.id, line.slot, line.text, line.shown) for line in lines],
        control=weights.holdout.control,
        shipped=weights.ship,
        verdicts=weights.verdicts,
        best_page=weights.best_page,
        lift=weights.lift,
        gain=contrasts.gain(weights.ship) if contrasts and weights.ship else None,
        earned=contrasts.earned() if contrasts else None,
    )


def overall_result(weights: Weights) -> OverallResult:
    """`weights` are those of the pool that has everyone's first impression."""
    lift, others = weights.lift, weights.lift.observations
    return OverallResult(
        **asdict(replace(lift, baseline="control")),
        total=None if lift.difference is None else lift.difference * others,
        total_interval=lift.interval and [bound * others for bound in lift.interval],
        holdout=weights.holdout.share,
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
    and so is right on average however the line was chosen, and whenever the test was stopped.
    """

    def __init__(self, weights: Weights) -> None:
        self._weights, self._lines = weights, {line.id: line for line in weights.lines}
        self._controls: dict[str | None, list[Line]] = defaultdict(list)
        for name in weights.holdout.control or ():
            if line := self._lines.get(name):
                self._controls[line.slot].append(line)

    def gain(self, page: Sequence[str]) -> Gain | None:
        if not (best := self._weights.best_page) or not self._lines.keys() >= {*page}:
            return None
        if set(page) == set(best.lines):
            return Gain(best.difference, best.interval, best.relative, best.relative_interval)
        gaps, margins = zip(*(self._gap(self._lines[name]) for name in page), strict=True)
        difference, margin = sum(gaps), math.hypot(*margins)
        interval = [difference - margin, difference + margin]
        if best.relative is None:
            return Gain(difference, interval, None, None)
        return Gain(difference, interval, difference / best.baseline_mean, [x / best.baseline_mean for x in interval])

    def earned(self) -> Total:
        """The margins are added as if all erred the same way, since all are measured against one baseline."""
        gaps = [(line.shown, *self._gap(line)) for line in self._lines.values() if line.shown]
        total, margin = sum(shown * gap for shown, gap, _ in gaps), sum(shown * each for shown, _, each in gaps)
        return Total(total, [total - margin, total + margin])

    def _gap(self, line: Line) -> tuple[float, float]:
        """With half the width of its interval. Without a control, a weight is already against the uniform page."""
        if not (controls := self._controls[line.slot]):
            return line.weight, _margin(line)
        if controls == [line]:
            return 0, 0
        # Weights are centred, so those of a slot's few lines err in opposite ways.
        baseline, margin = (sum(map(read, controls)) / len(controls) for read in (lambda each: each.weight, _margin))
        return line.weight - baseline, _margin(line) + margin


def _margin(line: Line) -> float:
    return (line.interval[1] - line.interval[0]) / 2 if line.interval else 0


def _goal(weights: Weights) -> Goal:
    return Goal(measure=weights.measure, window_ms=weights.window_ms, unit=weights.unit)


def _built_on(phase: PhaseResult, later: Iterable[PhaseResult]) -> int:
    """The windows of the later phases whose gains are counted from this one's shipped page, or a successor of it."""
    pages, windows = [phase.shipped], 0
    for each in later:
        if each.goal.unit != phase.goal.unit or set(each.control or ()) not in [set(page) for page in pages if page]:
            break
        pages, windows = [each.control, each.shipped], windows + each.windows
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
