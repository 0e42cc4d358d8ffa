"""The adaptive model: from a pool's evidence to each line's weight, and how sure it is.

    reward = the base rate of the page's day and context + the sum of its lines' weights + noise

It is a Bayesian linear regression, in these steps. tests/model/reference.py has them again, dense and slow.

1. `likelihood`: take out the base rates, which leaves a normal likelihood of the weights for each epoch.
2. `drift`: weigh each epoch by how far it still speaks for the present.
3. `shrinkage` and `fitting`: learn how large effects are, and combine that prior with the likelihood.
4. `contexts`: let the weights differ by context, as far as the evidence supports it.
5. Here: contrasts within each slot, and their intervals.

`scores`, `verdicts`, `floors` and `gains` go on from the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Flags, Floats, Ints
from stream_app.model.contexts import Division, division_of
from stream_app.model.drift import drift_of
from stream_app.model.evidence import Evidence
from stream_app.model.fitting import Fit, Problem, fit
from stream_app.model.latent import rank_for
from stream_app.model.ledger import context_named
from stream_app.model.likelihood import Likelihood, likelihood_of
from stream_app.model.lineup import Lineup, contrast_variance
from stream_app.model.matrices import plus_diagonal
from stream_app.model.priors import Z_90
from stream_app.model.stacks import in_stacks
from stream_app.model.timeline import timeline_of

# Chances that rest on next to no evidence need fewer draws: those of a slot in which no line is tried yet.
_DRAWS, _FEW_DRAWS = 2_000, 500


@dataclass
class Belief:
    """A normal distribution of some lines' weights, in units of the scale. `lines` are sorted."""

    lines: Ints
    mean: Floats
    covariance: Floats
    _drawn: dict[tuple[bytes, int], Floats] = field(default_factory=dict, init=False)

    def leaders(self, among: Ints, pick: int) -> Ints:
        # Rounding must not choose between lines that have the same evidence.
        return np.sort(among[np.argsort(-self.mean[self.lines.searchsorted(among)].round(9), kind="stable")[:pick]])

    def gaps(self, ahead: Ints, behind: Ints) -> tuple[Floats, Floats]:
        """The mean and standard deviation of each of `ahead` (rows) less each of `behind` (columns)."""
        one, other, covariance = (
            self.lines.searchsorted(ahead)[:, None],
            self.lines.searchsorted(behind),
            self.covariance,
        )
        variance = covariance[one, one] + covariance[other, other] - 2 * covariance[one, other]
        return self.mean[one] - self.mean[other], np.sqrt(variance.clip(1e-300))

    def draws(self, among: Ints, count: int = _DRAWS) -> Floats:
        """A row per line. Each draw has its mirror image among the others."""
        if (key := (among.tobytes(), count)) not in self._drawn:
            at, half = self.lines.searchsorted(among), count // 2
            root = np.linalg.cholesky(self.covariance.take(at, axis=0).take(at, axis=1))
            errors = root @ _noise(1 << len(at).bit_length())[: len(at), :half]
            mean = self.mean[at, None]
            draws = self._drawn[key] = np.empty((len(at), count))
            np.add(mean, errors, out=draws[:, :half])
            np.subtract(mean, errors, out=draws[:, half:])
        return self._drawn[key]


class Question(NamedTuple):
    evidence: Evidence
    fade: Floats
    """By day."""
    lineup: Lineup


class Estimate:
    """Weights are in reward units, against the mean of the slot's live lines."""

    def __init__(self, question: Question, problem: Problem, drift_variance: Floats, fitted: Fit) -> None:
        self.evidence, self.fade, self.lineup = question
        self.likelihood, self.memory, self.rank = problem
        latent, self.posterior, self.ridges = fitted
        self.scale = self.likelihood.scale
        self.belief = Belief(
            np.arange(len(latent)), self.posterior.mean, plus_diagonal(self.posterior.covariance, drift_variance)
        )
        average, slot = self.lineup.average, self.lineup.slot
        weight, mean = (each - (each @ average)[slot] for each in (latent, self.posterior.mean))
        margin = Z_90 * np.sqrt(contrast_variance(self.belief.covariance, average, slot))
        self.contrast, self.weight = mean, self.scale * weight
        self.precision: Floats = self.memory @ self.likelihood.diagonal.sum(axis=1)
        """What is known of each line, were the others known."""
        self.interval = self.scale * np.column_stack(
            [np.minimum(mean - margin, weight), np.maximum(mean + margin, weight)]
        )

    @property
    def day_weights(self) -> Floats:
        """What is left of each day of the evidence, after fading and after changes."""
        weights: Floats = self.fade * self.memory[self.likelihood.epoch]
        return weights

    @cached_property
    def division(self) -> Division | None:
        sizes = [len(values) for values in self.evidence.variates.values()]
        return division_of(self.likelihood, self.memory, self.posterior, sizes)

    @cached_property
    def timeline(self) -> Likelihood | None:
        return timeline_of(self.evidence)

    def group_of_rows(self, division: Division) -> Ints:
        return division.group[self.evidence.contexts[1]]

    def context_of(self, group: int) -> dict[str, str]:
        """The values that make this group of the division."""
        division = self.division
        return context_named(self.evidence.variates, division.variates, division.values[group]) if division else {}

    def chances(self, tried: Flags) -> tuple[Floats, Floats]:
        """That each line is the best of its slot, and that it is among the best `pick`."""
        best, picked = np.zeros((2, self.evidence.dim))
        for slot, pick in enumerate(self.lineup.picks):
            if len(lines := self.lineup.rivals(slot)):
                draws = self.belief.draws(lines, _DRAWS if tried[lines].any() else _FEW_DRAWS)
                best[lines] = _share_reaching(draws, draws.max(axis=0))
                if pick > 1:
                    cut = max(len(lines) - pick, 0)
                    picked[lines] = _share_reaching(draws, np.partition(draws, cut, axis=0)[cut])
        return best, picked


def estimate_all(questions: Sequence[Question]) -> list[Estimate | None]:
    """None until rewards have varied among pages that can be compared."""
    problems, drifts = {}, {}
    for at, (evidence, fade, _) in enumerate(questions):
        if likelihood := likelihood_of(evidence, fade):
            memory, drifts[at] = drift_of(likelihood)
            problems[at] = Problem(likelihood, memory, rank_for(float(memory @ likelihood.pages) + 1e-6, evidence.dim))
    fits = in_stacks(fit, problems, lambda problem: (problem.likelihood.xr.shape[-1],))
    return [
        Estimate(question, problems[at], drifts[at], fits[at]) if at in fits else None
        for at, question in enumerate(questions)
    ]


def _share_reaching(draws: Floats, bar: Floats) -> Floats:
    shares: Floats = (draws >= bar).sum(axis=1, dtype=np.uint16) / len(bar)
    return shares


@cache
def _noise(lines: int) -> Floats:
    """The same on every call, so that a snapshot follows from the evidence alone."""
    return np.ascontiguousarray(np.random.RandomState(0).standard_normal((_DRAWS // 2, lines)).T)
