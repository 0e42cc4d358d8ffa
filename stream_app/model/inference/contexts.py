"""Weights that differ by context, where the evidence supports it."""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints, ranked, ratio
from stream_app.model.inference.bayes_factors import chances, log_support
from stream_app.model.inference.likelihood import Likelihood
from stream_app.model.inference.shrinkage import Posterior
from stream_app.model.priors import PRIORS

_DEPARTURES = PRIORS.departures.variances
_MOST_LINES, _MOST_WEIGHTS = 128, 8_192


class Partition(NamedTuple):
    variates: list[int]
    values: Ints
    """A row per group: the index of its value of each of `variates`."""
    group: Ints
    """That of each context."""


class Division(NamedTuple):
    """Groups of contexts, and the posterior of some lines in each."""

    chance: float
    """That the lines do differ by context."""
    variates: list[int]
    values: Ints
    """Both as in its `Partition`."""
    lines: Ints
    mean: Floats
    covariance: Floats
    precision: Floats
    group: Ints
    """That of each of the likelihood's contexts."""

    @property
    def matters(self) -> bool:
        return self.chance >= PRIORS.least_context_chance[len(self.values) > PRIORS.few_groups]


def partitions(contexts: Ints, sizes: list[int]) -> list[Partition]:
    """The ways to divide these contexts: by each variate, and by all together. `sizes` count the variates' values."""
    values, variates = np.column_stack(np.unravel_index(contexts, sizes)), list(range(len(sizes)))
    found = []
    for choice in [[each] for each in variates] + [variates] * (len(variates) > 1):
        named, group = ranked(values[:, choice[0]] if len(choice) == 1 else contexts)
        found.append(Partition(choice, named[:, None] if len(choice) == 1 else values, group))
    return found


def likeliest(odds: Floats) -> int:
    """Two variates may divide the pages alike, and then rounding must not choose between them."""
    return int(odds.round(6).argmax())


def best_known_lines(known: Floats, groups: int) -> Ints:
    """Only these get weights by context, which bounds the solve and the snapshot."""
    most = max(2, min(_MOST_LINES, _MOST_WEIGHTS // groups))
    return np.sort(np.argsort(-known.astype(np.float32), kind="stable")[:most])


def division_of(likelihood: Likelihood, memory: Floats, shared: Posterior, sizes: list[int]) -> Division | None:
    """By the partition that the evidence favours."""
    if len(likelihood.contexts) < 2:
        return None
    residuals = np.einsum("e,ecl->cl", memory, likelihood.residuals(shared.mean))
    precisions = np.einsum("e,ecl->cl", memory, likelihood.diagonal)
    choices = partitions(likelihood.contexts, sizes)
    support = [
        log_support(sum_groups(residuals, by), sum_groups(precisions, by), shared.mean, shared.ridge, _DEPARTURES)
        for *_, by in choices
    ]
    chance = chances(np.array(support) + np.log(np.array(PRIORS.departures.chances) / len(choices)))
    variates, values, by = choices[best := likeliest(chance.sum(axis=1))]
    if len(values) < 2:
        return None
    variance = chance[best] @ _DEPARTURES / max(chance[best].sum(), 1e-300) * chance.sum()

    lines = best_known_lines(precisions.sum(axis=0), len(values))
    xx, ridge = xx_by_group(likelihood, memory, by, lines), shared.ridge[lines]
    posteriors = group_posteriors(xx, sum_groups(residuals[:, lines], by), shared.mean[lines], ridge, variance)
    precision = sum_groups(precisions[:, lines], by) + 1 / (variance + 1 / ridge)
    return Division(min(float(chance.sum()), 1.0), variates, values, lines, *posteriors, precision, by)


def xx_by_group(likelihood: Likelihood, memory: Floats, group: Ints, lines: Ints) -> Floats:
    """Where contexts share their counts of pairs, each group gets a part of them, by how often it has the lines."""
    xx: Floats = np.einsum("e,ecij->cij", memory, likelihood.xx[:, :, lines[:, None], lines])
    if len(xx) == len(group):
        return sum_groups(xx, group)
    precisions = sum_groups(np.einsum("e,ecl->cl", memory, likelihood.diagonal[:, :, lines]), group)
    share = np.sqrt(ratio(precisions, precisions.sum(axis=0)))
    return xx * share[:, :, None] * share[:, None, :]


def group_posteriors(
    xx: Floats, residuals: Floats, weights: Floats, ridge: Floats, variance: float
) -> tuple[Floats, Floats]:
    """Each group's weights are the shared ones plus a departure of this variance. `weights` left the `residuals`.

    This is a two-level normal model. With D_g = (I + variance xx_g)^-1, the shared weights w have the covariance
    S = (sum_g D_g xx_g + ridge)^-1, and group g has the mean D_g (w + variance xr_g) and the covariance
    variance D_g + D_g S D_g.
    """
    damping = np.linalg.inv(np.eye(len(weights)) + variance * xx)
    damped = (damping @ residuals[:, :, None])[:, :, 0]
    shared = np.linalg.inv((damping @ xx).sum(axis=0) + np.diag(ridge))
    correction = shared @ (damped.sum(axis=0) - ridge * weights)
    # `weights` rest on more than these sums, so only what the departures change is added to them.
    alike = np.linalg.solve(xx.sum(axis=0) + np.diag(ridge), residuals.sum(axis=0) - ridge * weights)
    return weights - alike + damping @ correction + variance * damped, variance * damping + damping @ shared @ damping


def sum_groups(values: Floats, groups: Ints) -> Floats:
    order = groups.argsort(kind="stable")
    return np.add.reduceat(values[order], groups[order].searchsorted(np.arange(groups.max() + 1)))
