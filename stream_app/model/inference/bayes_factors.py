"""Marginal likelihoods of normal priors, and the chances of the hypotheses that they give."""

import numpy as np

from stream_app.arrays import Floats


def log_likelihoods(variances: Floats | float, precisions: Floats, shifts: Floats) -> Floats:
    """The log Bayes factor of an effect from N(0, v) against none, given the likelihood exp(b t - p t^2 / 2):

    (v b^2 / (1 + v p) - log(1 + v p)) / 2
    """
    spread = 1 + variances * precisions
    logs: Floats = (variances * shifts**2 / spread - np.log(spread)) / 2
    return logs


def log_support(residuals: Floats, precisions: Floats, weights: Floats, ridge: Floats, variances: Floats) -> Floats:
    """For each of `variances`, the log Bayes factor that groups' weights depart so far from the shared ones.

    The last two axes of `residuals` and `precisions` are the groups and the lines; `variances` take their place in
    the result. `weights` are the shared ones that left the residuals, and `ridge` is the precision of each one's prior.

    Lines are taken as independent. A line's weight in group g is w + d_g, with w ~ N(0, 1 / ridge) and d_g ~ N(0, v).
    With residual r_g, precision p_g and k_g = 1 / (1 + v p_g), integrating out the d_g and then w leaves

        2 log L(v) = sum_g (log k_g + v k_g r_g^2) + (sum_g k_g r_g - ridge weight)^2 / P - log P,
        P = sum_g k_g p_g + ridge,

    and the Bayes factor is L(v) / L(0).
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
    top = log_odds.max(initial=0)
    odds = np.exp(log_odds - top)
    probabilities: Floats = odds / (odds.sum() + np.exp(-top))
    return probabilities


def normalised(log_odds: Floats) -> Floats:
    """The probabilities of hypotheses along the last axis, of which one is true."""
    odds = np.exp(log_odds - log_odds.max(axis=-1, keepdims=True))
    probabilities: Floats = odds / odds.sum(axis=-1, keepdims=True)
    return probabilities
