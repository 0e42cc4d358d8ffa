"""A pool's state as its settings read it: closed and settling windows together, in the present variates."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stream_app.model import plain
from stream_app.model.adaptive import Estimate, Question, estimate_all
from stream_app.model.arrays import Flags, Ints
from stream_app.model.early.signs import Weighing
from stream_app.model.evidence import Evidence
from stream_app.model.ledger import Ledger, Variates, merged
from stream_app.model.lift import measure_lift
from stream_app.model.lineup import Lineup
from stream_app.model.moments import Moments
from stream_app.model.priors import PRIORS
from stream_app.model.saved import State
from stream_app.model.scores import Grounds, Scores, scores_of
from stream_app.model.tally import UNCOMPARED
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


class Measured:
    """The reward, or one watched metric. Both go through the same model."""

    def __init__(self, state: State, ledger: Ledger, lines: Ints, exclude: Ints, cap: float | None) -> None:
        self._state, self.ledger = state, ledger
        self.evidence = self.compared = Evidence(ledger, lines, exclude, tame=cap is None)
        """`compared` is without the eligible sets that the pool had no room for."""
        if (self.evidence.eligible == UNCOMPARED).any():
            self.compared = Evidence(ledger, lines, exclude, tame=cap is None, compared=True)
        self.estimate: Estimate | None = None
        """`solve` gives it one, unless the model is plain or rewards have not varied."""

    @cached_property
    def tried(self) -> Flags:
        tried: Flags = self.compared.shown.sum(axis=0) >= PRIORS.tried_windows
        return tried

    def lift(self) -> Lift:
        state, days = self._state, self.evidence.days
        counted = days >= state.lift_since_day
        for control, first, end in state.former_controls:
            counted |= (control == state.control) & (first <= days) & (days < end)
        return measure_lift(self.evidence, counted, "control" if state.control else "uniform")


class Reading:
    def __init__(self, state: State, settings: PoolSettings, exclude: Ints) -> None:
        self.state, self.settings, self.exclude = state, settings, exclude
        self.half_life_days = settings.half_life / DAY
        self.entries = state.roster.in_order(settings)
        self.indexes = np.array([entry.index for entry in self.entries.values()], np.intp)
        self._ledgers = [*state.closed, *state.settling]
        self.goal = Measured(state, self._merged(self._ledgers), self.indexes, exclude, settings.cap)
        self.scores: Scores | None = None
        """From `solve`, unless the model is plain."""

    @cached_property
    def traffic(self) -> Shares:
        return measure_traffic(self.goal.evidence, *self.state.early.running_pages(self.indexes, self.exclude))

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

    @cached_property
    def metrics(self) -> dict[str, Measured]:
        """Each from the ledgers that have it. Sign-up is left out until someone has signed up."""
        metrics = {}
        for name, measure in measures_of(self.settings).items():
            ledgers = [each for each in self._ledgers if measure in each.watched]
            if name != SIGN_UP or any(len(each.watched[measure].totals.keys) for each in ledgers):
                ledger = self.goal.ledger if len(ledgers) == len(self._ledgers) else self._merged(ledgers)
                cap = None if name == SIGN_UP else self.settings.watch[name].cap
                ledger = ledger.of_metric(measure) if ledgers else ledger
                metrics[name] = Measured(self.state, ledger, self.indexes, self.exclude, cap)
        return metrics

    def grounds(self) -> Grounds:
        """The signs are weighed as the goal's estimate weighs the same days."""
        settings, found, early, signs = self.settings, self.goal.estimate, self.state.early, None
        if settings.learn_early and self.entries and (len(early.closed.lines.keys) or len(early.open.lines.keys)):
            evidence = found.evidence if found else self.goal.evidence
            weights = found.day_weights if found else evidence.fade(self.half_life_days)
            tame = settings.cap is None
            signs = Weighing(early, settings.window, self.indexes, self.exclude, evidence.days, weights, tame)
        return Grounds(self.lineup, settings.variates, found, signs)

    def moments(self) -> Moments | None:
        """The plain model's table."""
        state = self.state
        if state.moments is None or not state.settling:
            return state.moments
        settling = Evidence(self._merged(state.settling), np.arange(state.roster.dim), self.exclude, tame=False)
        return plain.followed_by(state.moments, settling)

    def _merged(self, ledgers: list[Ledger]) -> Ledger:
        variates = self.settings.variates
        return merged(ledgers, variates, self.exclude, pairs_fit(len(self.entries), variates))


def solve(readings: Sequence[Reading]) -> None:
    """Estimates the goal and the metrics, and scores the lines, for all that are not yet solved."""
    unsolved = [reading for reading in readings if reading.settings.model != "plain" and not reading.scores]
    if not unsolved:
        return
    questions = {
        measured: Question(measured.compared, measured.compared.fade(reading.half_life_days), reading.lineup)
        for reading in unsolved
        for measured in (reading.goal, *reading.metrics.values())
        if measured.compared.dim and len(measured.compared.day)
    }
    for measured, found in zip(questions, estimate_all(list(questions.values())), strict=True):
        measured.estimate = found
    for reading, scores in zip(unsolved, scores_of([each.grounds() for each in unsolved]), strict=True):
        reading.scores = scores
