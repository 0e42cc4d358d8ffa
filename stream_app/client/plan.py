"""One policy, laid out for quick draws. Lines are named by their positions in it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_app.client.lottery import Lottery
from stream_app.names import Spellings, composed
from stream_app.policy.record import PolicyRecord
from stream_app.policy.shares import WHOLE, Floats, Millionths, millionths, share_out

Propensities = dict[int, int]
"""Lines with the millionths that they were drawn with, or 0 where that is not known."""
Eligible = frozenset[str] | None

# The lotteries that are kept ready hold about this many lines together.
_LINES_KEPT = 50_000


class Odds(NamedTuple):
    """For one kind of visitor, by line."""

    shares: Millionths
    floors: Millionths
    preferences: Floats


class Plan:
    def __init__(self, policy: PolicyRecord) -> None:
        self.policy, lines = policy, policy.lines
        self.ids = [line.id for line in lines]
        self.line_named = {line: at for at, line in enumerate(self.ids)}
        self.line_coded = {line.code: at for at, line in enumerate(lines)}
        self._codes = [int(line.code, 16) for line in lines]
        self._fixed = [at for at, line in enumerate(lines) if line.fixed]
        by_slot: dict[str | None, list[int]] = {}
        for at, line in enumerate(lines):
            by_slot.setdefault(line.slot, []).append(at)
        self._slots = [np.array(each) for each in by_slot.values()]

        floors, nothing = millionths(policy.floors), np.zeros(len(lines))
        self._odds = [
            Odds(millionths(policy.shares), floors, np.array(policy.preferences)),
            Odds(millionths(policy.holdout_shares), millionths(nothing), nothing),
            *(Odds(millionths(each.shares), floors, np.array(each.preferences)) for each in policy.contexts),
        ]
        self._kinds = {tuple(each.values): kind for kind, each in enumerate(policy.contexts, 2)}
        self._spellings = [(each.name, Spellings(each.values[:-1])) for each in policy.variates]
        self._lotteries: dict[tuple[int, Eligible], Lottery] = {}

    def kind_of(self, context: Mapping[str, Any], holdout: bool) -> int:
        """Which odds a visitor has."""
        if holdout or not self._kinds:
            return int(holdout)
        values = [
            ((value := context.get(name)) is not None and spellings.find(as_name(value))) or "other"
            for name, spellings in self._spellings
        ]
        return self._kinds.get(tuple(values), 0)

    def lottery(self, kind: int, eligible: Eligible) -> Lottery:
        if (found := self._lotteries.get((kind, eligible))) is None:
            if len(self._lotteries) * (len(self.ids) + len(eligible or ()) + 20) > _LINES_KEPT:
                self._lotteries.clear()
            found = self._lotteries[kind, eligible] = self._lottery(self._odds[kind], eligible, {})
        return found

    def keep(self, kept: Propensities, kind: int, eligible: Eligible, key: int) -> Propensities:
        """The page that has the kept lines as far as they fit. Places that they leave open are drawn for with `key`."""
        lottery = self.lottery(kind, eligible)
        fixed = {line: WHOLE for line in self._fixed if lottery.shares.get(line) == WHOLE}
        wanted = fixed | {line: share for line, share in kept.items() if line in lottery.shares and line not in fixed}
        page = self.fitting(wanted, drawn := lottery.draw(key))
        if len(page) < len(drawn):
            rest = self._lottery(self._odds[kind], eligible, page)
            page |= {line: rest.shares[line] for line in rest.draw(key)}
        return dict(sorted(page.items()))

    def fitting(self, wanted: Propensities, drawn: list[int]) -> Propensities:
        """The first of the `wanted` lines of each slot, up to as many as `drawn` has."""
        lines, page = self.policy.lines, {}
        room = Counter(lines[line].slot for line in drawn)
        for line, share in wanted.items():
            if room[slot := lines[line].slot]:
                room[slot] -= 1
                page[line] = share
        return page

    def _lottery(self, odds: Odds, eligible: Eligible, taken: Propensities) -> Lottery:
        is_taken = np.zeros(len(self.ids), bool)
        is_taken[list(taken)] = True
        is_open = ~is_taken if eligible is None else ~is_taken & np.array([line in eligible for line in self.ids], bool)
        return Lottery(
            self._codes, (_among(odds, slot, slot[is_open[slot]], int(is_taken[slot].sum())) for slot in self._slots)
        )


def _among(
    odds: Odds, slot: NDArray[np.intp], lines: NDArray[np.intp], taken: int
) -> tuple[NDArray[np.intp], Millionths]:
    """The shares of these `lines` of a slot, of whose places some may be `taken`."""
    shares = odds.shares[lines]
    if len(lines) < len(slot):
        places, is_sure = int(odds.shares[slot].sum()) // WHOLE - taken, shares == WHOLE
        rest = lines[~is_sure]
        shares[~is_sure] = share_out(places - len(lines) + len(rest), odds.floors[rest], odds.preferences[rest])
    return lines, shares


def as_name(value: object) -> str:
    """An id or a context value, as intake reads it."""
    return composed(str(value).lower() if isinstance(value, bool) else str(value))
