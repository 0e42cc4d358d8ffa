"""One slot's lines against each other: who leads, and whether that is proved."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_app.model.adaptive import Belief, Estimate
from stream_app.model.arrays import Floats, Ints, ratio
from stream_app.model.contexts import xx_by_group
from stream_app.model.evidence import Evidence
from stream_app.model.likelihood import Runs
from stream_app.model.priors import PRIORS
from stream_app.model.sequential import Looks

# The regression behind a proof pulls lines toward zero this much as hard as the usual prior, which is hardly at all.
_FLAT = 0.01
_MOST_FORMER_LEADERS = 3


class _DailyRuns:
    """Runs at their full weight, in the order of their last days. Each begins where it would have on any later day."""

    def __init__(self, evidence: Evidence, context: Ints, scale: float) -> None:
        runs = Runs(evidence, context, np.ones(len(context)))
        last = np.zeros(len(runs.pages), np.intp)
        np.maximum.at(last, runs.of_row, evidence.day)
        order = last.argsort(kind="stable")
        self.day, self.context, self.pages = last[order], runs.table[order], runs.lines.pages[order]
        self.means = ratio(runs.lines.xr, runs.lines.pages)[order] / scale
        self.variance = ratio(runs.variation.clip(0), runs.freedom.round())[order] / scale / scale


class Trial:
    """The evidence of all contexts, or of one group of the estimate's division, as it stood after each period."""

    def __init__(self, found: Estimate, group: int | None = None, whole: "Trial | None" = None) -> None:
        self.found, self.group, self.belief = found, group, found.belief
        self._context = found.likelihood.contexts.searchsorted(found.evidence.context)
        self._whole, self._regressions = whole or self, dict[int, Belief]()
        self.contexts = np.ones(len(found.likelihood.contexts), bool)
        if group is not None and (division := found.division):
            self.belief = Belief(division.lines, division.mean[group], division.covariance[group])
            self.contexts = division.group == group
        self.periods = np.unique(found.evidence.day)
        """The days that periods begin on. There is a look after each."""

    @cached_property
    def runs(self) -> _DailyRuns:
        return _DailyRuns(self.found.evidence, self._context, self.found.scale)

    @cached_property
    def uncut_runs(self) -> _DailyRuns:
        return _DailyRuns(self.found.evidence.uncut(), self._context, self.found.scale)

    @cached_property
    def shown(self) -> Floats:
        """By period and line."""
        evidence = self.found.evidence
        look = self.periods.searchsorted(evidence.day)
        return evidence.line_pages(look, len(self.periods), self.contexts[self._context].astype(float))

    @cached_property
    def tried_at(self) -> Ints:
        """For each line, the first look by which it had been tried. One past the last if it has not."""
        tried: Ints = (self.shown.cumsum(axis=0) < PRIORS.tried_windows).sum(axis=0)
        return tried

    def tried(self, lines: Ints) -> Ints:
        return lines[(self.tried_at[lines] < len(self.periods)) & np.isin(lines, self.belief.lines)]

    def compare(self, ahead: Ints, behind: Ints, needed: float) -> "Comparison":
        """Each of `ahead` against each of `behind`, since the start or else since the lines' effects last changed.

        A change could have been found at any epoch, so a proof from there on needs as many times the evidence.
        """
        one, other = ahead.repeat(len(behind)), np.tile(behind, len(ahead))
        memory, first_epoch = self.found.memory, 0
        looks = self._looks(self._whole.runs, one, other, first_epoch)
        proved_at, test_needs = looks.first_proof(needed), needed
        if changed := int((memory < 0.5).sum()):
            first_epoch, test_needs = changed, needed * len(memory)
            looks = self._looks(self._whole.runs, one, other, first_epoch)
            proved_at = np.minimum(proved_at, looks.first_proof(test_needs))
        uncut = looks
        if self.found.evidence.outliers:
            uncut = self._looks(self._whole.uncut_runs, one, other, first_epoch)
        return Comparison(ahead, behind, proved_at.reshape(len(ahead), -1).max(axis=0), looks, uncut, test_needs)

    def _looks(self, runs: _DailyRuns, one: Ints, other: Ints, first_epoch: int) -> Looks:
        """Pages with `one` against pages with `other`, in the same runs.

        Where pages have several lines, the others are not quite alike in those two groups. So the whole path is moved
        to end at the regression's difference, and loses as much precision as the regression does.
        """
        counted = self.contexts[runs.context] & (self.found.likelihood.epoch[runs.day] >= first_epoch)
        pages, look, count = runs.pages * counted[:, None], self.periods.searchsorted(runs.day), len(self.periods)

        def path(of: _DailyRuns) -> Looks:
            gaps = of.means[:, one] - of.means[:, other]
            return Looks.of(pages[:, one], pages[:, other], gaps, of.variance, look, count)

        looks = path(runs)
        if not self.found.evidence.has_pairs:
            return looks
        ordinary = looks if runs is self._whole.runs else path(self._whole.runs)
        regression = self._regression(first_epoch)
        one, other = regression.lines.searchsorted(one), regression.lines.searchsorted(other)
        covariance = regression.covariance
        variance = covariance[one, one] + covariance[other, other] - 2 * covariance[one, other]
        shift = regression.mean[one] - regression.mean[other] - ordinary.difference[-1]
        kept = 1 / (variance * ordinary.precision[-1]).clip(1)
        return Looks(looks.difference + shift, looks.precision * kept, looks.pages)

    def _regression(self, first_epoch: int) -> Belief:
        """Least squares, with nothing faded or forgotten from this epoch on."""
        if first_epoch not in self._regressions:
            found, lines = self.found, self.belief.lines
            likelihood = found.likelihood
            weights = (np.arange(len(found.memory)) >= first_epoch) / likelihood.fade
            if self.group is None:
                xx, xr = likelihood.pooled(weights)
            else:
                xx = xx_by_group(likelihood, weights, self.contexts.astype(np.intp), lines)[1]
                left = weights @ likelihood.residuals(found.posterior.mean)[:, self.contexts].sum(axis=1)
                xr = left[lines] + xx @ found.posterior.mean[lines]
            covariance = np.linalg.inv(xx + _FLAT * PRIORS.usual_precision * np.eye(len(lines)))
            self._regressions[first_epoch] = Belief(lines, covariance @ xr, covariance)
        return self._regressions[first_epoch]


