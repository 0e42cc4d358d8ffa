"""Takes people's ids off the topics that are not compacted. Kafka can delete only from the start of a partition."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial

import msgspec

from stream_app.kafka.cluster import Partition
from stream_app.kafka.connection import REQUEST_SECONDS, BrokerError
from stream_app.kafka.reading import Record, catch_up
from stream_app.kafka.writing import Writer
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.intake.rejected import RejectedRecord
from stream_app.runners.kafka.stage_runner import StageRunner
from stream_app.stages.intake.mentions import mentions
from stream_app.stages.observations import read_observations, record_of, without_people
from stream_app.stages.storage.table import Column
from stream_app.times import HOUR, SECOND

log = logging.getLogger(__name__)

_PAUSE_RATIO, _LONGEST_PAUSE_SECONDS = 20, 3_600
_RECORDS_AT_ONCE, _LARGE_BYTES = 200, 64 << 10

Cleaner = Callable[[bytes], bytes | None]
"""Gives what may stay of a record."""
_Cleaned = tuple[Record, bytes | None]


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
                    await self._sweep(erased)
                    self._fault = ""
                except BrokerError as error:
                    if not self._fault:
                        log.warning("Cannot delete records that hold people's ids, and will try again: %s", error)
                    self._fault = str(error)
            pause = min(_PAUSE_RATIO * (time.monotonic() - began), _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(max(pause, self._context.kafka.checkpoint_every / SECOND))

    async def _sweep(self, erased: Column) -> None:
        if not len(erased):
            return
        if len(erased) != self._erased_count:
            self._swept, self._erased_count = {}, len(erased)
        cluster, history = self._context.cluster, self._context.settings_log.history.generations
        cleaners: dict[str, Cleaner] = {"rejected": partial(_unless_theirs, erased=erased)}
        # That topic is large, so it is read only if it may ever have had ids.
        if history[0].number > 1 or any(each.declared.get("events", {}).get("keep_ids") for each in history):
            cleaners["observations"] = partial(_nameless, erased=erased)
        for topic, clean in cleaners.items():
            for partition in await cluster.partitions([cluster.kafka.topic(topic)]):
                position = {partition: self._swept.get(partition, 0)}
                cleaned = self._cleaned(position, clean)
                if theirs := [record.offset async for record, value in cleaned if value != record.value]:
                    await self._cut(partition, theirs[-1] + 1, clean)
                self._swept |= position

    async def _cut(self, partition: Partition, end: int, clean: Cleaner) -> None:
        """What is left of the records before `end` is written again behind it, as old as it was, to the hour."""
        cluster = self._context.cluster
        # Deletes nothing, but fails before any copy is made if deleting is not allowed.
        await cluster.trim(position := await cluster.starts([partition]))
        async with Writer(cluster.kafka, REQUEST_SECONDS) as writer:
            dated = -HOUR
            writer.timestamp = lambda: dated
            async for record, value in self._cleaned(position, clean):
                if record.offset >= end:
                    break
                if value:
                    if writer.is_full or abs(record.timestamp - dated) >= HOUR:
                        await writer.flush()
                        dated = record.timestamp
                    writer.post(partition, value)
            await writer.flush()
        await cluster.trim({partition: end})

    async def _cleaned(self, position: dict[Partition, int], clean: Cleaner) -> AsyncIterator[_Cleaned]:
        def cleaned(records: list[Record]) -> list[_Cleaned]:
            return [(record, record.value and clean(record.value)) for record in records]

        some: list[Record] = []
        async for _, record in catch_up(self._context.cluster, position):
            some.append(record)
            if len(some) >= _RECORDS_AT_ONCE or len(record.value or b"") > _LARGE_BYTES:
                for each in await asyncio.to_thread(cleaned, some):
                    yield each
                some = []
        for each in await asyncio.to_thread(cleaned, some):
            yield each


def _unless_theirs(rejected: bytes, erased: Column) -> bytes | None:
    return None if mentions(_original(rejected), erased) else rejected


def _nameless(observations: bytes, erased: Column) -> bytes:
    if b'"hash:' in observations and (found := read_observations(observations)):
        batch, trials = found
        if (nameless := without_people(trials, erased)) is not None:
            return record_of(nameless, batch)
    return observations


def _original(value: bytes) -> bytes:
    with suppress(msgspec.DecodeError, UnicodeError):
        rejected = msgspec.json.decode(value, type=RejectedRecord)
        return rejected.text.encode() if rejected.text else rejected.base64 or b""
    return value
