"""How far to pull each line toward no effect, chosen from the evidence (empirical Bayes).

A line's effect is N(0, s^2), for a size s from a grid. Either all lines share one size, or a few have a large one and
the rest a small one. Each line's mixture of sizes is then replaced by the one normal prior that shrinks it as far.
"""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats
from stream_app.model.inference.bayes_factors import chances, log_likelihoods, normalised
from stream_app.model.inference.matrices import inverse, plus_diagonal, solved_with_variances
from stream_app.model.priors import PRIORS

_SIZES = np.geomspace(*PRIORS.size_grid)
_LOG_PRIOR = (
    -((np.log(_SIZES / PRIORS.usual_size) / np.where(PRIORS.usual_size > _SIZES, *PRIORS.size_log_sd)) ** 2) / 2
)
_LOG_PRIOR -= np.log(np.exp(_LOG_PRIOR).sum())
# A row for each size.
_VARIANCES = _SIZES[:, None] ** 2


def _sparse_priors() -> tuple[Floats, Floats]:
    """Priors in which a share of the lines matter, and the rest do a tenth as much: their mixtures and log odds."""
    lower, shares = PRIORS.sparse_steps, PRIORS.sparse_shares
    large, small = np.eye(len(_SIZES))[lower:], np.eye(len(_SIZES))[:-lower]
    odds = np.exp(-(np.log(_SIZES[lower:] / (PRIORS.sparse_size * PRIORS.usual_size)) ** 2) / 2)
    odds = np.tile(odds / odds.sum(), len(shares)) * PRIORS.sparse_odds / len(shares)
    return np.vstack([share * large + (1 - share) * small for share in shares]), np.log(odds)


_MIXTURES, _MIXTURE_LOG_ODDS = _sparse_priors()


class Posterior(NamedTuple):
    mean: Floats
    covariance: Floats
    ridge: Floats
    """The precision of each line's prior."""


class Prior(NamedTuple):
    variance: float
    """The typical variance of an effect."""
    chance: Floats
    """Of each size, for each line."""


def learn_prior(spectrum: Floats, axes: Floats, xr: Floats) -> Prior:
    """How large effects are, given the eigenvalues and eigenvectors of `xx`.

    The evidence must be at its full weight, or effects would seem too small for its noise.
    The chance of a common size s is its prior times the marginal likelihood, which along the eigenvectors is a product
    of one-dimensional ones. The typical variance is exp(E log s^2).
    """
    spectrum, shifts = np.maximum(spectrum, 0), xr @ axes
    size_chance = normalised(_LOG_PRIOR + log_likelihoods(_VARIANCES, spectrum, shifts).sum(axis=1))
    variance = float(np.exp(size_chance @ np.log(_SIZES**2)))
    # What the evidence says of each line, with the others under that common prior and itself under none.
    kept, squares = 1 / (1 + variance * spectrum), axes**2
    left = squares @ kept
    logs = log_likelihoods(_VARIANCES, squares @ (kept * spectrum) / left, axes @ (kept * shifts) / left)
    return Prior(variance, _size_by_line(logs, size_chance))


def shrink(xx: Floats, xr: Floats, prior: Prior) -> Posterior:
    """The weights' posterior, where `xx` and `xr` are the likelihood's precision and shift.

    With p a line's own precision, size s leaves it a variance of u(s) = s^2 / (1 + s^2 p). The normal prior that leaves
    E u has the precision ridge = E[u / s^2] / E u. Then covariance = (xx + ridge)^-1 and mean = covariance xr.
    """
    mean, own = solved_with_variances(plus_diagonal(xx, 1 / prior.variance), xr)
    precision, shift = np.maximum(1 / own - 1 / prior.variance, 0), mean / own
    variances = _VARIANCES / (1 + _VARIANCES * precision)
    variance = (prior.chance * variances).sum(axis=0)
    ridge = (prior.chance * variances / _VARIANCES).sum(axis=0) / variance
    covariance = inverse(plus_diagonal(xx, ridge))
    # Not knowing how far to shrink a line is more doubt about it, and about the lines that it moves with.
    sd_of_mean = shift * np.sqrt((prior.chance * (variances - variance) ** 2).sum(axis=0))
    more = covariance * (sd_of_mean / covariance.diagonal())
    return Posterior(covariance @ xr, covariance + more @ more.T, ridge)


def _size_by_line(logs: Floats, size_chance: Floats) -> Floats:
    """The chance of each size for each line: the same for all, unless a few lines stand out from the rest."""
    logs = np.maximum(logs - logs.max(axis=0), -600)
    likelihoods = np.exp(logs)
    mixed = _MIXTURES @ likelihoods
    common = np.logaddexp.reduce(_LOG_PRIOR + logs.sum(axis=1))
    sparse = chances(_MIXTURE_LOG_ODDS + np.log(mixed).sum(axis=1) - common)
    chance: Floats = likelihoods * (_MIXTURES.T @ (sparse[:, None] / mixed))
    return chance + max(1 - float(sparse.sum()), 0) * size_chance[:, None]
