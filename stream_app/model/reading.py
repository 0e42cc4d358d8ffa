"""A pool's state as its settings read it: closed and settling windows together, in the present variates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_app.arrays import Ints
from stream_app.model import plain
from stream_app.model.adaptive import Estimate, Question, estimate_all
from stream_app.model.early.signs import Weighing
from stream_app.model.evidence import Evidence, Source
from stream_app.model.ledger import Ledger, Variates, merged
from stream_app.model.lift import measure_lift
from stream_app.model.lineup import Lineup
from stream_app.model.moments import Moments
from stream_app.model.saved import State
from stream_app.model.scores import Grounds, Scores, scores_of
from stream_app.model.summaries import Summary, of_each, summarise
from stream_app.model.traffic import Shares, measure_traffic
from stream_app.settings.pool import SIGN_UP, PoolSettings
from stream_app.snapshots import Lift
from stream_app.times import DAY

# Past this many lines squared times contexts, pairs of lines are counted for all contexts together.
_PAIRS_BY_CONTEXT = 600_000


def pairs_fit(lines: int, variates: Variates) -> bool:
    return lines**2 * math.prod(map(len, variates.values())) <= _PAIRS_BY_CONTEXT


def measures_of(settings: PoolSettings) -> dict[str, str]:
    """What each watched metric measures. Sums are kept by that, so a metric can be renamed, and not redefined."""
    return {SIGN_UP: SIGN_UP} | {name: metric.measure for name, metric in settings.watch.items()}


class Holding:
    """One pool's ledgers, merged for the goal and for each metric."""

    def __init__(self, state: State, settings: PoolSettings, exclude: Ints) -> None:
        self.state, self.settings, self.exclude = state, settings, exclude
        self.entries = state.roster.in_order(settings)
        self.indexes = np.array([entry.index for entry in self.entries.values()], np.intp)
        ledgers = [*state.closed, *state.settling]
        self.goal = self._source(self.merged(ledgers), settings.cap)
        self.metrics: dict[str, Source] = {}
        """Each from the ledgers that have it. Sign-up is left out until someone has signed up."""
        for name, measure in measures_of(settings).items():
            own = [each for each in ledgers if measure in each.watched]
            if name != SIGN_UP or any(len(each.watched[measure].totals.keys) for each in own):
                ledger = self.goal.ledger if len(own) == len(ledgers) else self.merged(own)
                cap = None if name == SIGN_UP else settings.watch[name].cap
                self.metrics[name] = self._source(ledger.of_metric(measure) if own else ledger, cap)

    def merged(self, ledgers: list[Ledger]) -> Ledger:
        variates = self.settings.variates
        return merged(ledgers, variates, self.exclude, pairs_fit(len(self.entries), variates))

    def _source(self, ledger: Ledger, cap: float | None) -> Source:
        return Source(ledger, self.indexes, self.exclude, self.settings.half_life / DAY, tame=cap is None)


@dataclass
class Measured:
    """The reward, or one watched metric. Both go through the same model."""

    whole: Summary
    compared: Summary
    """Without the eligible sets that the pool had no room for."""
    estimate: Estimate | None = None
    """`solve` gives it one, unless the model is plain or rewards have not varied."""


