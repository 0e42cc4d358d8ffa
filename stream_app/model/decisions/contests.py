"""One slot's lines against each other: who leads, and whether that is proved."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_app.arrays import Flags, Floats, Ints, distinct, ratio
from stream_app.model.decisions.sequential import Looks
from stream_app.model.decisions.timeline import least_squares, timeline_of
from stream_app.model.inference.estimate import Belief, Estimate
from stream_app.model.inference.evidence import Evidence
from stream_app.model.inference.likelihood import Likelihood
from stream_app.model.inference.matching import MatchedSets
from stream_app.model.priors import PRIORS

_MOST_FORMER_LEADERS = 3
_CLOSEST_RIVALS = 32


class _DailyRuns:
    """Runs at their full weight, in the order of their last days. Each begins where it would have on any later day."""

    def __init__(self, evidence: Evidence, context: Ints, scale: float) -> None:
        runs = MatchedSets(evidence.strata, context, np.ones(len(context)))
        last = np.zeros(len(runs.pages), np.intp)
        np.maximum.at(last, runs.of_row, evidence.strata.day)
        order = last.argsort(kind="stable")
        self.day, self.context, self.pages = last[order], runs.group[order], runs.worth[order]
        self.means = ratio(runs.xy(evidence.cell_weighted[-1]), runs.worth)[order] / scale
        self.variance = ratio(runs.variation(evidence).clip(0), runs.freedom.round())[order] / scale / scale


class Trial:
    """The evidence of all contexts, or of one group of the estimate's division, as it stood after each period."""

    def __init__(self, found: Estimate, group: int | None = None, whole: "Trial | None" = None) -> None:
        self.found, self.group, self.belief = found, group, found.belief
        self._context = found.strata.contexts[1]
        self._of_all, self._regressions = whole, dict[int, tuple[Floats, Floats]]()
        self.contexts = np.ones(len(found.likelihood.contexts), bool)
        if group is not None and (division := found.division):
            self.belief = Belief(division.lines, division.mean[group], division.covariance[group])
            self.contexts = division.group == group
        self.periods = distinct(found.strata.day)
        """The days that periods begin on. There is a look after each."""
        self.changed = int((found.memory < PRIORS.forgotten).sum())
        """The first epoch after a change in the lines' effects, or 0."""

    @property
    def _whole(self) -> "Trial":
        # Were it to refer to itself, its large arrays would wait for the garbage collector.
        return self._of_all or self

    @cached_property
    def timeline(self) -> Likelihood | None:
        return timeline_of(self.found.evidence)

    @cached_property
    def runs(self) -> _DailyRuns:
        return _DailyRuns(self.found.evidence, self._context, self.found.scale)

    @cached_property
    def uncut_runs(self) -> _DailyRuns:
        return _DailyRuns(self.found.evidence.uncut(), self._context, self.found.scale)

    @cached_property
    def shown(self) -> Floats:
        """By period and line."""
        evidence = self.found.strata
        if self.contexts.all():
            return evidence.shown[self.periods]
        look = self.periods.searchsorted(evidence.day)
        return evidence.by_line(
            evidence.cell_pages, look, len(self.periods), self.contexts[self._context].astype(float)
        )

    @cached_property
    def tried_at(self) -> Ints:
        """For each line, the first look by which it had been tried. One past the last if it has not."""
        tried: Ints = (self.shown.cumsum(axis=0) < PRIORS.tried_windows).sum(axis=0)
        return tried

    @property
    def is_tried(self) -> Flags:
        return self.tried_at < len(self.periods)

    def tried(self, lines: Ints) -> Ints:
        lines = lines[self.is_tried[lines]]
        return lines if self.group is None else lines[np.isin(lines, self.belief.lines)]

    def compare(self, ahead: Ints, behind: Ints, needed: float) -> "Comparison":
        """Each of `ahead` against each of `behind`, since the start or else since the lines' effects last changed.

        A change could have been found at any epoch, so a proof from there on needs as many times the evidence.
        """
        one, other = ahead.repeat(len(behind)), np.tile(behind, len(ahead))
        memory, never = self.found.memory, len(self.periods)
        proved_at, settled = np.full(len(one), never), np.zeros(len(one), bool)
        for first_epoch in sorted({0, self.changed}):
            looks = self._looks(self._whole.runs, one, other, first_epoch)
            test_needs = needed * len(memory) if first_epoch else needed
            proved_at = np.minimum(proved_at, looks.first_proof(test_needs))
            settled |= looks.is_proved(test_needs * PRIORS.proof_margin)
        uncut = looks
        if self.found.evidence.outliers:
            uncut = self._looks(self._whole.uncut_runs, one, other, first_epoch)
        return Comparison(
            ahead, behind, proved_at.reshape(len(ahead), -1).max(axis=0), settled, looks, uncut, test_needs
        )

    def all_time_leaders(self, among: Ints, pick: int) -> Ints:
        """By least squares, with nothing faded or forgotten."""
        if not (timeline := self._whole.timeline):
            return self.belief.leaders(among, pick)
        return replace(self.belief, mean=self._regression(timeline, 0)[0][-1]).leaders(among, pick)

    def _looks(self, runs: _DailyRuns, one: Ints, other: Ints, first_epoch: int) -> Looks:
        """Pages with `one` against pages with `other`, in the same runs.

        Where pages have several lines, the others are not quite alike in those two groups. So at each point of the
        timeline the difference is moved to that of least squares, and loses as much precision as that does.
        """
        found, timeline = self.found, self._whole.timeline if self.found.strata.has_pairs else None
        first_day = int(found.likelihood.epoch.searchsorted(first_epoch))
        if timeline:
            first_day = int(timeline.epoch.searchsorted(timeline.epoch[first_day]))
        kept = (self.contexts[runs.context] & (runs.day >= first_day)).nonzero()[0]
        pages, look = runs.pages[kept], self.periods.searchsorted(runs.day[kept])

        def path(of: _DailyRuns) -> Looks:
            means = of.means[kept]
            gaps = means[:, one] - means[:, other]
            return Looks.of(pages[:, one], pages[:, other], gaps, of.variance[kept], look, len(self.periods))

        looks = path(runs)
        if not timeline:
            return looks
        ordinary = looks if runs is self._whole.runs else path(self._whole.runs)
        mean, covariance = self._regression(timeline, int(timeline.epoch[first_day]))
        a, b, point = (
            self.belief.lines.searchsorted(one),
            self.belief.lines.searchsorted(other),
            timeline.epoch[self.periods],
        )
        ends = point.searchsorted(np.arange(len(mean)), "right") - 1
        shift = (mean[:, a] - mean[:, b]) * (timeline.scale / found.scale) - ordinary.difference[ends]
        variance = (covariance[:, a, a] + covariance[:, b, b] - 2 * covariance[:, a, b]) * timeline.precision
        kept = 1 / (variance * ordinary.pages[ends]).clip(1)
        return Looks(looks.difference + shift[point], looks.precision * kept[point], looks.pages)

    def _regression(self, timeline: Likelihood, first_point: int) -> tuple[Floats, Floats]:
        if first_point not in self._regressions:
            weights = self.found.posterior.mean * (self.found.scale / timeline.scale)
            self._regressions[first_point] = least_squares(
                timeline, first_point, self.contexts, self.belief.lines, weights
            )
        return self._regressions[first_point]


