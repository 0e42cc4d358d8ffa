"""Which lines compete: those of one slot that were eligible for the same visitors."""

from collections.abc import Sequence

import numpy as np

from stream_app.arrays import Flags, Ints, distinct, sum_by
from stream_app.model.decisions.week import WEEK
from stream_app.model.inference.lineup import Lineup
from stream_app.model.inference.strata import Strata
from stream_app.model.priors import PRIORS
from stream_app.model.sums.eligibility import UNCOMPARED, EligibleSets

_MOST_SETS_OF_RIVALS = 16


class EligibleLines:
    """The lines of each eligible set, by its code."""

    def __init__(self, sets: EligibleSets, lineup: Lineup, windows: Sequence[Strata]) -> None:
        self._lineup, self._is_limited = lineup, any(each.eligible.any() for each in windows)
        self._windows, codes = windows, UNCOMPARED + 1 if self._is_limited else 1
        self.has = np.ones((codes, len(lineup.ids)), bool)
        """By code and line."""
        if self._is_limited:
            self._shown = np.sum([each.by_line(each.cell_pages, each.eligible, codes) for each in windows], axis=0)
            self.has[1:] = self._shown[1:] > 0
            place = {name: at for at, name in enumerate(lineup.ids)}
            for each in sets.by_digest.values():
                self.has[each.code, [place[name] for name in each.lines if name in place]] = True

    def codes_for(self, in_slot: Flags) -> Ints:
        """For each code, the first whose set has the same lines of this slot.

        What a visitor was eligible for in a later slot may tell that they reached it, which is an effect of this one.
        """
        if not self._is_limited:
            return np.zeros(1, np.intp)
        first: dict[bytes, int] = {}
        return np.array([first.setdefault(has.tobytes(), code) for code, has in enumerate(self.has[:, in_slot])])

    def still_meet(self, lines: Ints) -> bool:
        """Whether each two of these lines were eligible together in the latest week of traffic."""
        if not self._is_limited:
            return True
        latest = max(each.days.max(initial=0) for each in self._windows)
        codes = np.concatenate([each.eligible[each.days[each.day] > latest - WEEK] for each in self._windows])
        has = self.has[distinct(codes)][:, lines]
        return bool((has.T @ has).all())

    def rivals(self, slot: int) -> list[Ints]:
        """The slot's live lines; or, if some of them never meet, each of the largest sets that do."""
        lines = self._lineup.rivals(slot)
        if not self._is_limited:
            return [lines]
        pages = sum_by(self.codes_for(self._lineup.slot == slot), self._shown[:, lines].sum(axis=1))[:UNCOMPARED]
        codes = (-pages).argsort(kind="stable")[: int((pages > PRIORS.stray_share * pages.sum()).sum())]
        has = self.has[codes][:, lines]
        is_placed = has.any(axis=0)
        if (has.T @ has)[is_placed][:, is_placed].all():
            return [lines]
        # Of sets that have the same live lines, the busiest stands for all.
        within = ~(has @ ~has.T)
        is_largest = ~(within & (~within.T | np.tri(len(has), k=-1, dtype=bool))).any(axis=1)
        sets = sorted(has[is_largest][:_MOST_SETS_OF_RIVALS].tolist(), reverse=True)
        return [lines[own] for own in sets]
