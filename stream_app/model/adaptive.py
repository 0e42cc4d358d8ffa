"""The adaptive model: from a pool's evidence to each line's weight, and how sure it is.

    reward = the base rate of the page's day and context + the sum of its lines' weights + noise

It is a Bayesian linear regression, in these steps. tests/model/reference.py has them again, dense and slow.

1. `likelihood`: take out the base rates, which leaves a normal likelihood of the weights for each epoch.
2. `drift`: weigh each epoch by how far it still speaks for the present.
3. `shrinkage` and `fitting`: learn how large effects are, and combine that prior with the likelihood.
4. `contexts`: let the weights differ by context, as far as the evidence supports it.
5. Here: contrasts within each slot, and their intervals.

Each step takes a stack of pools at once (see `stacks`). `scores`, `verdicts`, `floors` and `gains` go on from here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints
from stream_app.model.contexts import Division, division_of
from stream_app.model.drift import drift_of
from stream_app.model.effects import Normal, Slots
from stream_app.model.evidence import Evidence
from stream_app.model.fitting import Problem, fit
from stream_app.model.latent import rank_for
from stream_app.model.ledger import Variates, context_named
from stream_app.model.likelihood import Likelihood, likelihoods_of
from stream_app.model.lineup import Lineup
from stream_app.model.matrices import plus_diagonal, triangle_times
from stream_app.model.priors import Z_90
from stream_app.model.shrinkage import Posterior
from stream_app.model.stacks import in_stacks
from stream_app.model.summaries import Summary, of_each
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
            errors = triangle_times(root, _noise(1 << len(at).bit_length())[: len(at), :half])
            mean = self.mean[at, None]
            draws = self._drawn[key] = np.empty((len(at), count))
            np.add(mean, errors, out=draws[:, :half])
            np.subtract(mean, errors, out=draws[:, half:])
        return self._drawn[key]

    def forget_draws(self) -> None:
        """They are larger than all else in a small pool, and would be kept for as long as its stack."""
        self._drawn.clear()


class Question(NamedTuple):
    summary: Summary
    lineup: Lineup


@dataclass
class Estimate:
    """Weights are in reward units, against the mean of the slot's live lines."""

    summary: Summary
    lineup: Lineup
    likelihood: Likelihood
    memory: Floats
    """A weight for each epoch."""
    rank: int
    posterior: Posterior
    ridges: Floats
    """A row for each part of the reward."""
    belief: Belief
    """The posterior, allowing for drift."""
    contrast: Floats
    """The posterior's weights, in units of the scale."""
    weight: Floats
    interval: Floats
    precision: Floats
    """What is known of each line, were the others known."""

    @property
    def evidence(self) -> Evidence:
        return self.summary.evidence

    @property
    def scale(self) -> float:
        return self.likelihood.scale

    @property
    def variates(self) -> Variates:
        return self.summary.source.ledger.variates

    @property
    def day_weights(self) -> Floats:
        """What is left of each day of the evidence, after fading and after changes."""
        weights: Floats = self.summary.fade * self.memory[self.likelihood.epoch]
        return weights

    @cached_property
    def division(self) -> Division | None:
        sizes = [len(values) for values in self.variates.values()]
        return division_of(self.likelihood, self.memory, self.posterior, sizes)

    @cached_property
    def timeline(self) -> Likelihood | None:
        return timeline_of(self.evidence)

    def group_of_rows(self, division: Division) -> Ints:
        return division.group[self.evidence.contexts[1]]

    def context_of(self, group: int) -> dict[str, str]:
        """The values that make this group of the division."""
        division = self.division
        return context_named(self.variates, division.variates, division.values[group]) if division else {}

    def chances(self, tried: Flags) -> tuple[Floats, Floats]:
        """That each line is the best of its slot, and that it is among the best `pick`."""
        best, picked = np.zeros((2, len(self.weight)))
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
    likelihoods = of_each(likelihoods_of, [each.summary for each in questions])
    posed = {at: (questions[at], likelihood) for at, likelihood in enumerate(likelihoods) if likelihood}
    estimates = in_stacks(_estimates, posed, lambda each: (each[1].xr.shape[-1],))
    return [estimates.get(at) for at in range(len(questions))]


def _estimates(stack: list[tuple[Question, Likelihood]]) -> Iterator[Estimate]:
    slots, problems, drifts = Slots.of([question.lineup for question, _ in stack]), [], []
    lines = np.arange(slots.slot.shape[1])
    for _, likelihood in stack:
        memory, variance = drift_of(likelihood)
        problems.append(Problem(likelihood, memory, rank_for(float(memory @ likelihood.pages) + 1e-6, len(lines))))
        drifts.append(variance)
    latent, posterior, ridges = fit(problems)

    covariance = plus_diagonal(posterior.covariance, np.array(drifts))
    mean, variance = slots.contrasts(Normal(posterior.mean[:, None], covariance[:, None]))
    weight, margin = latent - slots.mean(latent, slots.members), Z_90 * np.sqrt(variance)
    scale = np.array([likelihood.scale for _, likelihood in stack])[:, None]
    interval = scale[..., None] * np.stack([np.minimum(mean - margin, weight), np.maximum(mean + margin, weight)], -1)
    weight *= scale
    for at, ((question, _), (likelihood, memory, rank)) in enumerate(zip(stack, problems, strict=True)):
        yield Estimate(
            *question,
            likelihood,
            memory,
            rank,
            Posterior(posterior.mean[at], posterior.covariance[at], posterior.ridge[at]),
            ridges[at],
            Belief(lines, posterior.mean[at], covariance[at]),
            mean[at],
            weight[at],
            interval[at],
            memory @ likelihood.diagonal.sum(axis=1),
        )


def _share_reaching(draws: Floats, bar: Floats) -> Floats:
    shares: Floats = (draws >= bar).sum(axis=1, dtype=np.uint16) / len(bar)
    return shares


@cache
def _noise(lines: int) -> Floats:
    """The same on every call, so that a snapshot follows from the evidence alone."""
    return np.ascontiguousarray(np.random.RandomState(0).standard_normal((_DRAWS // 2, lines)).T)