class Comparison(NamedTuple):
    ahead: Ints
    behind: Ints
    proved_at: Ints
    """For each of `behind`, the first look by which all of `ahead` had beaten it. One past the last if none."""
    settled: Flags
    """For each of `ahead` with each of `behind`, that the proof has a margin."""
    looks: Looks
    """A column for each of those pairs."""
    uncut: Looks
    """The same, with outliers at their full size."""
    needed: float
    """The likelihood ratio that `looks` must reach."""

    @property
    def reversed_by_outliers(self) -> Flags:
        flags: Flags = (self.looks.difference[-1] > 0) & (self.uncut.difference[-1] <= 0)
        return flags

    def by_rival(self, by_pair: NDArray[Any]) -> NDArray[Any]:
        """A row for each of `ahead`."""
        return by_pair.reshape(len(self.ahead), -1)


class Contest(NamedTuple):
    """The tried lines of one slot in one trial."""

    trial: Trial
    rest: Ints
    comparison: Comparison
    """The leaders against the rest, or only against the closest of them if a verdict is far off."""
    beaten: Ints
    """Those over which the lead is proved, and still holds."""
    proved: bool
    """That at some look the leaders had beaten every line that had been tried by then, and that those leads hold."""
    chance: float
    """That the leaders are the best."""
    rests_on_cuts: bool
    """That one of the beaten would be ahead if outliers counted in full."""

    @property
    def leaders(self) -> Ints:
        return self.comparison.ahead


