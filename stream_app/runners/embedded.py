"""Every shard in one process, with calls in place of logs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from stream_app.audit.person import Held
from stream_app.changes.holdings import Holdings
from stream_app.results import Results
from stream_app.runners.cache import FileCache
from stream_app.snapshots import read_weights
from stream_app.stages.bookkeeper.stage import Bookkeeper
from stream_app.stages.generations import Generation
from stream_app.stages.join.stage import Join
from stream_app.stages.learn.records import gathered
from stream_app.stages.learn.stage import KINDS, Learn, SnapshotKind
from stream_app.stages.messages import (
    Delivery,
    Envelope,
    Forget,
    Report,
    StageName,
    Watermark,
    Windows,
    shard_count,
    shard_name,
    to_conductor,
)
from stream_app.stages.shard import STAGES, Shard
from stream_app.stages.stage import Stage
from stream_app.stages.storage.table import Column, Table

S = TypeVar("S", bound=Stage)

FLUSH_EVENTS = 1 << 16
"""How many to take at intake before the stages get them."""


class Embedded:
    def __init__(
        self,
        shards: int = 1,
        on_observations: Callable[[Table], None] | None = None,
        cache: Path | None = None,
        spared_bytes: int = 0,
    ) -> None:
        """Large state goes into files in the folder `cache`, for as long as there is room, but for each shard's
        first `spared_bytes`."""
        self.shard_count, self._on_observations = shards, on_observations
        self.shards: dict[tuple[StageName, int], Shard] = {}
        for stage in STAGES:
            for number in range(shard_count(stage, shards)):
                files = FileCache(cache / shard_name(stage, number), True, spared_bytes) if cache else None
                self.shards[stage, number] = Shard(stage, number, shards, files)
        self._inboxes: dict[Shard, deque[Envelope]] = {}
        """For each shard that is at work, what it must apply next."""

    def configure(self, generation: Generation) -> None:
        self.deliver([to_conductor(generation)])

    def advance(self, watermark: Watermark) -> None:
        self.deliver([to_conductor(watermark)])

    def forget(self, people: Forget) -> None:
        """They are erased in the rounds that follow: the named ids in the first, and their others in the next two."""
        self.deliver(map(to_conductor, people.pieces()))

    def erased(self) -> Column:
        return self._stages(Join)[0].erased()

    def held(self, visitors: Iterable[int], users: Iterable[int], with_colleagues: bool = False) -> Held:
        return Held(lambda *shard: self.shards[shard].stage, self.shard_count, visitors, users, with_colleagues)

    def deliver(self, deliveries: Iterable[Delivery]) -> None:
        """Returns once everything that follows from them has been applied too."""
        for destination, number, envelope in deliveries:
            if destination == "observations":
                if self._on_observations and isinstance(envelope.message, Windows):
                    self._on_observations(envelope.message.rows)
            elif (shard := self.shards[destination, number]) in self._inboxes:
                self._inboxes[shard].append(envelope)
            else:
                # Depth first, so that a step's output is used up as it is made.
                inbox = self._inboxes[shard] = deque([envelope])
                while inbox:
                    self.deliver(shard.apply(shard.offset, inbox.popleft()))
                del self._inboxes[shard]

    def pools(self, on_probation: bool = True) -> list[str]:
        waiting = (pool for learn in self._stages(Learn) if on_probation for pool in learn.pools_on_probation)
        return sorted([*waiting, *(pool for learn in self._stages(Learn) for pool in learn.pools)])

    def snapshot(self, pool: str, kind: SnapshotKind) -> dict[str, Any] | None:
        return next(filter(None, (learn.snapshot(pool, kind) for learn in self._stages(Learn))), None)

    def snapshots(self, kinds: Sequence[SnapshotKind] = KINDS) -> Iterator[dict[str, Any]]:
        """A shard at a time, and within it in the order of the pools' names."""
        return (record for learn in self._stages(Learn) for record in learn.snapshots(kinds))

    def results(self) -> Results:
        others = (record for learn in self._stages(Learn) for record in learn.result_records())
        return gathered(map(read_weights, self.snapshots(["weights"])), others)

    def account(self) -> dict[str, Any]:
        record: dict[str, Any] = msgspec.to_builtins(self._stages(Bookkeeper)[0].record())
        return record

    def surveys(self) -> list[dict[str, Any]]:
        """Of the open windows, as the last round found them."""
        pages = [page for learn in self._stages(Learn) for page in learn.survey_pages()]
        surveys: list[dict[str, Any]] = msgspec.json.decode(msgspec.json.encode(pages))
        return surveys

    def holdings(self) -> Holdings:
        return Holdings(self.pools(on_probation=False), self._lines_seen, self.surveys(), self.account())

    def reports(self, now_ms: int | None, everything: bool = False) -> Iterator[Report]:
        for shard in self.shards.values():
            yield from shard.stage.reports(now_ms, everything)

    def _lines_seen(self, pool: str) -> dict[str, Any] | None:
        return next(filter(None, (learn.lines_seen(pool) for learn in self._stages(Learn))), None)

    def _stages(self, kind: type[S]) -> list[S]:
        return [shard.stage for shard in self.shards.values() if isinstance(shard.stage, kind)]
