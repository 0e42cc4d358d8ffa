"""Lines' effects against the others of their slot, for a stack of pools."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Flags, Floats, Ints, ratio, sum_by
from stream_app.model.lineup import Lineup
from stream_app.model.matrices import diagonal_of


class Effects(NamedTuple):
    """Independent errors of these variances give the differences in a slot about the doubt that they have."""

    mean: Floats
    variance: Floats


class Normal(NamedTuple):
    """Lines come in blocks that are independent: one block of them all, or else a block for each."""

    mean: Floats
    """By pool, block and line."""
    covariance: Floats

    @property
    def by_line(self) -> Effects:
        return Effects(*(each.reshape(len(each), -1) for each in (self.mean, diagonal_of(self.covariance))))


class Slots(NamedTuple):
    """By pool and line, as are the arguments and the results."""

    slot: Ints
    """No two pools have the same number."""
    live: Flags

    @classmethod
    def of(cls, lineups: Sequence[Lineup]) -> "Slots":
        return cls.numbered(np.array([each.slot for each in lineups]), np.array([each.live for each in lineups]))

    @classmethod
    def numbered(cls, slot: Ints, live: Flags) -> "Slots":
        """From each pool's own numbers."""
        return cls(slot + (slot.max(initial=0) + 1) * np.arange(len(slot))[:, None], live)

    def total(self, values: Floats | Flags) -> Floats:
        """For each line, the sum over its slot."""
        return sum_by(self.slot.ravel(), values.ravel())[self.slot]

    def mean(self, values: Floats, weights: Floats) -> Floats:
        """For each line, the weighted mean over its slot."""
        return ratio(self.total(values * weights), self.total(weights))

    @property
    def members(self) -> Floats:
        """1 for the lines that make their slot's mean: the live ones, or all if none is."""
        return np.where(self.total(self.live), self.live, 1.0)

    def contrasts(self, normal: Normal, weights: Floats | None = None) -> Effects:
        """Each line against the weighted mean of its slot."""
        weights = self.members if weights is None else weights
        (mean, own), share = normal.by_line, ratio(weights, self.total(weights))
        if normal.mean.shape[1] == 1:
            rivals = self.slot[:, :, None] == self.slot[:, None]
            with_mean = np.vecdot(normal.covariance[:, 0] * rivals, share[:, None])
        else:
            with_mean = own * share
        variance = own - 2 * with_mean + self.total(with_mean * share)
        return Effects(mean - self.total(mean * share), np.maximum(variance, 0))

    def independent(self, normal: Normal, weights: Floats, alone: Floats) -> Effects:
        """The contrasts as if they were independent. A line that is all of its slot gets the variance `alone`."""
        mean, variance = self.contrasts(normal, weights)
        others = 1 - ratio(weights, self.total(weights))
        return Effects(mean, np.where(others > 1e-9, variance / np.maximum(others, 1e-9), alone))