def contest(trial: Trial, lines: Ints, pick: int, needed: float) -> Contest | None:
    """None if too few of the lines are tried. Proved leaders stay until another line is likely to be better."""
    lines = trial.tried(lines)
    if len(lines) <= pick:
        return None
    present, older = _judge(trial, trial.belief.leaders(lines, pick), lines, needed), lines
    # The model's leaders may be newcomers, or ahead only lately. Then those that led the older lines may still stand.
    are_new = trial.tried_at[present.leaders].max() > trial.tried_at[lines].min()
    if present.proved or not (are_new or trial.changed or present.comparison.looks.difference[-1].min() < 0):
        return present
    for _ in range(_MOST_FORMER_LEADERS):
        leaders = trial.all_time_leaders(older, pick)
        if (leaders != present.leaders).any() and (former := _judge(trial, leaders, lines, needed)).proved:
            return former
        if len(older := older[trial.tried_at[older] < trial.tried_at[leaders].max()]) <= pick:
            break
    return present


def _judge(trial: Trial, leaders: Ints, lines: Ints, needed: float) -> Contest:
    leads, never = (lines == leaders[:, None]).any(axis=0), len(trial.periods)
    rest, draws = lines[~leads], trial.belief.draws(lines)
    best_rival = draws.max(axis=0, where=~leads[:, None], initial=-np.inf)
    chance = int(np.count_nonzero(draws[leads].min(axis=0) > best_rival)) / len(best_rival)
    gap, sd = trial.belief.gaps(leaders, rest)
    lead, tried_at = (gap / sd).min(axis=0), trial.tried_at[rest]

    # Comparing with hundreds is slow. No proof can do without the lines that were tried no later than the leaders.
    older = np.flatnonzero(tried_at <= max(trial.tried_at[leaders].max(), tried_at.min()))
    if len(older) > _CLOSEST_RIVALS and chance < PRIORS.proof_chances[0]:
        closest = np.sort(older[lead[older].round(9).argsort(kind="stable")[:_CLOSEST_RIVALS]])
        if (comparison := trial.compare(leaders, rest[closest], needed)).proved_at.max() == never:
            return Contest(trial, rest, comparison, rest[:0], False, chance, False)

    comparison = trial.compare(leaders, rest, needed)
    beaten_at = np.where(lead > -PRIORS.hold, comparison.proved_at, never)
    beaten = beaten_at < never
    # Taking the rest in the order in which they were tried: all so far were beaten before the next one was tried.
    order = tried_at.argsort(kind="stable")
    next_tried = np.append(tried_at[order][1:], never)
    proved = (np.maximum.accumulate(beaten_at[order]) < next_tried)[
        len(older) - 1 :
    ].any() and lead.min() > -PRIORS.hold
    cut = comparison.by_rival(comparison.reversed_by_outliers).any(axis=0) & beaten
    return Contest(trial, rest, comparison, rest[beaten], bool(proved), chance, bool(cut.any()))
