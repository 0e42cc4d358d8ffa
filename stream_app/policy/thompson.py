"""Thompson sampling's shares, by quadrature rather than by counting draws.

Each line's value is taken to be normal, with its score as the mean and its spread as the standard deviation.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# In standard deviations. A value lies beyond these about once in 150,000 times.
_NODES = np.linspace(-4.5, 4.5, 19)
_MOST_NODES = 64
# The part of one place that a tier of lines leaves to those below it.
_MOST_LEFT, _LEAST_LEFT = 0.01, 1e-4


def preferences_of(score: Floats, spread: Floats, places: int) -> Floats:
    """The logarithm of each line's part of so many places, if they go to the highest values.

    Far behind a leader, that part says more about a line's spread than about its score. So the lines outside the top
    tier share their 1% by their chances of being the best of the rest, and so on down. Whichever tiers a visitor may
    not see, the lines that remain are then in the proportions of a contest among themselves.
    """
    score = score - score.max()
    spread = np.maximum(spread, 1e-9 * (spread.max() - score.min()) or 1)
    preferences, rest, level = np.zeros(len(score)), np.arange(len(score)), 0.0
    while len(rest) > 1:
        chances = _of_a_place(score, spread, places) if places > 1 else _of_being_best(score[rest], spread[rest])
        chances /= chances.sum()
        order = np.argsort(-chances)
        size = chances[order].cumsum().searchsorted(1 - _MOST_LEFT / places) + 1
        tier, others = order[:size], order[size:]
        preferences[rest[tier]] = level + np.log(chances[tier])
        rest, level, places = rest[others], level + np.log(max(chances[others].sum(), _LEAST_LEFT)), 1
    preferences[rest] = level
    return preferences


def _of_being_best(score: Floats, spread: Floats) -> Floats:
    """The highest value lies below x with the chance that all values do, the product of their F(x).

    That gives its chance of lying between two nodes, and each line is credited as its log F rises between them.
    """
    contenders, log_below = _at_nodes(score, spread, 1)
    rise, all_below = log_below[:, 1:] - log_below[:, :-1], np.exp(log_below.sum(axis=0))
    chances = np.zeros(len(score))
    chances[contenders] = rise @ ((all_below[1:] - all_below[:-1]) / np.maximum(rise.sum(axis=0), 1e-300))
    return chances


def _of_a_place(score: Floats, spread: Floats, places: int) -> Floats:
    """A line whose value is x has a place if fewer than `places` others lie above x. Their number is about normal."""
    contenders, log_below = _at_nodes(score, spread, places)
    below = np.exp(log_below)
    above = 1 - (below[:, 1:] + below[:, :-1]) / 2
    mean, variance = (each.sum(axis=0) - each for each in (above, above * (1 - above)))
    has_room = np.exp(_log_normal_cdf((places - 0.5 - mean) / np.sqrt(np.maximum(variance, 1e-9))))
    chances = np.zeros(len(score))
    chances[contenders] = ((below[:, 1:] - below[:, :-1]) * has_room).sum(axis=1) + 1 - below[:, -1]
    return chances


def _at_nodes(score: Floats, spread: Floats, places: int) -> tuple[NDArray[np.bool], Floats]:
    """The lines that could get a place, and their log F at nodes that lie densest where their values do."""
    lowest = np.sort(score + _NODES[0] * spread)[-places]
    contenders = score + _NODES[-1] * spread > lowest
    score, spread = score[contenders, None], spread[contenders, None]
    nodes = score + _NODES * spread
    nodes = np.sort(nodes[nodes >= lowest])
    return contenders, _log_normal_cdf((nodes[:: len(nodes) // _MOST_NODES + 1] - score) / spread)


def _log_normal_cdf(z: Floats) -> Floats:
    """Page's approximation (1977), within 0.0002 of the distribution. A sampler does not load SciPy."""
    log_cdf: Floats = -np.logaddexp(0, -z * (1.5976 + 0.070566 * z * z))
    return log_cdf
