"""Weights that differ by context, where the evidence supports it."""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints, ratio
from stream_app.model.bayes_factors import chances, log_support
from stream_app.model.likelihood import Likelihood
from stream_app.model.priors import PRIORS
from stream_app.model.shrinkage import Posterior

_DEPARTURES = PRIORS.departures.variances
# Only the most shown lines get weights of their own, which bounds the solve and the snapshot.
_MOST_LINES, _MOST_WEIGHTS = 128, 8_192


class Division(NamedTuple):
    """Groups of contexts, and the posterior of some lines in each."""

    chance: float
    """That the lines do differ by context."""
    variates: list[int]
    values: Ints
    """A row per group: the index of its value of each of `variates`."""
    lines: Ints
    mean: Floats
    covariance: Floats
    precision: Floats
    group: Ints
    """That of each of the likelihood's contexts."""

    @property
    def matters(self) -> bool:
        return self.chance >= PRIORS.least_context_chance[len(self.values) > PRIORS.few_groups]


def division_of(likelihood: Likelihood, memory: Floats, shared: Posterior, sizes: list[int]) -> Division | None:
    """Divides the contexts by one variate or by all, whichever the evidence favours. `sizes` count their values."""
    if len(likelihood.contexts) < 2:
        return None
    residuals = np.einsum("e,ecl->cl", memory, likelihood.residuals(shared.mean))
    precisions = np.einsum("e,ecl->cl", memory, likelihood.diagonal)
    values = np.column_stack(np.unravel_index(likelihood.contexts, sizes))
    choices = [[variate] for variate in range(len(sizes))] + [list(range(len(sizes)))] * (len(sizes) > 1)
    groups = [
        np.unique(values[:, each[0]] if len(each) == 1 else likelihood.contexts, return_inverse=True)[1]
        for each in choices
    ]
    ridge = shared.ridge
    support = [
        log_support(sum_groups(residuals, by), sum_groups(precisions, by), shared.mean, ridge, _DEPARTURES)
        for by in groups
    ]
    chance = chances(np.array(support) + np.log(np.array(PRIORS.departures.chances) / len(choices)))
    # Two variates may divide the pages alike, and then rounding must not choose between them.
    best = int(chance.sum(axis=1).round(6).argmax())
    by = groups[best]
    if not by.any():
        return None
    variance = chance[best] @ _DEPARTURES / max(chance[best].sum(), 1e-300) * chance.sum()

    most = max(2, min(_MOST_LINES, _MOST_WEIGHTS // (by.max() + 1)))
    lines = np.sort(np.argsort(-precisions.sum(axis=0).astype(np.float32), kind="stable")[:most])
    precisions = sum_groups(precisions[:, lines], by)
    xx = xx_by_group(likelihood, memory, by, lines)
    mean, covariance = _posteriors(
        xx, sum_groups(residuals[:, lines], by), shared.mean[lines], shared.ridge[lines], variance
    )
    named = values[np.unique(by, return_index=True)[1]][:, choices[best]]
    return Division(
        min(float(chance.sum()), 1.0),
        choices[best],
        named,
        lines,
        mean,
        covariance,
        precisions + 1 / (variance + 1 / shared.ridge[lines]),
        by,
    )


def xx_by_group(likelihood: Likelihood, memory: Floats, group: Ints, lines: Ints) -> Floats:
    """Where contexts share their counts of pairs, each group gets a part of them, by how often it has the lines."""
    xx: Floats = np.einsum("e,ecij->cij", memory, likelihood.xx[:, :, lines[:, None], lines])
    if len(xx) == len(group):
        return sum_groups(xx, group)
    precisions = sum_groups(np.einsum("e,ecl->cl", memory, likelihood.diagonal[:, :, lines]), group)
    share = np.sqrt(ratio(precisions, precisions.sum(axis=0)))
    return xx * share[:, :, None] * share[:, None, :]


def _posteriors(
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
