"""Finds all that the join holds of some people, by following their links from id to id. It changes nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from stream_app.arrays import distinct
from stream_app.stages.join.layouts import ACCOUNT, LEVELS, LINKS, USER, VISITOR
from stream_app.stages.join.links import owners
from stream_app.stages.messages import StageName, shard_of
from stream_app.stages.stage import Stage
from stream_app.stages.storage.runs import among
from stream_app.stages.storage.table import Column, Table, concat

MOST_IDS = 2_000
StageOf = Callable[[StageName, int], Stage]
"""Gives a shard's stage by its number. It is asked only for those that are needed."""

STAGE_OF_LEVEL: tuple[StageName, ...] = ("join", "identity", "identity")
# They hold copies for one round, or notes of what to pass on.
_PASSING = ("lent-outcomes", "newly-remembering", "user-impressions", "account-impressions")


class _Found(NamedTuple):
    level: int
    label: str
    rows: Table


class Held:
    """Their rows, by the label of the store that each lies in."""

    def __init__(
        self,
        stage_of: StageOf,
        shards: int,
        visitors: Iterable[int] = (),
        users: Iterable[int] = (),
        with_colleagues: bool = False,
    ) -> None:
        """The ids are hashes. A user leads to their accounts, and those to their members, only `with_colleagues`."""
        self.ids: list[set[int]] = [set(visitors), set(users), set()]
        """By level, every id that was reached."""
        self._named = [frozenset(each) for each in self.ids]
        self.is_whole = True
        """False if links led on past `MOST_IDS`."""
        self._found: list[_Found] = []
        done: list[set[int]] = [set(), set(), set()]
        while (level := next((at for at in range(len(LEVELS)) if self.ids[at] - done[at]), None)) is not None:
            if sum(map(len, done)) and sum(map(len, self.ids)) > MOST_IDS:
                self.is_whole = False
                break
            keys = np.array(sorted(self.ids[level] - done[level]), np.uint64)
            done[level] |= self.ids[level]
            shard = shard_of(keys, shards)
            for number in distinct(shard).tolist():
                self._take(stage_of(STAGE_OF_LEVEL[level], number), level, keys[shard == number])
            if level == VISITOR or (level == USER and with_colleagues):
                self.ids[level + 1] |= self._others(level, "parents")
            if level in (USER, ACCOUNT):
                self.ids[level - 1] |= self._others(level, "members")

    def stores(self) -> dict[tuple[StageName, str], Table]:
        places = defaultdict(list)
        for found in self._found:
            places[STAGE_OF_LEVEL[found.level], found.label].append(found.rows)
        return {place: concat(tables) for place, tables in places.items()}

    def rows(self, level: int, kind: str) -> Table:
        """Such as a visitor's "impressions", or a level's "outcomes", "remembered", "parents" or "members"."""
        label = f"{LEVELS[level]}-{kind}"
        return concat([found.rows for found in self._found if found.label.removesuffix("-arrived") == label])

    def device_links(self, ttl_ms: int) -> Table:
        """From visitors to users. A link `holds` unless the device was someone else's all along."""
        links = concat([LINKS.empty(), self.rows(VISITOR, "parents")])
        first, last = (owners(links, links["key"], links[edge], ttl_ms).owner for edge in ("first", "last"))
        return links.having(holds=(first == links["other"]) | (last == links["other"]))

    def own(self, ttl_ms: int, with_colleagues: bool) -> Self:
        """Without the people who only lent or borrowed a device, whose rows were needed to tell that."""
        links = self.device_links(ttl_ms)
        pairs = [links.take(links["holds"]), *[concat([LINKS.empty(), self.rows(USER, "parents")])] * with_colleagues]
        own, count = copy(self), 0
        own.ids = [set(each) for each in self._named]
        while count < (count := sum(map(len, own.ids))):
            for level, each in enumerate(pairs):
                for lower, upper in zip(each["key"].tolist(), each["other"].tolist(), strict=True):
                    if lower in own.ids[level] or upper in own.ids[level + 1]:
                        own.ids[level].add(lower)
                        own.ids[level + 1].add(upper)
        own._found = []
        for level, label, rows in self._found:
            keys = rows["visitor" if label == "visitor-impressions" else "key"]
            if (theirs := among(keys, np.array(sorted(own.ids[level]), np.uint64))).any():
                own._found.append(_Found(level, label, rows.take(theirs)))
        return own

    def _take(self, stage: Stage, level: int, keys: Column) -> None:
        for store in stage.stores:
            is_ours = store.label.startswith(f"{LEVELS[level]}-") or store.label == f"erased-{LEVELS[level]}s"
            if is_ours and not store.label.endswith(_PASSING) and len(rows := store.peek(keys)):
                self._found.append(_Found(level, store.label, rows))

    def _others(self, level: int, kind: str) -> set[int]:
        return set(links["other"].tolist()) if len(links := self.rows(level, kind)) else set()
