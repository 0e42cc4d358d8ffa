"""From likelihoods to weights, for a stack of pools that have equally many lines."""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, run_starts
from stream_app.model.latent import conjugate_gradient
from stream_app.model.likelihood import Likelihood
from stream_app.model.shrinkage import Posterior, learn_prior, shrink
from stream_app.model.stacks import Owners


class Problem(NamedTuple):
    likelihood: Likelihood
    memory: Floats
    """A weight for each epoch."""
    rank: int


class Fit(NamedTuple):
    """By pool."""

    latent: Floats
    """The weights after `rank` steps of conjugate gradient."""
    posterior: Posterior
    ridges: list[Floats]
    """A row for each part of the reward."""


def fit(problems: list[Problem]) -> Fit:
    """The parts of a reward get their own shrinkage, and add up. The first axis has a place for each pool's parts."""
    squares, parts = [], []
    for at, (likelihood, memory, rank) in enumerate(problems):
        memories = np.array([memory, 1 / likelihood.fade])
        squares.append(likelihood.pooled_xx(memories))
        for xr, noise, size in likelihood.parts():
            parts.append((at, rank, size, size**2 / noise, *(memories @ xr * (size / noise))))
    pool, ranks, sizes, gains, shift, unfaded_shift = map(np.array, zip(*parts, strict=True))
    sizes, gains = sizes[:, None], gains[:, None]

    spectrum, axes = np.linalg.eigh(np.array([unfaded for _, unfaded in squares]))
    prior = learn_prior(spectrum[pool] * gains, axes[pool], unfaded_shift)
    xx = np.array([squares[at][0] for at in pool.tolist()])
    xx *= gains[..., None]
    mean, covariance, ridge = shrink(xx, shift, prior)
    # As many steps as there are lines would arrive at the mean.
    latent, early = mean.copy(), ranks < mean.shape[1]
    if early.any():
        # With each line in units of its own prior, the ridge is the same for all.
        unit = ridge[early] ** -0.5
        scaled = xx[early] * unit[:, None] * unit[..., None]
        latent[early] = unit * conjugate_gradient(scaled, 1.0, shift[early] * unit, ranks[early])

    covariance *= sizes[..., None] ** 2
    is_first = run_starts(pool)

    def added(parts: Floats) -> Floats:
        total = parts[is_first]
        total[pool[~is_first]] += parts[~is_first]
        return total

    posterior = Posterior(added(sizes * mean), added(covariance), 1 / added(sizes**2 / ridge))
    return Fit(added(sizes * latent), posterior, Owners.counting(pool, len(problems)).split(ridge))
