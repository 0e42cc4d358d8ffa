"""One pool's likelihood as it stood on past days, for the verdicts and for the history of the weights."""

import math

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, number_runs, ratio, run_starts, sum_by
from stream_app.model.inference.evidence import Evidence
from stream_app.model.inference.likelihood import Likelihood, likelihood_of, most_epochs
from stream_app.model.inference.matrices import applied, inverse, plus_diagonal
from stream_app.model.inference.strata import Strata
from stream_app.model.priors import PRIORS

# There are as many points as take about this many steps to solve, at lines cubed each.
_MOST_STEPS = 3e7
_POINT_OBSERVATIONS = 100
# Least squares pulls lines toward zero this much as hard as the usual prior, which only keeps it well posed.
_FLAT = 0.01


def timeline_of(evidence: Evidence) -> Likelihood | None:
    """Its epochs are points in time: days, or blocks of them as they age. Nothing in one depends on later days."""
    return likelihood_of(evidence, points_of(evidence.strata))


def points_of(evidence: Strata) -> Ints:
    """By day."""
    counts, most = (
        sum_by(evidence.pair_period, evidence.day_counts),
        min(most_epochs(evidence), _MOST_STEPS / evidence.dim**3),
    )
    point = number_runs(run_starts(((counts.cumsum() - counts) // _POINT_OBSERVATIONS).astype(np.intp)))
    point //= math.ceil(int(point[-1] + 1) / max(int(most), 1))
    return point[evidence.pair_period]


def least_squares(
    timeline: Likelihood, first_point: int, contexts: Flags, lines: Ints, weights: Floats
) -> tuple[Floats, Floats]:
    """By point, the estimate of these lines and its covariance, from these contexts and the points up to that one.

    The other lines are taken to have these `weights`.
    """
    xx = timeline.xx if len(lines) == len(weights) else timeline.xx[:, :, lines[:, None], lines]
    if xx.shape[1] == len(contexts):
        xx = xx[:, contexts].sum(axis=1)
    else:
        diagonal = timeline.diagonal[:, :, lines]
        share = np.sqrt(ratio(diagonal[:, contexts].sum(axis=1), diagonal.sum(axis=1)))
        xx = xx[:, 0] * share[:, :, None] * share[:, None, :]
    xr = timeline.residuals(weights)[:, contexts].sum(axis=1)[:, lines] + xx @ weights[lines]
    # All the points before the first share the estimate from nothing.
    skipped = max(first_point - 1, 0)
    xx[:first_point] = xr[:first_point] = 0
    covariance = inverse(plus_diagonal(xx[skipped:].cumsum(axis=0), _FLAT * PRIORS.usual_precision))
    point = np.maximum(np.arange(len(xx)) - skipped, 0) if skipped else slice(None)
    return applied(covariance, xr[skipped:].cumsum(axis=0))[point], covariance[point]
