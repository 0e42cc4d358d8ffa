"""Every shard in one process, with calls in place of logs."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import msgspec

from stream_app.stages.account import Account
from stream_app.stages.generations import Generation
from stream_app.stages.join import Join
from stream_app.stages.learn import KINDS, Learn, SnapshotKind
from stream_app.stages.messages import Closed, Delivery, Envelope, Report, Tick, shard_count
from stream_app.stages.shard import STAGES, Shard, announcements
from stream_app.stages.stage import Stage
from stream_app.stages.table import Table

S = TypeVar("S", bound=Stage)


class Embedded:
    def __init__(self, shards: int = 1, on_observations: Callable[[Table], None] | None = None) -> None:
        self.shard_count, self._on_observations = shards, on_observations
        self.shards = {
            (stage, number): Shard(stage, number, shards)
            for stage in STAGES
            for number in range(shard_count(stage, shards))
        }

    def configure(self, generation: Generation) -> None:
        for deliveries in announcements(generation, self.shard_count):
            self.deliver(deliveries)

    def deliver(self, deliveries: Iterable[Delivery]) -> None:
        """Returns once everything that follows from them has been applied too."""
        for destination, number, envelope in deliveries:
            if destination != "observations":
                shard = self.shards[destination, number]
                self.deliver(shard.apply(shard.offset, envelope))
            elif self._on_observations and isinstance(envelope.message, Closed):
                self._on_observations(envelope.message.observations)

    def tick(self, tick: Tick) -> None:
        self.deliver(Delivery("identity", number, Envelope(tick)) for number in range(self.shard_count))

    def pools(self) -> list[str]:
        return sorted(pool for learn in self._stages(Learn) for pool in learn.pools)

    def snapshot(self, pool: str, kind: SnapshotKind) -> dict[str, Any] | None:
        return next(filter(None, (learn.snapshot(pool, kind) for learn in self._stages(Learn))), None)

    def snapshots(self) -> Iterator[dict[str, Any]]:
        return filter(None, (self.snapshot(pool, kind) for pool in self.pools() for kind in KINDS))

    def account(self) -> dict[str, Any]:
        record: dict[str, Any] = msgspec.to_builtins(self._stages(Account)[0].record())
        return record

    def surveys(self) -> list[dict[str, Any]]:
        return [join.survey().record() for join in self._stages(Join)]

    def reports(self, now_ms: int, everything: bool = False) -> Iterator[Report]:
        for shard in self.shards.values():
            yield from shard.stage.reports(now_ms, everything)

    def _stages(self, kind: type[S]) -> list[S]:
        return [shard.stage for shard in self.shards.values() if isinstance(shard.stage, kind)]
