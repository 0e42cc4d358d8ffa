"""The two stages that hold the join's levels: `join` is sharded by visitor, and `identity` by user and by account."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import ClassVar

import msgspec
import numpy as np

from stream_app import limits
from stream_app.stages.derived import as_stored
from stream_app.stages.fates import Tallying
from stream_app.stages.join import layouts
from stream_app.stages.join.crowds import Crowds
from stream_app.stages.join.erasure import Erased
from stream_app.stages.join.layouts import ACCOUNT, LEVELS, USER, VISITOR
from stream_app.stages.join.level import Level
from stream_app.stages.messages import (
    BOOKKEEPER,
    Events,
    Forget,
    Message,
    Outlook,
    Output,
    Rows,
    Step,
    Watermark,
    Windows,
    spread,
)
from stream_app.stages.observations import window_outputs
from stream_app.stages.rounds import SteppedStage, Stepping
from stream_app.stages.storage.checkpoints import Parts
from stream_app.stages.storage.store import Store
from stream_app.stages.storage.table import Column, Table


class Head(msgspec.Struct):
    clock: int
    stepping: Stepping
    last_steps: list[int]
    """By level."""
    crowd_seen: int = 0


class _Levels(SteppedStage):
    _LEVELS: ClassVar[tuple[int, ...]]

    def __init__(self, shard: int, shards: int) -> None:
        super().__init__(shard, shards)
        self._clock = 0
        self._erased, self._crowds = Erased(), Crowds()
        self._levels = {level: Level(level, self._erased, self._crowds) for level in self._LEVELS}
        self._misplaced = Store("misplaced", layouts.OUTCOMES)
        """Outcomes that were put here and belong in the other stage. They go there as the next round begins."""
        of_levels = (store for level in self._levels.values() for store in level.stores)
        self.stores = [self._misplaced, *self._erased.stores, *self._crowds.stores, *of_levels]

    def receive(self, message: Message) -> Iterator[Output]:
        tallying = Tallying()
        match message:
            case Watermark(time):
                self._clock = max(self._clock, time)
            case Forget():
                self._erased.add(message, holds_visitors=VISITOR in self._levels)
            case Events():
                rows = self._arrived(message)
                if rows.kind in ("impressions", "outcomes"):
                    tallying.backdated(rows.rows, self.rules.wait_ms, of_outcomes=rows.kind == "outcomes")
                if rows.kind == "impressions":
                    rows = Rows(VISITOR, rows.kind, as_stored(rows.rows, self.generation))
                self._levels[rows.level].add(rows, self.generation, tallying)
            case Rows(level) if level in self._levels:
                self._levels[level].add(message, self.generation, tallying)
            case Rows():
                self._misplaced.add(message.rows)
        yield from tallying.outputs()

    def run(self, step: Step, outlook: Outlook) -> Iterator[Output]:
        tallying = Tallying()
        # Links that come after the round has begun are merged in it too, and would never be looked at again.
        if USER in self._levels and step.name in ("begin", "user"):
            crowds = self._levels[USER].find_crowds(step)
            for piece, shard in product(crowds.pieces(limits.OUTPUT_BYTES) if len(crowds) else (), range(self.shards)):
                yield Output("join", shard, Rows(VISITOR, "crowds", piece, step.serial))
            outlook.crowd_seen = self._crowds.last_seen
        if step.name == "begin":
            yield from self._addressed(self._take_misplaced(), step)
            return
        for message in self._levels[LEVELS.index(step.name)].run(step, self.generation, tallying, outlook):
            yield from self._addressed(message, step)
            yield from tallying.outputs(only_if_large=True)
        yield from tallying.outputs()

    def save(self, parts: Parts) -> Head:
        return Head(
            self._clock, self.stepping, [level.last_step for level in self._levels.values()], self._crowds.last_seen
        )

    def restore(self, saved: object, part: Callable[[str], bytes]) -> None:
        head = msgspec.convert(saved, Head)
        self._clock, self.stepping, self._crowds.last_seen = head.clock, head.stepping, head.crowd_seen
        for level, serial in zip(self._levels.values(), head.last_steps, strict=False):
            level.last_step = serial

    def erased(self) -> Column:
        """The sorted hashes of everyone who is kept out."""
        return self._erased.hashes()

    def _arrived(self, events: Events) -> Rows:
        """Nothing arrives before the clock, whatever its timestamp says."""
        rows, first = events.rows.having(arrival=np.maximum(events.rows["arrival"], self._clock)), self._LEVELS[0]
        match events.kind:
            case "impressions":
                return Rows(VISITOR, "impressions", rows)
            case "outcomes" | "account outcomes":
                level = first if events.kind == "outcomes" else ACCOUNT
                return Rows(level, "outcomes", rows.having(key=rows[LEVELS[level]]))
            case "links" | "reversed links":
                return link_rows(rows, first, USER - first)
            case "memberships":
                return link_rows(rows, USER, ACCOUNT)
            case _:
                return link_rows(rows, ACCOUNT, USER)

    def _addressed(self, message: Rows | Windows | Forget, step: Step) -> Iterator[Output]:
        if isinstance(message, Forget):
            yield Output(BOOKKEEPER, 0, message)
            return
        if not len(rows := message.rows):
            return
        if isinstance(message, Windows):
            yield from window_outputs(message, step, self.generation, self.shards)
            return
        keys = rows[LEVELS[message.level] if message.kind == "impressions" else "key"]
        for shard, piece in spread(rows, keys, self.shards):
            addressed = msgspec.structs.replace(message, rows=piece, step=step.serial)
            yield Output("join" if message.level == VISITOR else "identity", shard, addressed)

    def _take_misplaced(self) -> Rows:
        self._misplaced.tidy()
        rows = self._misplaced.find(self._misplaced.keys()).rows.sorted()
        self._misplaced.clear()
        return Rows(USER - self._LEVELS[0], "outcomes", rows)


class Join(_Levels):
    _LEVELS = (VISITOR,)


class Identity(_Levels):
    _LEVELS = (USER, ACCOUNT)


def link_rows(links: Table, level: int, other: int) -> Rows:
    """Links as one of their two levels stores them. Each was seen at a `time`, or from `first` to `last`."""
    if "time" in links.columns:
        links = links.having(first=links["time"], last=links["time"])
    rows = links.having(key=links[LEVELS[level]], other=links[LEVELS[other]])
    return Rows(level, "parents" if other > level else "members", rows)
