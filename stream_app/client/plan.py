"""One policy, laid out for quick draws. Lines are named by their positions in it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from stream_app.client.lottery import Lottery
from stream_app.names import Spellings, composed
from stream_app.policy.record import PolicyRecord
from stream_app.policy.shares import WHOLE, millionths, share_out

Propensities = dict[int, int]
"""Lines with the millionths that they were drawn with, or 0 where that is not known."""
Eligible = frozenset[str] | None

# The lotteries that are kept ready hold about this many lines together.
_LINES_KEPT = 50_000


class Odds(NamedTuple):
    """For one kind of visitor, by line."""

    shares: list[int]
    floors: list[int]
    preferences: list[float]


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
        self._slots = list(by_slot.values())
        self._slot_of = {line: number for number, slot in enumerate(self._slots) for line in slot}
        self.overall = Plan(policy.overall) if policy.overall else None

        floors = millionths(policy.floors)
        self._odds = [
            Odds(millionths(policy.shares), floors, policy.preferences),
            Odds(millionths(policy.holdout_shares), [0] * len(lines), [0.0] * len(lines)),
            *(Odds(millionths(each.shares), floors, each.preferences) for each in policy.contexts),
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
        wanted = {line: WHOLE for line in self._fixed if lottery.shares.get(line) == WHOLE}
        wanted |= {line: share for line, share in kept.items() if line in lottery.shares and line not in wanted}
        page = self.fitting(wanted, lottery)
        if len(page) < sum(lottery.places):
            rest = self._lottery(self._odds[kind], eligible, page)
            # A new control line is sure to be drawn, even in a slot that a kept line has filled.
            page = self.fitting(page | {line: rest.shares[line] for line in sorted(rest.draw(key))}, lottery)
        return dict(sorted(page.items()))

    def fitting(self, wanted: Propensities, lottery: Lottery) -> Propensities:
        """The first of the `wanted` lines of each slot, as far as that lottery's pages have places."""
        room, page = lottery.places.copy(), {}
        for line, share in wanted.items():
            if room[slot := self._slot_of[line]]:
                room[slot] -= 1
                page[line] = share
        return page

    def _lottery(self, odds: Odds, eligible: Eligible, taken: Propensities) -> Lottery:
        """For the places that are not `taken`."""
        slots, (shares, floors, preferences), ids = [], odds, self.ids
        for slot in self._slots:
            free = [line for line in slot if line not in taken]
            own = {line: shares[line] for line in free if eligible is None or ids[line] in eligible}
            if len(own) < len(slot):
                rest = [line for line, share in own.items() if share < WHOLE]
                filled = len(slot) - len(free) + len(own) - len(rest)
                places = sum([shares[line] for line in slot]) // WHOLE - filled
                anew = share_out(places, [floors[line] for line in rest], [preferences[line] for line in rest])
                own.update(zip(rest, anew, strict=True))
            slots.append(own)
        return Lottery(self._codes, slots)


def as_name(value: object) -> str:
    """An id or a context value, as intake reads it."""
    return composed(str(value).lower() if isinstance(value, bool) else str(value))
