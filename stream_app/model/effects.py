"""Lines' effects against the others of their slot, for a stack of pools."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, ratio, sum_by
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
        shape = len(self.mean), -1
        return Effects(self.mean.reshape(shape), diagonal_of(self.covariance).reshape(shape))


class Slots(NamedTuple):
    """By pool and line, as are the arguments and the results."""

    slot: Ints
    """No two pools have the same number."""
    members: Floats
    """1 for the lines that make their slot's mean: the live ones, or all if none is."""

    @classmethod
    def of(cls, lineups: Sequence[Lineup]) -> "Slots":
        return cls.numbered(np.array([each.slot for each in lineups]), np.array([each.live for each in lineups]))

    @classmethod
    def numbered(cls, slot: Ints, live: Flags) -> "Slots":
        """From each pool's own numbers."""
        slots = cls(slot + (slot.max(initial=0) + 1) * np.arange(len(slot))[:, None], live * 1.0)
        return cls(slots.slot, np.where(slots.total(live), live, 1.0))

    def total(self, values: Floats | Flags) -> Floats:
        """For each line, the sum over its slot."""
        return sum_by(self.slot.ravel(), values.ravel())[self.slot]

    def mean(self, values: Floats, weights: Floats) -> Floats:
        """For each line, the weighted mean over its slot."""
        return ratio(self.total(values * weights), self.total(weights))

    def contrasts(self, normal: Normal) -> Effects:
        """Each line against the mean of its slot."""
        return self._contrasts(normal, self._shares(self.members))

    def independent(self, normal: Normal, weights: Floats, alone: Floats) -> Effects:
        """Against the weighted mean, as if independent. A line that is all of its slot gets the variance `alone`."""
        share = self._shares(weights)
        (mean, variance), others = self._contrasts(normal, share), 1 - share
        return Effects(mean, np.where(others > 1e-9, variance / np.maximum(others, 1e-9), alone))

    def _shares(self, weights: Floats) -> Floats:
        return ratio(weights, self.total(weights))

    def _contrasts(self, normal: Normal, share: Floats) -> Effects:
        mean, own = normal.by_line
        if normal.mean.shape[1] == 1:
            rivals = self.slot[:, :, None] == self.slot[:, None]
            with_mean = np.vecdot(normal.covariance[:, 0] * rivals, share[:, None])
        else:
            with_mean = own * share
        variance = own - 2 * with_mean + self.total(with_mean * share)
        return Effects(mean - self.total(mean * share), np.maximum(variance, 0))
