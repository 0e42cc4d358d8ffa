"""Thompson sampling's shares, worked out rather than drawn.

Each line's value is taken to be normal, with its score as the mean and its spread as the standard deviation.
"""

import numpy as np

from stream_app.policy.shares import Floats

# In standard deviations. A value lies beyond these about once in 150,000 times.
_NODES = np.linspace(-4.5, 4.5, 19)
_MOST_NODES = 64
# A tier is the lines that hold this much of the chance. The next tier counts as at least so likely.
_TIER, _LEAST_CHANCE = 0.99, 1e-4
_LOG_TIMES = np.linspace(-12, 12, 49)


def preferences_of(score: Floats, spread: Floats) -> Floats:
    """The logarithm of each line's chance of being the best.

    Far behind a leader, that chance says more about a line's spread than about its score. So the lines outside the top
    tier share their 1% by their chances of being the best of the rest, and so on down. Whichever tiers a visitor may
    not see, the lines that remain are then in the proportions of a contest among themselves.
    """
    score = score - score.max()
    spread = np.maximum(spread, 1e-9 * (spread.max() - score.min()) or 1)
    preferences, rest, level = np.zeros(len(score)), np.arange(len(score)), 0.0
    while len(rest) > 1:
        chances = chances_of_being_best(score[rest], spread[rest])
        order = np.argsort(-chances)
        size = chances[order].cumsum().searchsorted(_TIER) + 1
        tier, others = order[:size], order[size:]
        preferences[rest[tier]] = level + np.log(chances[tier])
        rest, level = rest[others], level + np.log(max(chances[others].sum(), _LEAST_CHANCE))
    preferences[rest] = level
    return preferences


def chances_of_being_best(score: Floats, spread: Floats) -> Floats:
    """By quadrature. The highest value lies below x with the chance that all values do, the product of their F(x).

    That gives its chance of lying between two nodes, and each line is credited as its log F rises between them.
    """
    lowest = (score + _NODES[0] * spread).max()
    contenders, chances = score + _NODES[-1] * spread > lowest, np.zeros(len(score))
    score, spread = score[contenders, None], spread[contenders, None]
    nodes = score + _NODES * spread
    nodes = np.sort(nodes[nodes >= lowest])
    nodes = nodes[:: len(nodes) // _MOST_NODES + 1]
    log_below = _log_normal_cdf((nodes - score) / spread)
    rise, all_below = log_below[:, 1:] - log_below[:, :-1], np.exp(log_below.sum(axis=0))
    chances[contenders] = rise @ ((all_below[1:] - all_below[:-1]) / np.maximum(rise.sum(axis=0), 1e-300))
    return chances / float(chances.sum())


def log_chances_of_a_place(preferences: Floats, places: int) -> Floats:
    """Of being among the best `places`.

    Let the lines arrive at exponential times, at the rates `exp(preference)`, so that each is first with its chance of
    being best. The chance is about that of having arrived by the time at which `places` of them are expected to have.
    """
    if not 1 < places < len(preferences):
        return preferences
    log_rates = (preferences - np.sort(preferences)[-places]).clip(-50, 50)
    expected = -np.expm1(-np.exp(log_rates + _LOG_TIMES[:, None])).sum(axis=1)
    log_chances: Floats = np.log(-np.expm1(-np.exp(log_rates + np.interp(places, expected, _LOG_TIMES))))
    return log_chances


def _log_normal_cdf(z: Floats) -> Floats:
    """Page's approximation (1977), within 0.0002 of the distribution. A sampler does not load SciPy."""
    log_cdf: Floats = -np.logaddexp(0, -z * (1.5976 + 0.070566 * z * z))
    return log_cdf
