"""The adaptive model: from a metric's evidence to each line's weight, and how sure it is.

    reward = the base rate of the page's matched set + the sum of its lines' weights + noise

It is a Bayesian linear regression, and `estimate` has its steps. tests/model/reference.py has them, dense and slow.
"""

from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from stream_app.arrays import Floats, Ints
from stream_app.model.inference.contexts import Division, division_of
from stream_app.model.inference.drift import drift_of
from stream_app.model.inference.evidence import Evidence
from stream_app.model.inference.likelihood import Likelihood, likelihood_of
from stream_app.model.inference.lineup import Effects, Lineup, Normal
from stream_app.model.inference.matrices import plus_diagonal, triangle_times
from stream_app.model.inference.shrinkage import Posterior, learn_prior, shrink
from stream_app.model.inference.strata import Strata
from stream_app.model.priors import Z_90
from stream_app.model.sums.variates import context_named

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
            errors = triangle_times(root, _noise(1 << len(at).bit_length())[: len(at), :half])
            mean = self.mean[at, None]
            draws = self._drawn[key] = np.empty((len(at), count))
            np.add(mean, errors, out=draws[:, :half])
            np.subtract(mean, errors, out=draws[:, half:])
        return self._drawn[key]


@dataclass
class Estimate:
    evidence: Evidence
    lineup: Lineup
    likelihood: Likelihood
    memory: Floats
    """A weight for each epoch."""
    posterior: Posterior
    ridges: Floats
    """A row for each part of the reward."""
    belief: Belief
    """The posterior, allowing for drift."""

    @property
    def strata(self) -> Strata:
        return self.evidence.strata

    @property
    def scale(self) -> float:
        return self.likelihood.scale

    @cached_property
    def contrasts(self) -> Effects:
        """Against the mean of the slot's live lines, in units of the scale."""
        return self.lineup.contrasts(Normal(self.belief.mean[None], self.belief.covariance[None]))

    @property
    def weight(self) -> Floats:
        return self.scale * self.contrasts.mean

    @property
    def interval(self) -> Floats:
        return interval_of(self.weight, self.scale**2 * self.contrasts.variance)

    @property
    def precision(self) -> Floats:
        """What is known of each line, were the others known."""
        known: Floats = self.memory @ self.likelihood.diagonal.sum(axis=1)
        return known

    @property
    def day_weights(self) -> Floats:
        """What is left of each day, after fading and after changes."""
        weights: Floats = self.strata.fade * self.memory[self.likelihood.epoch]
        return weights

    @cached_property
    def division(self) -> Division | None:
        sizes = [len(values) for values in self.strata.table.variates.values()]
        return division_of(self.likelihood, self.memory, self.posterior, sizes)

    def group_of_rows(self, division: Division) -> Ints:
        return division.group[self.strata.contexts[1]]

    def context_of(self, group: int) -> dict[str, str]:
        """The values that make this group of the division."""
        division, variates = self.division, self.strata.table.variates
        return context_named(variates, division.variates, division.values[group]) if division else {}

    def chances(self, rivals: Ints, pick: int) -> tuple[Floats, Floats]:
        """That each of these lines is the best of them, and that it is among the best `pick`."""
        draws = self.belief.draws(rivals, _DRAWS if self.strata.is_tried[rivals].any() else _FEW_DRAWS)
        best, cut = _share_reaching(draws, draws.max(axis=0)), max(len(rivals) - pick, 0)
        return best, _share_reaching(draws, np.partition(draws, cut, axis=0)[cut]) if pick > 1 else best


def estimate(evidence: Evidence, lineup: Lineup) -> Estimate | None:
    """None until rewards have varied among pages that can be compared."""
    if not (likelihood := likelihood_of(evidence)):
        return None
    memory, moved = drift_of(likelihood, lineup.slot)
    posterior, ridges = fit(likelihood, memory)
    belief = Belief(np.arange(len(moved)), posterior.mean, plus_diagonal(posterior.covariance, moved))
    return Estimate(evidence, lineup, likelihood, memory, posterior, ridges, belief)


def fit(likelihood: Likelihood, memory: Floats) -> tuple[Posterior, Floats]:
    """Each part of the reward gets its own shrinkage, and their posteriors add up. Returns each one's ridge too."""
    xx, unfaded = likelihood.pooled_xx(memory), 1 / likelihood.fade
    spectrum, axes = np.linalg.eigh(likelihood.pooled_xx(unfaded))
    mean, covariance, prior_variance, ridges = np.zeros(len(xx)), np.zeros(xx.shape), np.zeros(len(xx)), []
    for xr, noise, size in likelihood.parts():
        prior = learn_prior(spectrum * size**2 / noise, axes, unfaded @ xr * size / noise)
        part = shrink(xx * (size**2 / noise), memory @ xr * size / noise, prior)
        mean += size * part.mean
        covariance += size**2 * part.covariance
        prior_variance += size**2 / part.ridge
        ridges.append(part.ridge)
    return Posterior(mean, covariance, 1 / prior_variance), np.array(ridges)


def interval_of(mean: Floats, variance: Floats) -> Floats:
    """The 90% interval of a normal distribution, along a new last axis."""
    return mean[..., None] + np.sqrt(np.maximum(variance, 0))[..., None] * (-Z_90, Z_90)


def _share_reaching(draws: Floats, bar: Floats) -> Floats:
    shares: Floats = (draws >= bar).sum(axis=1, dtype=np.uint16) / len(bar)
    return shares


@cache
def _noise(lines: int) -> Floats:
    """The same on every call, so that a snapshot follows from the evidence alone."""
    return np.ascontiguousarray(np.random.RandomState(0).standard_normal((_DRAWS // 2, lines)).T)
