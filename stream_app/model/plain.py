"""The plain model: one table of moments that bleeds by the observation, and the latent solve without shrinkage."""

import numpy as np

from stream_app.arrays import Floats, Ints
from stream_app.model.evidence import Evidence
from stream_app.model.latent import latent_weights, rank_for
from stream_app.model.moments import Moments, centred
from stream_app.model.stacks import Owners


def solve(moments: Moments, lines: Ints) -> tuple[int, Floats]:
    """The rank, and the weights of these lines."""
    rank = rank_for(moments.weight, len(lines))
    return rank, latent_weights(moments.cov_xx[lines[:, None], lines], moments.cov_xr[lines], rank)


def followed_by(moments: Moments, later: Evidence) -> Moments:
    """A new table, as if these observations had come after its own. They come in no order, so they bleed by day."""
    weight, mean, sums = moments.state()
    decay = moments.bleed ** float(later.day_counts.sum())
    both = Moments.from_state(weight * decay, mean, sums * decay, moments.bleed)
    both.merge(rebuild(later, moments.bleed))
    return both


def rebuild(evidence: Evidence, bleed: float) -> Moments:
    """The table that these observations would have made, were those of a span to bleed as one."""
    counts = evidence.day_counts
    if not len(counts):
        return Moments(evidence.dim, bleed)
    by_day = np.ones(len(counts))
    if bleed < 1:
        by_day = bleed ** (counts.sum() - counts.cumsum()) * (1 - bleed**counts) / (1 - bleed) / counts
    weights, together = evidence.by_span(by_day)[evidence.day], np.zeros(len(evidence.day), np.intp)
    pages, rewards = evidence.line_pages_and_sums(together, 1, weights)
    pairs = evidence.pair_pages(together, Owners([1]), weights)[0] + np.diag(pages[0])
    weight, total, squares = evidence.totals(weights)[:, 0].tolist()
    varied = evidence.line_pages(together, 1)[0] < counts.sum()
    mean, sums = centred(weight, pairs, rewards[0], total, squares, varied)
    mean[-1] += evidence.centre[0]
    return Moments.from_state(weight, mean, sums, bleed)
