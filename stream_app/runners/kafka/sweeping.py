"""Takes raw ids off the topics that are not compacted. Kafka can delete only from the start of a partition."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from stream_app.kafka.cluster import Partition
from stream_app.kafka.connection import REQUEST_SECONDS, BrokerError
from stream_app.kafka.reading import Record, catch_up
from stream_app.kafka.writing import Writer
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.intake.rejected import RejectedRecord
from stream_app.runners.kafka.stage_runner import StageRunner
from stream_app.stages.intake.mentions import mentions
from stream_app.stages.storage.table import Column
from stream_app.times import HOUR, SECOND

log = logging.getLogger(__name__)

_PAUSE_RATIO, _LONGEST_PAUSE_SECONDS = 20, 3_600
_RECORDS_AT_ONCE = 200


class Sweeper:
    """It works in the worker that owns the join's first shard, which knows who was erased. Two at once do no harm."""

    def __init__(self, context: Context, join: StageRunner) -> None:
        self._context, self._join = context, join
        self._swept: dict[Partition, int] = {}
        self._erased_count, self._fault = 0, ""

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            if (erased := await self._join.erased()) is not None:
                try:
                    await self._context.settings_log.drop_old_generations()
                    await self._sweep_rejected(erased)
                    self._fault = ""
                except BrokerError as error:
                    if not self._fault:
                        log.warning("Cannot delete records that hold people's ids, and will try again: %s", error)
                    self._fault = str(error)
            pause = min(_PAUSE_RATIO * (time.monotonic() - began), _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(max(pause, self._context.kafka.checkpoint_every / SECOND))

    async def _sweep_rejected(self, erased: Column) -> None:
        if not len(erased):
            return
        if len(erased) != self._erased_count:
            self._swept, self._erased_count = {}, len(erased)
        cluster = self._context.cluster
        for partition in await cluster.partitions([cluster.kafka.topic("rejected")]):
            position = {partition: self._swept.get(partition, 0)}
            theirs = [record.offset async for record, is_theirs in self._judged(position, erased) if is_theirs]
            if theirs:
                await self._cut(partition, theirs[-1] + 1, erased)
            self._swept |= position

    async def _cut(self, partition: Partition, end: int, erased: Column) -> None:
        """Other people's records before `end` are written again behind it, as old as they were, to the hour."""
        cluster = self._context.cluster
        # Deletes nothing, but fails before any copy is made if deleting is not allowed.
        await cluster.trim(position := await cluster.starts([partition]))
        async with Writer(cluster.kafka, REQUEST_SECONDS) as writer:
            dated = -HOUR
            writer.timestamp = lambda: dated
            async for record, is_theirs in self._judged(position, erased):
                if record.offset >= end:
                    break
                if not is_theirs:
                    if writer.is_full or abs(record.timestamp - dated) >= HOUR:
                        await writer.flush()
                        dated = record.timestamp
                    writer.post(partition, record.value)
            await writer.flush()
        await cluster.trim({partition: end})

    async def _judged(self, position: dict[Partition, int], erased: Column) -> AsyncIterator[tuple[Record, bool]]:
        some: list[Record] = []
        async for _, record in catch_up(self._context.cluster, position):
            some.append(record)
            if len(some) >= _RECORDS_AT_ONCE:
                for judged in await asyncio.to_thread(_judge, some, erased):
                    yield judged
                some = []
        for judged in await asyncio.to_thread(_judge, some, erased):
            yield judged


def _judge(records: list[Record], erased: Column) -> list[tuple[Record, bool]]:
    return [(record, mentions(_original(record.value or b""), erased)) for record in records]


def _original(value: bytes) -> bytes:
    with suppress(msgspec.DecodeError, UnicodeError):
        rejected = msgspec.json.decode(value, type=RejectedRecord)
        return rejected.text.encode() if rejected.text else rejected.base64 or b""
    return value
