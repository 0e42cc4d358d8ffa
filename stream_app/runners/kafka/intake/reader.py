"""Feeds this worker's source partitions to intake, and commits their offsets once the outputs are acknowledged."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from stream_app.events.native import Verdict
from stream_app.kafka.cluster import Partition
from stream_app.kafka.reading import Fetched, Record, fetch
from stream_app.kafka.registry.client import RegistryError
from stream_app.kafka.registry.transcoder import Transcoded, Transcoder, schema_header
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.intake.group import Membership
from stream_app.runners.kafka.intake.offsets import Positions
from stream_app.runners.kafka.intake.rejected import rejected_record
from stream_app.settings.events import Source
from stream_app.stages.generations import Generation
from stream_app.stages.intake.gathering import RUN_EVENTS
from stream_app.stages.intake.stage import Batch, Intake
from stream_app.stages.messages import BOOKKEEPER
from stream_app.stages.storage.table import Column

log = logging.getLogger(__name__)

# Each record between stages has a fixed cost, so events are gathered: in a backlog by count, and live by time.
_FLUSH_EVENTS, _FLUSH_SECONDS = 200_000, 2
_LINGER_SECONDS = 0.4
_RUNS_PER_BATCH = 32
_WARNING_SECONDS = 60


class SourceReader:
    def __init__(self, context: Context, membership: Membership, accept_loss: bool) -> None:
        self._context, self._membership = context, membership
        self._positions = Positions(context, accept_loss)
        self._stopping = asyncio.Event()
        self._out_of_range: set[Partition] = set()
        self._transcoder, self._next_warning = Transcoder(context.kafka), 0.0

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
        name, runs = self._positions.source(fetched.partition), _runs(fetched.records())
        rejected: dict[int, Verdict] = {}
        unread: int | None = None
        while unread is None:
            gathering, offsets, timestamps = intake.gathering(source.type), [], []
            for run in islice(runs, _RUNS_PER_BATCH):
                if (transcoded := await self._transcoded(run)) is None:
                    unread = run[0].offset
                    break
                offsets.append(_offsets(run))
                timestamps.append(np.fromiter([record.timestamp for record in run], np.int64, len(run)))
                run.clear()  # The events need the room in the processor's cache.
                gathering.add(transcoded.marked(intake.decode(transcoded.values, source.format)))
            if not offsets:
                break
            batch = Batch(name, np.concatenate(offsets), self._context.time.now(), np.concatenate(timestamps))
            rejected |= {int(batch.offsets[at]): verdict for at, verdict in intake.accept_gathered(gathering, batch)}
            await asyncio.sleep(0)
        # To read them again for the few that are rejected costs less than to keep them all.
        if rejected:
            await self._set_aside(fetched, rejected)
        if unread is not None:
            fetched.position = unread

    async def _set_aside(self, fetched: Fetched, rejected: dict[int, Verdict]) -> None:
        partition, outbox = fetched.partition, self._context.outbox
        name, topic_id = self._positions.source(partition), self._positions.topic_ids[partition.topic]
        for run in _runs(record for record in fetched.records() if record.offset in rejected):
            # As JSON where they can be, so that people can read them.
            transcoded = await self._transcoded(run)
            for at, record in enumerate(run):
                value = (transcoded.values[at] if transcoded else record.value) or b""
                report = rejected_record(partition, topic_id, record, value, rejected[record.offset])
                await outbox.post(outbox.spread("rejected", name), report)

    async def _transcoded(self, run: list[Record]) -> Transcoded | None:
        """None while the schema registry cannot say what they hold."""
        if not (self._context.kafka.schema_registry or schema_header(run[0])):
            return Transcoded([record.value for record in run], {})
        try:
            return await self._transcoder.transcode(run)
        except RegistryError as error:
            if time.monotonic() > self._next_warning:
                log.warning("Reading is paused at records of a new schema, and nothing is lost: %s", error)
                self._next_warning = time.monotonic() + _WARNING_SECONDS
            return None
        finally:
            self._context.vitals.beat("intake")

    async def _flush(self, intake: Intake) -> None:
        outbox = self._context.outbox
        if deliveries := list(intake.flush()):
            await outbox.deliver(each for each in deliveries if each.destination != BOOKKEEPER)
            await outbox.writer.flush()
            # Last, so that the bookkeeper's offsets never run ahead of what the other stages have.
            await outbox.deliver_now(each for each in deliveries if each.destination == BOOKKEEPER)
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
