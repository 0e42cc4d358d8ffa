"""Lines' effects against the others of their slot."""

from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Flags, Floats, Ints, ratio, sum_by
from stream_app.model.early.ladder import Belief


class Effects(NamedTuple):
    """By line. Independent errors of these variances give the differences in a slot about the doubt that they have."""

    mean: Floats
    variance: Floats


class Slots(NamedTuple):
    slot: Ints
    live: Flags

    def mean(self, values: Floats, weights: Floats) -> Floats:
        """For each line, the weighted mean over its slot."""
        return ratio(sum_by(self.slot, values * weights), sum_by(self.slot, weights))[self.slot]

    def _total(self, values: Floats) -> Floats:
        """For each line, the sum over its slot."""
        return sum_by(self.slot, values)[self.slot]

    @property
    def members(self) -> Floats:
        """1 for the lines that make their slot's mean: the live ones, or all if none is."""
        return np.where(np.bincount(self.slot, self.live)[self.slot], self.live, 1.0)

    def contrasts(self, belief: Belief, weights: Floats | None = None) -> Effects:
        """Each line against the weighted mean of its slot."""
        weights = self.members if weights is None else weights
        mean, own = belief.mean.ravel(), belief.covariance.diagonal(0, 1, 2).ravel()
        share = weights / self._total(weights)
        if len(belief.mean) == 1:
            with_mean = (belief.covariance[0] * np.equal.outer(self.slot, self.slot)) @ share
        else:
            with_mean = own * share
        variance = own - 2 * with_mean + self._total(with_mean * share)
        return Effects(mean - self._total(mean * share), np.maximum(variance, 0))

    def independent(self, belief: Belief, pages: Floats) -> Effects:
        own = belief.covariance.diagonal(0, 1, 2).ravel()
        mean, variance = self.contrasts(belief, pages)
        others = 1 - pages / self._total(pages)
        return Effects(mean, np.where(others > 1e-9, variance / others.clip(1e-9), own).clip(1e-12))