class Comparison(NamedTuple):
    ahead: Ints
    behind: Ints
    proved_at: Ints
    """For each of `behind`, the first look by which all of `ahead` had beaten it. One past the last if none."""
    looks: Looks
    """A column for each of `ahead` with each of `behind`."""
    uncut: Looks
    """The same, with outliers at their full size."""
    needed: float
    """The likelihood ratio that `looks` must reach."""

    def by_rival(self, by_pair: Floats) -> Floats:
        """A row for each of `ahead`."""
        return by_pair.reshape(len(self.ahead), -1)


class Contest(NamedTuple):
    """The tried lines of one slot in one trial."""

    trial: Trial
    comparison: Comparison
    """The leaders against the rest."""
    lead: Floats
    """For each of the rest, the least lead over it, in standard deviations of the posterior."""
    beaten: Ints
    """Those over which the lead is proved, and still holds."""
    proved: bool
    """That at some look the leaders had beaten every line that had been tried by then, and that those leads hold."""
    rests_on_cuts: bool
    """That one of the beaten would be ahead if outliers counted in full."""

    @property
    def leaders(self) -> Ints:
        return self.comparison.ahead


def contest(trial: Trial, lines: Ints, pick: int, needed: float) -> Contest | None:
    """None if too few of the lines are tried. Proved leaders stay until a later line is likely to be better."""
    lines = trial.tried(lines)
    if len(lines) <= pick:
        return None
    present = _judge(trial, trial.belief.leaders(lines, pick), lines, needed)
    tried_at, former = trial.tried_at[lines], [present.leaders]
    while not present.proved and len(former) <= _MOST_FORMER_LEADERS:
        older = lines[tried_at < trial.tried_at[former[-1]].max()]
        if len(older) <= pick:
            break
        former.append(trial.belief.leaders(older, pick))
        if (earlier := _judge(trial, former[-1], lines, needed)).proved:
            return earlier
    return present


def _judge(trial: Trial, leaders: Ints, lines: Ints, needed: float) -> Contest:
    rest, never = np.setdiff1d(lines, leaders), len(trial.periods)
    comparison = trial.compare(leaders, rest, needed)
    gap, sd = trial.belief.gaps(leaders, rest)
    lead = (gap / sd).min(axis=0)
    beaten_at = np.where(lead >= PRIORS.hold, comparison.proved_at, never)
    beaten = beaten_at < never
    # Taking the rest in the order in which they were tried: all so far were beaten before the next one was tried.
    order = trial.tried_at[rest].argsort(kind="stable")
    next_tried = np.append(trial.tried_at[rest][order][1:], never)
    proved = (np.maximum.accumulate(beaten_at[order]) < next_tried).any() and lead.min() > -PRIORS.hold
    reversed_ = (comparison.by_rival(comparison.uncut.difference[-1]) <= 0).any(axis=0)
    return Contest(trial, comparison, lead, rest[beaten], bool(proved), bool((reversed_ & beaten).any()))
