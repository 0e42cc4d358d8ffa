"""A stage's Faust table. Its changelog holds the checkpoints, and its store hands them over and keeps no copy."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import faust
from faust.stores.base import Store
from faust.tables.recovery import Recovery
from faust.types import TP, EventT

from stream_app.kafka.cluster import Partition
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.stage_runner import StageRunner, gather
from stream_app.stages.shard import STAGES

FAUST_LOG = logging.getLogger("faust")
"""For our subclasses of its services, whose chatter would otherwise count as ours."""


class Handover(Store[bytes, bytes]):
    """Gathers the changelog of each shard that this worker is taking over."""

    logger = FAUST_LOG

    def attach(self, context: Context, runner: StageRunner, on_recovered: Callable[[], Awaitable[None]]) -> None:
        self._context, self._runner, self._on_recovered = context, runner, on_recovered
        self._gathered: dict[int, dict[str, bytes]] = {}
        self._unread: set[int] = set()
        self._group_generation = 0

    async def on_rebalance(self, assigned: set[TP], revoked: set[TP], newly: set[TP], generation_id: int = 0) -> None:
        numbers = {each.partition for each in assigned if each.topic == self._runner.state_topic}
        # If the group had a generation without us, a shard may have been elsewhere and come back.
        kept = numbers if generation_id == self._group_generation + 1 else set()
        if self._group_generation:
            # A poll from before the rebalance lasts up to a second longer, and would swallow changelog records.
            self.app.tables.recovery.recovery_delay = 1.1  # type: ignore[attr-defined]
        self._group_generation = generation_id
        for number in self._runner.numbers - kept:
            self._runner.drop(number)
        taking = numbers - self._runner.numbers
        self._unread = self._unread & taking | taking - self._gathered.keys()
        self._gathered = {number: self._gathered.get(number, {}) for number in taking}

    def persisted_offset(self, tp: TP) -> int | None:
        """Where Faust is to read from: the start for a new shard, and past our own writes for one that stayed."""
        if tp.partition in self._unread:
            self._unread.remove(tp.partition)
            return -1
        written = self._context.outbox.writer.last_stored.get(Partition(*tp))
        return written.offset if written and tp.partition not in self._gathered else None

    def apply_changelog_batch(self, batch: Iterable[EventT[Any]], to_key: Any, to_value: Any) -> None:
        for event in batch:
            message = event.message
            if message.partition in self._gathered:
                gather(self._gathered[message.partition], message.key, message.value)
            for stage in STAGES:  # They all wait for one recovery.
                self._context.vitals.beat(stage)

    async def on_recovery_completed(self, active_tps: set[TP], standby_tps: set[TP]) -> None:
        for number in [number for number in self._gathered if number not in self._unread]:
            self._runner.take(number, self._gathered.pop(number))
        await self._on_recovered()

    def __len__(self) -> int:
        return 0

    def __iter__(self) -> Iterator[bytes]:
        return iter(())

    def __getitem__(self, key: bytes) -> bytes:
        raise KeyError(key)

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("a shard's state is written by its checkpoints alone")

    __setitem__ = __delitem__ = reset_state = backup_partition = restore_backup = _refuse


class CheckpointTable(faust.Table[bytes, bytes]):
    logger = FAUST_LOG

    def _new_store(self) -> Handover:
        return Handover("checkpoints://", self.app, self)


class WholeRecovery(Recovery):
    logger = FAUST_LOG

    async def on_recovery_completed(self, generation_id: int = 0) -> None:
        """Faust also calls this for a recovery that a rebalance has cut short, with the changelogs half read."""
        if generation_id == self.app.consumer_generation_id:
            await super().on_recovery_completed(generation_id)
