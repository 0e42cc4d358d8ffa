"""The clock: says when every source has been read up to a moment.

One worker keeps it, and two at once do no harm. It notes the broker's time and then where each source partition
ends. Once intake's committed offsets have reached those ends, all that arrived by that time is in the stages' logs.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from stream_app.kafka.cluster import Partition
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.reports import CLOCK_KEY, ClockStatus
from stream_app.stages.generations import Generation
from stream_app.stages.messages import Report, Watermark, to_conductor

log = logging.getLogger(__name__)

_WATERMARK_SECONDS, _LOOK_SECONDS, _FOLLOWER_SECONDS = 1.0, 0.2, 10
_MOST_MARKS = 64


@dataclass(frozen=True)
class _Mark:
    time: int
    ends: dict[Partition, int]


class Clock:
    def __init__(self, context: Context, is_ours: Callable[[], bool]) -> None:
        self._context, self._is_ours = context, is_ours
        self._missing: list[str] = []
        self._time = 0
        self._begin(context.generation, {})

    async def run(self) -> None:
        asked = time.monotonic()
        while True:
            if self._is_ours():
                asked = time.monotonic()
                await self._keep_time(asked + _WATERMARK_SECONDS)
            else:
                if time.monotonic() > asked + _FOLLOWER_SECONDS:
                    asked = time.monotonic()
                    await self._context.time.ask()
                await asyncio.sleep(_LOOK_SECONDS)
            self._context.vitals.beat("the clock")

    def _begin(self, generation: Generation, notes: dict[str, str]) -> None:
        self._generation, self._notes = generation, notes
        self._marks: list[_Mark] = []

    async def _keep_time(self, deadline: float) -> None:
        mark = await self._note()
        while True:
            read = await self._read()
            reached = [each for each in self._marks if not _unread(each, read)]
            if reached:
                self._marks = self._marks[self._marks.index(reached[-1]) + 1 :]
                await self._send_watermark(reached[-1].time)
            # Only a mark that intake is about to reach is worth another look before the next is noted.
            if not 0 < len(self._marks) <= 3 or time.monotonic() + _LOOK_SECONDS > deadline:
                break
            await asyncio.sleep(_LOOK_SECONDS)
        await self._publish(mark, read)
        await asyncio.sleep(deadline - time.monotonic())

    async def _note(self) -> _Mark:
        context, generation = self._context, self._context.generation
        now = await context.time.ask()
        names = [source.topic for source in generation.rules.sources]
        topics = await context.cluster.topics(names)
        partitions = [Partition(name, at) for name, topic in topics.items() for at in topic.leaders]
        mark = _Mark(now, await context.cluster.ends(partitions))
        notes = {name: context.offset_note(topic.id) for name, topic in topics.items()}
        if (generation, notes) != (self._generation, self._notes):
            self._begin(generation, notes)
        self._note_missing([name for name in names if name not in topics])
        if not self._missing and len(mark.ends) == len(partitions):
            # Old marks are thinned, not dropped: under a constant lag they are the ones that are reached.
            self._marks = [*(self._marks[::2] if len(self._marks) >= _MOST_MARKS else self._marks), mark]
        return mark

    def _note_missing(self, missing: list[str]) -> None:
        if missing and missing != self._missing:
            log.warning(
                "Waiting for source topics that do not exist: %s. No window closes meanwhile", ", ".join(missing)
            )
        elif self._missing and not missing:
            log.info("All source topics exist")
        self._missing = missing

    async def _read(self) -> dict[Partition, int]:
        committed = await self._context.cluster.committed(self._context.group)
        return {at: offset for at, (offset, note) in committed.items() if note == self._notes.get(at.topic)}

    async def _send_watermark(self, now: int) -> None:
        await self._context.outbox.deliver_now([to_conductor(Watermark(now, self._generation.number))])
        self._time = now

    async def _publish(self, mark: _Mark, read: dict[Partition, int]) -> None:
        starts = await self._context.cluster.starts(mark.ends.keys() - read.keys())
        lag = [(*at, max(0, end - read.get(at, starts.get(at, 0)))) for at, end in sorted(mark.ends.items())]
        holding = ""
        if self._missing:
            holding = f"the missing topic {', '.join(self._missing)}"
        elif len(self._marks) > 3:
            unread = _unread(self._marks[0], read)
            holding = str(max(unread, key=unread.__getitem__))
        status = ClockStatus(mark.time, max(self._time, self._context.reports.clock.clock), lag, holding)
        await self._context.outbox.report(Report("status", CLOCK_KEY, msgspec.json.encode(status)))


def _unread(mark: _Mark, read: dict[Partition, int]) -> dict[Partition, int]:
    return {at: end - read.get(at, 0) for at, end in mark.ends.items() if end > read.get(at, 0)}
