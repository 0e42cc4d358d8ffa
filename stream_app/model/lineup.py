"""A pool's lines as arrays: which compete with which."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_app.arrays import Flags, Floats, Ints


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
    def average(self) -> Floats:
        """Likewise: the weights that average a slot's live lines, or all of its lines if none is live."""
        rivals = self.same_slot & self.live[:, None]
        members = np.where(rivals.any(axis=0), rivals, self.same_slot)
        average: Floats = members / members.sum(axis=0).clip(1)
        return average

    def rivals(self, slot: int) -> Ints:
        lines: Ints = ((self.slot == slot) & self.live).nonzero()[0]
        return lines

    def names(self, lines: Ints) -> list[str]:
        return [self.ids[at] for at in sorted(lines.tolist())]


def contrast_variance(covariance: Floats, average: Floats, slot: Ints) -> Floats:
    """Of each line less an average of its slot. `average` has a row per line and a column per slot."""
    with_average = covariance @ average
    between = with_average[..., np.arange(len(slot)), slot]
    variance: Floats = covariance.diagonal(0, -2, -1) - 2 * between + (average * with_average).sum(axis=-2)[..., slot]
    return variance.clip(0)
