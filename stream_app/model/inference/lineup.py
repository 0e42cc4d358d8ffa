"""A pool's lines as arrays: which compete with which, and their effects against each other."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, ratio, sum_by
from stream_app.model.inference.matrices import diagonal_of


class Effects(NamedTuple):
    """Independent errors of these variances give the differences in a slot about the doubt that they have."""

    mean: Floats
    variance: Floats

    def gaps(self, ahead: Ints, behind: Ints) -> tuple[Floats, Floats]:
        """The mean and standard deviation of each of `ahead` (rows) less each of `behind` (columns)."""
        return self.mean[ahead, None] - self.mean[behind], np.sqrt(self.variance[ahead, None] + self.variance[behind])


class Normal(NamedTuple):
    """Lines come in blocks that are independent: one block of them all, or else a block for each."""

    mean: Floats
    """By block and line."""
    covariance: Floats

    @property
    def by_line(self) -> Effects:
        return Effects(self.mean.ravel(), diagonal_of(self.covariance).ravel())


@dataclass(frozen=True)
class Lineup:
    ids: list[str]
    slot: Ints
    """An index into `picks`, or one past the last for a line whose slot is gone."""
    picks: list[int]
    live: Flags
    pinned: Flags
    control: Flags

    @cached_property
    def same_slot(self) -> Flags:
        """A row per line, and a column per slot."""
        flags: Flags = self.slot[:, None] == np.arange(self.slot.max(initial=0) + 1)
        return flags

    @cached_property
    def members(self) -> Floats:
        """1 for the lines that make their slot's mean: the live ones, or all if none is."""
        return np.where(self.slot_total(self.live), self.live, 1.0)

    @cached_property
    def average(self) -> Floats:
        """Like `same_slot`: the weights that give each slot's mean."""
        return self.same_slot * self._shares(self.members)[:, None]

    def slot_total(self, values: Floats | Flags) -> Floats:
        """For each line, the sum over its slot."""
        return sum_by(self.slot, values)[self.slot]

    def slot_mean(self, values: Floats, weights: Floats) -> Floats:
        return self.slot_total(values * self._shares(weights))

    def contrasts(self, normal: Normal, weights: Floats | None = None) -> Effects:
        """Each line against the mean of its slot, which has these weights or else is that of its `members`."""
        (mean, own), share = normal.by_line, self._shares(self.members if weights is None else weights)
        if len(normal.mean) == 1:
            variance = contrast_variance(normal.covariance[0], self.same_slot * share[:, None], self.slot)
        else:
            variance = np.maximum(own - 2 * own * share + self.slot_total(own * share**2), 0)
        return Effects(mean - self.slot_total(mean * share), variance)

    def independent(self, normal: Normal, weights: Floats, alone: Floats) -> Effects:
        """The same, as if independent. A line that is all of its slot gets the variance `alone`."""
        (mean, variance), others = self.contrasts(normal, weights), 1 - self._shares(weights)
        return Effects(mean, np.where(others > 1e-9, variance / np.maximum(others, 1e-9), alone))

    def only(self, lines: Ints) -> "Lineup":
        flags = (each[lines] for each in (self.live, self.pinned, self.control))
        return Lineup(self.names(lines), self.slot[lines], self.picks, *flags)

    def rivals(self, slot: int) -> Ints:
        lines: Ints = ((self.slot == slot) & self.live).nonzero()[0]
        return lines

    def names(self, lines: Ints) -> list[str]:
        return [self.ids[at] for at in sorted(lines.tolist())]

    def _shares(self, weights: Floats) -> Floats:
        return ratio(weights, self.slot_total(weights))


def contrast_variance(covariance: Floats, average: Floats, slot: Ints) -> Floats:
    """Of each line less an average of its slot. `average` has a row per line and a column per slot."""
    with_average = covariance @ average
    between = with_average[..., np.arange(len(slot)), slot]
    variance: Floats = covariance.diagonal(0, -2, -1) - 2 * between + (average * with_average).sum(axis=-2)[..., slot]
    return np.maximum(variance, 0)