class Reading:
    """All that a pool's records are made from."""

    def __init__(self, holding: Holding, goal: Measured, traffic: Shares) -> None:
        self.holding, self.goal, self.traffic = holding, goal, traffic
        self.state, self.settings, self.entries = holding.state, holding.settings, holding.entries
        self.metrics: dict[str, Measured] = {}
        self.scores: Scores | None = None
        """Both are from `solve`. The plain model has no scores."""
        self.is_solved = False

    def lift(self, measured: Measured) -> Lift:
        state, days = self.state, measured.whole.days
        counted = days >= state.lift_since_day
        for control, first, end in state.former_controls:
            counted |= (control == state.control) & (first <= days) & (days < end)
        return measure_lift(measured.whole, counted, "control" if state.control else "uniform")

    @cached_property
    def lineup(self) -> Lineup:
        settings, ids = self.settings, list(self.entries)
        numbers, declared = {name: number for number, name in enumerate(settings.slots)}, set(settings.declared_lines)
        slot = np.array([numbers.get(entry.slot or "", len(numbers)) for entry in self.entries.values()], np.intp)
        lines, control_page = [settings.line(name) for name in ids], settings.control or ()
        live = np.array([not line.retired for line in lines], bool)
        if declared:
            live &= np.array([name in declared for name in ids], bool)
        pinned = np.array([line.pinned for line in lines], bool)
        control = np.array([name in control_page for name in ids], bool)
        # Without early signs, the traffic has no open windows.
        length = float(self.traffic.share.sum()) or self.state.open_lines / max(self.state.open_windows, 1)
        usual = round(length + 1e-9) or len(control_page)
        picks = [each.pick for each in settings.slots.values()] or [settings.pick or max(usual, int(pinned.sum()), 1)]
        return Lineup(ids, slot, picks, live, pinned, control)

    @cached_property
    def slot_names(self) -> list[str | None]:
        return [*self.settings.slots] or [None]

    @cached_property
    def slot_of_lines(self) -> list[str | None]:
        names = [*self.slot_names, None]
        return [names[slot] for slot in self.lineup.slot.tolist()]

    def grounds(self) -> Grounds:
        """The signs are weighed as the goal's estimate weighs the same days."""
        settings, found, early, signs = self.settings, self.goal.estimate, self.state.early, None
        whole, source = self.goal.whole, self.holding.goal
        if settings.learn_early and self.entries and (len(early.closed.lines.keys) or len(early.open.lines.keys)):
            days, weights = (found.summary.days, found.day_weights) if found else (whole.days, whole.fade)
            signs = Weighing(early, settings.window, source.lines, source.exclude, days, weights, source.tame)
        return Grounds(self.lineup, settings.variates, found, signs)

    def moments(self) -> Moments | None:
        """The plain model's table."""
        state = self.state
        if state.moments is None or not state.settling:
            return state.moments
        settling = Source(self.holding.merged(state.settling), np.arange(state.roster.dim), self.holding.exclude)
        return plain.followed_by(state.moments, Evidence(settling))


def read(holdings: Sequence[Holding]) -> list[Reading]:
    goals = _measured([each.goal for each in holdings])
    running = {
        (goal.whole.stack, goal.whole.at): each.state.early.running_pages(each.indexes, each.exclude)
        for goal, each in zip(goals, holdings, strict=True)
    }
    traffic = of_each(
        lambda stack: measure_traffic(stack, [running[stack, at] for at in range(stack.pools)]),
        [goal.whole for goal in goals],
    )
    return [*map(Reading, holdings, goals, traffic)]


def solve(readings: Sequence[Reading]) -> None:
    """Estimates the goal and the metrics, and scores the lines, for all that are not yet solved."""
    if not (unsolved := [reading for reading in readings if not reading.is_solved]):
        return
    metrics = iter(_measured([source for each in unsolved for source in each.holding.metrics.values()]))
    for reading in unsolved:
        reading.metrics = {name: next(metrics) for name in reading.holding.metrics}
    adaptive = [reading for reading in unsolved if reading.settings.model != "plain"]
    asked = [(measured, each.lineup) for each in adaptive for measured in (each.goal, *each.metrics.values())]
    estimates = estimate_all([Question(measured.compared, lineup) for measured, lineup in asked])
    for (measured, _), found in zip(asked, estimates, strict=True):
        measured.estimate = found
    for reading, scores in zip(adaptive, scores_of([each.grounds() for each in adaptive]), strict=True):
        reading.scores = scores
    for reading in unsolved:
        reading.is_solved = True


def _measured(sources: Sequence[Source]) -> list[Measured]:
    wholes = summarise(sources)
    compared = iter(summarise([each.source._replace(compared=True) for each in wholes if each.uncompared]))
    return [Measured(whole, next(compared) if whole.uncompared else whole) for whole in wholes]
