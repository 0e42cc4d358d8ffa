"""Finds all that the join holds of some people, by following their links from id to id. It changes nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from stream_app.arrays import distinct
from stream_app.stages.join.layouts import ACCOUNT, LEVELS, USER, VISITOR
from stream_app.stages.messages import StageName, shard_of
from stream_app.stages.stage import Stage
from stream_app.stages.storage.table import Column, Table, concat

MOST_IDS = 2_000
StageOf = Callable[[StageName, int], Stage]
"""Gives a shard's stage by its number. It is asked only for those that are needed."""

STAGE_OF_LEVEL: tuple[StageName, ...] = ("join", "identity", "identity")
# They hold copies for one round, or notes of what to pass on.
_PASSING = ("lent-outcomes", "newly-remembering", "user-impressions", "account-impressions")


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
        self.is_whole = True
        """False if links led on past `MOST_IDS`."""
        self._found: dict[tuple[StageName, str], list[Table]] = defaultdict(list)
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
        return {place: concat(tables) for place, tables in self._found.items()}

    def rows(self, level: int, kind: str) -> Table:
        """Such as a visitor's "impressions", or a level's "outcomes", "remembered", "parents" or "members"."""
        stage, label = STAGE_OF_LEVEL[level], f"{LEVELS[level]}-{kind}"
        return concat([*self._found.get((stage, label), ()), *self._found.get((stage, f"{label}-arrived"), ())])

    def _take(self, stage: Stage, level: int, keys: Column) -> None:
        for store in stage.stores:
            is_ours = store.label.startswith(f"{LEVELS[level]}-") or store.label == f"erased-{LEVELS[level]}s"
            if is_ours and not store.label.endswith(_PASSING) and len(rows := store.peek(keys)):
                self._found[STAGE_OF_LEVEL[level], store.label].append(rows)

    def _others(self, level: int, kind: str) -> set[int]:
        return set(links["other"].tolist()) if len(links := self.rows(level, kind)) else set()
