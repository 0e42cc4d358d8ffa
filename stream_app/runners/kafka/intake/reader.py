"""Feeds this worker's source partitions to intake, and commits their offsets once the outputs are acknowledged."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from stream_app.events.native import Verdict
from stream_app.kafka.cluster import Partition
from stream_app.kafka.reading import Fetched, Record, fetch
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.intake.group import Membership
from stream_app.runners.kafka.intake.offsets import Positions
from stream_app.runners.kafka.intake.rejected import rejected_record
from stream_app.settings.events import Source
from stream_app.stages.generations import Generation
from stream_app.stages.intake.gathering import RUN_EVENTS
from stream_app.stages.intake.stage import Batch, Intake
from stream_app.stages.storage.table import Column

# Each record between stages has a fixed cost, so events are gathered: in a backlog by count, and live by time.
_FLUSH_EVENTS, _FLUSH_SECONDS = 200_000, 2
_LINGER_SECONDS = 0.4
_RUNS_PER_BATCH = 32


class SourceReader:
    def __init__(self, context: Context, membership: Membership, accept_loss: bool) -> None:
        self._context, self._membership = context, membership
        self._positions = Positions(context, accept_loss)
        self._stopping = asyncio.Event()
        self._out_of_range: set[Partition] = set()

    async def run(self) -> None:
        """Until `stop`, after which it finishes the flush that it is gathering."""
        while not self._stopping.is_set():
            await self._read_assignment()

    def stop(self) -> None:
        self._stopping.set()

    async def _read_assignment(self) -> None:
        """Returns when the settings, the assignment or a topic has changed."""
        context, membership, positions = self._context, self._membership, self._positions
        generation, assignment = context.generation, membership.assignments
        sources = {source.topic: source for source in generation.rules.sources}
        membership.subscribe(sources)
        wanted = {partition for partition in membership.assigned if partition.topic in sources}
        await positions.load(wanted)
        if self._out_of_range:
            await positions.settle_out_of_range(self._out_of_range)
            self._out_of_range.clear()
        intake = Intake(generation, context.kafka.shards)
        while True:
            async with membership.in_hand:
                if (generation, assignment) != (context.generation, membership.assignments):
                    return
                is_behind = await self._gather(intake, sources)
                is_whole = len(positions.next) == len(wanted) and not self._out_of_range
                # Offsets of a topic that has taken the place of ours would pass for ours, so they are dropped unsent.
                if await positions.still_the_same_topics() and await self._is_latest(generation, intake):
                    await self._flush(intake)
                else:
                    is_whole = False
            if not is_behind:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), _LINGER_SECONDS if wanted else 0.1)
            if not is_whole or self._stopping.is_set():
                return

    async def _is_latest(self, generation: Generation, intake: Intake) -> bool:
        """A line that was added through another worker may be on pages before this one has heard of it. What was
        read under the old rules is then read again, rather than rejected."""
        if intake.unflushed:
            await self._context.settings_log.catch_up()
        return self._context.settings_log.history.version == generation.number

    async def _gather(self, intake: Intake, sources: dict[str, Source]) -> bool:
        """Reads enough for one flush. Returns whether more is waiting."""
        deadline = time.monotonic() + _FLUSH_SECONDS
        while True:
            before, is_behind = dict(self._positions.next), False
            for fetched in await fetch(self._context.cluster, self._positions.next):
                if fetched.out_of_range:
                    self._out_of_range.add(fetched.partition)
                await self._take(intake, sources[fetched.partition.topic], fetched)
                self._positions.next[fetched.partition] = fetched.position
                is_behind |= fetched.position < fetched.end
            is_behind &= self._positions.next != before
            self._context.vitals.beat("intake")
            is_enough = intake.unflushed >= _FLUSH_EVENTS or time.monotonic() > deadline
            if not is_behind or is_enough or self._stopping.is_set():
                return is_behind

    async def _take(self, intake: Intake, source: Source, fetched: Fetched) -> None:
        partition, outbox = fetched.partition, self._context.outbox
        name, runs = self._positions.source(partition), _runs(fetched.records())
        rejected: dict[int, Verdict] = {}
        while True:
            gathering, offsets, timestamps = intake.gathering(source.type), [], []
            for run in islice(runs, _RUNS_PER_BATCH):
                offsets.append(_offsets(run))
                timestamps.append(np.fromiter([record.timestamp for record in run], np.int64, len(run)))
                values = [record.value for record in run]
                run.clear()  # The events need the room in the processor's cache.
                gathering.add(intake.decode(values, source.format))
            if not offsets:
                break
            batch = Batch(name, np.concatenate(offsets), self._context.time.now(), np.concatenate(timestamps))
            rejected |= {int(batch.offsets[at]): verdict for at, verdict in intake.accept_gathered(gathering, batch)}
            await asyncio.sleep(0)
        # To read them again for the few that are rejected costs less than to keep them all.
        for record in fetched.records() if rejected else ():
            if verdict := rejected.get(record.offset):
                report = rejected_record(partition, self._positions.topic_ids[partition.topic], record, verdict)
                await outbox.post(outbox.spread("rejected", name), report)

    async def _flush(self, intake: Intake) -> None:
        outbox = self._context.outbox
        if deliveries := list(intake.flush()):
            await outbox.deliver(each for each in deliveries if each.destination != "account")
            await outbox.writer.flush()
            # Last, so that the account's offsets never run ahead of what the other stages have.
            await outbox.deliver_now(each for each in deliveries if each.destination == "account")
        if (offsets := self._positions.uncommitted()) and await self._membership.commit(offsets):
            self._positions.note_committed()


def _runs(records: Iterator[Record]) -> Iterator[list[Record]]:
    while run := list(islice(records, RUN_EVENTS)):
        yield run


def _offsets(records: list[Record]) -> Column:
    first, last = records[0].offset, records[-1].offset
    if last - first + 1 == len(records):
        return np.arange(first, last + 1)
    return np.fromiter([record.offset for record in records], np.int64, len(records))
