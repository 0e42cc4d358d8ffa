"""A test of a difference that holds however often one looks: Robbins' normal mixture of likelihood ratios.

With d the difference so far and v its variance, the likelihood ratio of a difference drawn from N(0, t) against none is

    E = sqrt(v / (v + t)) exp(d^2 t / (2 v (v + t))).

If there is no difference, E is a martingale that starts at 1, so it ever reaches k with a chance of at most 1 / k
(Ville's inequality). The looks are worked out anew from the sums by day, so it does not matter when anyone looked.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, ratio, starts_of
from stream_app.model.priors import PRIORS

# Of the difference between two lines.
_PRIOR_VARIANCE = 2 * PRIORS.usual_size**2
_GROWTH = np.geomspace(0.02, 1_000, 80)[:, None]


def log_ratio(difference: Floats, precision: Floats) -> Floats:
    """Log E, with `precision` for 1 / v. A difference below zero counts as none."""
    spread = 1 + _PRIOR_VARIANCE * precision
    logs: Floats = (_PRIOR_VARIANCE * (difference.clip(0) * precision) ** 2 / spread - np.log(spread)) / 2
    return logs


@dataclass(frozen=True)
class Looks:
    """A row for each look, oldest first, and a column for each pair of groups of pages. In units of the scale."""

    difference: Floats
    precision: Floats
    pages: Floats
    """What the comparison is worth: n m / (n + m) for groups of n and m pages, summed over the runs."""

    @classmethod
    def of(cls, ahead: Floats, behind: Floats, gaps: Floats, variance: Floats, look: Ints, looks: int) -> Self:
        """The Mantel-Haenszel difference up to each look: the runs' differences, each weighed by what it is worth.

        All arguments are by run: the pages of either group and the gaps between their mean rewards, with a column for
        each pair; the variance of a reward; and the first look that sees the run, in rising order.
        """
        worth, starts = ratio(ahead * behind, ahead + behind), starts_of(look)
        sums = np.zeros((3, looks, worth.shape[1]))
        for total, each in zip(sums, (worth, worth * gaps, worth * variance[:, None]), strict=True):
            total[look[starts]] = np.add.reduceat(each, starts)
        pages, scores, noise = sums.cumsum(axis=1)
        return cls(ratio(scores, pages), ratio(pages**2, noise), pages)

    @cached_property
    def _evidence(self) -> Floats:
        """Log E at each look. It counts for nothing if the lead is gone."""
        logs = log_ratio(self.difference, self.precision)
        logs[-1] -= np.log(PRIORS.same_day_proof)
        return np.where(self.difference[-1] * self.precision[-1] ** 0.5 >= PRIORS.hold, logs, -np.inf)

    def is_proved(self, needed: float) -> Flags:
        """For each pair, whether E was ever enough."""
        flags: Flags = self._evidence.max(axis=0) >= math.log(needed)
        return flags

    def first_proof(self, needed: float) -> Ints:
        """For each pair, the first look at which E was enough. One past the last if none."""
        enough = self._evidence >= math.log(needed)
        return np.where(enough.any(axis=0), enough.argmax(axis=0), len(enough))

    def missing_precision(self, gap: Floats, needed: float) -> Floats:
        """For each pair, how much more a proof takes, if the pages to come differ by `gap`. It may be infinite."""
        now, difference = self.precision[-1], self.difference[-1]
        more = _GROWTH * (now + 1 / _PRIOR_VARIANCE)
        enough = log_ratio((now * difference + more * gap) / (now + more), now + more) >= np.log(needed)
        missing: Floats = np.where(enough, more, np.inf).min(axis=0)
        return missing
