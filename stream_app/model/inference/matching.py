"""Which pages are compared with each other, and the sums of a regression that compares no others.

A *matched set* is pages with the same context, eligible lines and age, from three hours or a few days. Each has a base
rate of its own, so a line gets no credit for when, where or to whom it was shown. That is the same as centring the
lines within the set (Frisch-Waugh-Lovell). They are centred among the pages that had their slot, so whether a slot was
seen has no weight.

Within a set, some visitors may have been likelier than others to get a line. So a line's pages count as their mean
weighed by 1 / propensity, and as many pages as that mean is worth.
"""

from functools import cached_property

import numpy as np

from stream_app.arrays import Floats, Ints, number_runs, ratio, run_starts, sum_by
from stream_app.model.inference.evidence import Evidence
from stream_app.model.inference.strata import Strata
from stream_app.model.priors import PRIORS
from stream_app.model.sums.tally import AGE, ELIGIBLE, HOURS

_ROUNDING = 1e-9


class MatchedSets:
    def __init__(self, strata: Strata, groups: Ints, weights: Floats, eligible: Ints | None = None) -> None:
        """No set crosses a group, and they are in the order of the groups. The arguments are by row."""
        eligible = strata.eligible if eligible is None else eligible
        self.strata, self._groups, self._weights = strata, groups, weights
        kind = ((groups << ELIGIBLE.bits | eligible) << AGE.bits | strata.age) << HOURS.bits | strata.hours
        order = np.lexsort((strata.day, kind))
        kind, pages = kind[order], strata.pages[order]
        # A set runs on into the next day until enough pages of its kind have gone before.
        before, begins = pages.cumsum() - pages, run_starts(kind)
        before -= np.maximum.accumulate(before * begins)
        new_day = run_starts(kind, strata.day[order])
        begins[new_day] |= run_starts(before[new_day] // PRIORS.matched_pages)
        self.of_row = np.empty(len(order), np.intp)
        self.of_row[order] = number_runs(begins)
        self.group, self.pages = groups[order[begins]], self.total(strata.pages)
        self.freedom = self.pages - self.total(weights * strata.pages) / self.pages
        """Each set's degrees of freedom: its pages, less the one that its mean takes."""

    def total(self, by_row: Floats) -> Floats:
        return sum_by(self.of_row, self._weights * by_row)

    def by_line(self, by_cell: Floats) -> Floats:
        return self.strata.by_line(by_cell, self.of_row, len(self.pages), self._weights)

    def variation(self, evidence: Evidence) -> Floats:
        """By set, the sum of the squared distances of the values from its mean."""
        return self.total(evidence.squares) - self.total(evidence.sums) ** 2 / self.pages

    @cached_property
    def worth(self) -> Floats:
        """By set and line, the pages that it counts as."""
        return self.by_line(self.strata.cell_worth)

    @cached_property
    def information(self) -> Floats:
        """By set and line, about the centred sum of squares of its indicator: n (1 - n / the pages of its slot)."""
        of_slot = np.minimum(self.strata.slot_total(self.worth), self.pages[:, None])
        return self.worth * np.maximum(1 - ratio(self.worth, of_slot), 0)

    def xr(self, weighted: Floats) -> Floats:
        """By set and line, n (its mean - its slot's mean). `weighted` has each cell's sum of w times some column."""
        strata = self.strata
        sums = self.by_line(weighted * (strata.cell_worth / strata.cell_weights))
        return sums - self._shares * strata.slot_total(sums)

    def xx(self, square: Ints, count: int) -> Floats:
        """The centred products of the lines' indicators, in `count` squares. `square` says where each group goes."""
        strata, pages = self.strata, self.by_line(self.strata.cell_pages)
        xx = strata.by_pair(square[self._groups], count, self._weights)
        shown, worth, own = np.zeros((3, count, strata.dim))
        bounds = square[self.group].searchsorted(np.arange(count + 1)).tolist()
        for at in range(count):
            sets = slice(bounds[at], bounds[at + 1])
            # Centring takes away the pages that two lines would share by chance.
            roots = pages[sets] / np.sqrt(self.pages[sets, None])
            xx[at] -= roots.T @ roots
            shown[at], worth[at] = pages[sets].sum(axis=0), self.worth[sets].sum(axis=0)
            own[at] = (pages[sets] * np.maximum(1 - pages[sets] / self.pages[sets, None], 0)).sum(axis=0)
        # Where a line counts as a share of its pages, it is as if it had gone unseen on the others.
        if (kept := np.minimum(ratio(worth, shown), 1))[shown > 0].min(initial=1) < 1 - _ROUNDING:
            xx *= kept[:, :, None] * kept[:, None]
        xx.reshape(count, -1)[:, :: strata.dim + 1] = kept**2 * own + kept * (1 - kept) * shown
        return self._among_those_who_saw(xx, ratio(worth, strata.slot_total(worth)))

    @cached_property
    def _shares(self) -> Floats:
        return ratio(self.worth, self.strata.slot_total(self.worth))

    def _among_those_who_saw(self, xx: Floats, shares: Floats) -> Floats:
        """T xx T', where T takes from each line its share of its slot. It changes nothing where every slot is full."""
        strata = self.strata
        if abs(xx @ strata.in_slot).max(initial=0) > _ROUNDING * self.pages.sum():
            xx -= shares[:, None] * strata.slot_total(xx)
            xx -= shares[:, :, None] * strata.slot_total(xx.mT).mT
        return xx
