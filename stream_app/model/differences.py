"""How strongly the evidence says that lines do differently in one group of pages than in another."""

import numpy as np

from stream_app.model.arrays import Floats


def log_support(residuals: Floats, precisions: Floats, weights: Floats, ridge: float, variances: Floats) -> Floats:
    """For each of `variances`, the log Bayes factor that groups' weights depart so far from the shared ones.

    The last two axes of `residuals` and `precisions` are the groups and the lines; `variances` take their place in
    the result. `weights` are the shared ones that left the residuals, and `ridge` is the precision of their prior.
    """
    variance = np.append(0, variances)[:, None, None]
    residuals, precisions = residuals[..., None, :, :], precisions[..., None, :, :]
    damping = 1 / (1 + variance * precisions)
    damped = damping * residuals
    own = (np.log(damping) + variance * damped * residuals).sum(axis=(-2, -1))
    precision = (damping * precisions).sum(axis=-2) + ridge
    shared = ((damped.sum(axis=-2) - ridge * weights) ** 2 / precision - np.log(precision)).sum(axis=-1)
    total: Floats = (own + shared) / 2
    return total[..., 1:] - total[..., :1]


def chances(log_odds: Floats) -> Floats:
    """The probabilities of hypotheses that have these odds against one more, which takes the rest."""
    top = max(float(log_odds.max()), 0)
    odds = np.exp(log_odds - top)
    probabilities: Floats = odds / (odds.sum() + np.exp(-top))
    return probabilities
