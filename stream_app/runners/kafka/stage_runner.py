"""Runs this worker's shards of one stage: applies records, publishes reports, saves checkpoints and trims logs."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from stream_app import migration
from stream_app.errors import StateError
from stream_app.kafka.cluster import Partition
from stream_app.kafka.connection import BrokerError
from stream_app.runners.cache import FileCache
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.layout import START_AGAIN, log_topic, state_topic
from stream_app.runners.kafka.saved_state import SavedState
from stream_app.stages.join.stage import Join
from stream_app.stages.messages import Report, StageName, shard_name
from stream_app.stages.shard import STAGES, Shard
from stream_app.stages.storage.table import Column
from stream_app.times import steady_ms

log = logging.getLogger(__name__)

_REPORT_SECONDS, _STATUS_SECONDS, _REPEAT_REPORTS_SECONDS = 0.25, 1, 300
_REPORT_BYTES = 4 << 20
_TRIM_BEHIND_CHECKPOINTS = 20
_CATCH_UP_SECONDS = 2
# In a backlog it saves early, so that what is left for a stop can be written in a few seconds.
_UNSAVED_BYTES = 256 << 20
_BOOKMARK_SECONDS = 300
# A shard often comes back after a rebalance or a restart.
_KEEP_LOST_CACHE_SECONDS = 600


@dataclass
class _Owned:
    shard: Shard
    cache: FileCache | None
    is_restored: bool = False
    emitted_up_to: int = 0
    """A former owner may have applied this much of the log. No stop before that is clean."""
    repeat_reports_at: float = 0
    bookmarked_at: float = 0
    saved: deque[tuple[float, int]] = field(default_factory=deque)
    """When each durable checkpoint was made, and its offset."""
    is_applying: bool = False
    """It stays so if a record failed half way."""

    @property
    def could_stop_cleanly(self) -> bool:
        return self.is_restored and self.shard.offset >= self.emitted_up_to


class StageRunner:
    def __init__(self, context: Context, stage: StageName) -> None:
        self._context, self.stage = context, stage
        self.log_topic, self.state_topic = log_topic(context.kafka, stage), state_topic(context.kafka, stage)
        self._owned: dict[int, _Owned] = {}
        self._lock = asyncio.Lock()
        self._unsaved_bytes, self._much_unsaved = 0, asyncio.Event()
        self._may_trim = True
        self._assigned_at = time.monotonic()

    @property
    def numbers(self) -> set[int]:
        return set(self._owned)

    @property
    def positions(self) -> dict[int, int]:
        """The next input offset of each shard that is restored."""
        return {number: owned.shard.offset for number, owned in self._owned.items() if owned.is_restored}

    @property
    def is_applying(self) -> bool:
        return any(owned.is_applying for owned in self._owned.values())

    def position(self, number: int) -> int | None:
        owned = self._owned.get(number)
        return owned.shard.offset if owned and owned.is_restored else None

    def assign(self, numbers: set[int]) -> None:
        """Drops the other shards at once. New ones apply nothing before `restore`."""
        self._owned = {at: self._owned.get(at) or self._fresh(at) for at in numbers}
        self._assigned_at = time.monotonic()

    async def restore(self) -> None:
        async with self._lock:
            for number, owned in self._owned.items():
                if not owned.is_restored and self._owned.get(number) is owned:
                    await self._restore(number, owned)

    async def apply(self, number: int, offset: int, value: bytes) -> None:
        async with self._lock:
            if self.position(number) == offset:
                owned = self._owned[number]
                owned.is_applying = True
                await self._context.outbox.deliver(migration.apply(owned.shard, offset, value))
                owned.is_applying = False
                self._unsaved_bytes += len(value)
                if self._unsaved_bytes > _UNSAVED_BYTES:
                    self._much_unsaved.set()

    async def erased(self) -> Column | None:
        """The hashes of everyone who is kept out, if this is the join and its first shard is here."""
        async with self._lock:
            stage = None if self.position(0) is None else self._owned[0].shard.stage
            return stage.erased() if isinstance(stage, Join) else None

    async def look_at_log(self, number: int, offset: int) -> tuple[int, str]:
        """Its end, and if it cannot be read from this offset, why not."""
        partition, cluster = Partition(self.log_topic, number), self._context.cluster
        starts, ends = await cluster.starts([partition]), await cluster.ends([partition])
        if not (starts and ends):
            return 0, f"offset {offset} of {partition}, which no longer exists"
        start, end = starts[partition], ends[partition]
        return (
            end,
            "" if start <= offset <= end else f"offset {offset} of {partition}, which now runs from {start} to {end}",
        )

    async def keep_reporting(self) -> None:
        while True:
            async with self._lock:
                began = time.monotonic()
                await self._report()
            # However slow the solves are, they leave half the time for learning.
            await asyncio.sleep(
                max(_REPORT_SECONDS if self.stage == "learn" else _STATUS_SECONDS, time.monotonic() - began)
            )

    async def keep_saving(self) -> None:
        every = self._context.kafka.checkpoint_every / 1_000
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._much_unsaved.wait(), every)
            self._much_unsaved.clear()
            self._unsaved_bytes = 0
            for number in self.numbers:
                async with self._lock:
                    if self.position(number) is not None and self._owned[number].shard.unsaved:
                        await self._save(number, self._owned[number])
            await self._tend_caches()
            await self._trim(time.monotonic() - every * _TRIM_BEHIND_CHECKPOINTS)

    async def stop(self) -> bool:
        """Saves every shard, and says if all stopped cleanly. It keeps the lock, so nothing is applied afterwards."""
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while not all(owned.could_stop_cleanly for owned in self._owned.values()) and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        await self._lock.acquire()
        shards = dict(self._owned)
        sound = [(number, owned) for number, owned in shards.items() if owned.is_restored and not owned.is_applying]
        await asyncio.gather(*(self._save(number, owned, owned.could_stop_cleanly) for number, owned in sound))
        return all(owned.could_stop_cleanly for owned in shards.values())

    async def _restore(self, number: int, owned: _Owned) -> None:
        with self._saved_state(number, owned) as saved:
            await saved.read(self._beat_for_all)
            try:
                migration.restore(owned.shard, saved)
                end, fault = await self.look_at_log(number, owned.shard.offset)
                if fault:
                    raise StateError(f"the saved state goes on from {fault}; {START_AGAIN}")
            except StateError as error:
                if not (owned.cache and saved.used_bookmark):
                    raise
                log.warning("The cache of %s is of no use, so all is read from Kafka: %s", owned.shard.name, error)
                owned.cache.clear()
                owned.shard = Shard(self.stage, number, self._context.kafka.shards, owned.cache)
                await self._restore(number, owned)
                return
            await saved.leave_bookmark()
        shard, owned.bookmarked_at = owned.shard, time.monotonic()
        if shard.unsaved:
            await self._save(number, owned)
        else:
            owned.emitted_up_to = end
            owned.saved.append((time.monotonic(), shard.offset))
        owned.is_restored = True

    def _fresh(self, number: int) -> _Owned:
        folder = self._context.cache
        cache = FileCache(folder / shard_name(self.stage, number)) if folder else None
        return _Owned(Shard(self.stage, number, self._context.kafka.shards, cache), cache)

    def _saved_state(self, number: int, owned: _Owned) -> SavedState:
        return SavedState(self._context.cluster, Partition(self.state_topic, number), owned.cache)

    def _beat_for_all(self) -> None:
        """Every stage waits for a restore."""
        for stage in STAGES:
            self._context.vitals.beat(stage)

    async def _tend_caches(self) -> None:
        for number, owned in list(self._owned.items()):
            if owned.is_restored and owned.cache and time.monotonic() > owned.bookmarked_at + _BOOKMARK_SECONDS:
                owned.bookmarked_at = time.monotonic()
                if owned.cache.digests():
                    with self._saved_state(number, owned) as saved:
                        await saved.read(lambda: None)
                        await saved.leave_bookmark()
                else:
                    owned.cache.clear()
        if self._context.cache and time.monotonic() > self._assigned_at + _KEEP_LOST_CACHE_SECONDS:
            for number in set(range(self._context.kafka.shards)) - self.numbers:
                FileCache(self._context.cache / shard_name(self.stage, number)).clear()

    async def _save(self, number: int, owned: _Owned, clean: bool = False) -> None:
        outbox, partition = self._context.outbox, Partition(self.state_topic, number)
        await outbox.writer.flush()
        for step in owned.shard.checkpoint(clean):
            for key, value in step:
                await outbox.post(partition, value, key.encode())
            await outbox.writer.flush([partition])
        owned.saved.append((time.monotonic(), owned.shard.offset))
        self._context.vitals.beat(self.stage)

    async def _report(self) -> None:
        """In a thread, since a solve can take a second."""
        reports = self._reports([owned for owned in self._owned.values() if owned.is_restored])
        while some := await asyncio.to_thread(_some_of, reports):
            for report in some:
                await self._context.outbox.report(report)
            self._context.vitals.beat(self.stage)

    def _reports(self, shards: list[_Owned]) -> Iterator[Report]:
        for owned in shards:
            # Compaction keeps the last record written, which may be a stalled former owner's.
            if everything := time.monotonic() >= owned.repeat_reports_at:
                owned.repeat_reports_at = time.monotonic() + _REPEAT_REPORTS_SECONDS
            yield from owned.shard.stage.reports(steady_ms(), everything)

    async def _trim(self, saved_before: float) -> None:
        """The logs never expire, so that no downtime can lose them. What checkpoints have long covered is deleted."""
        offsets = {}
        for number, owned in self._owned.items():
            while owned.saved and owned.saved[0][0] < saved_before:
                offsets[Partition(self.log_topic, number)] = owned.saved.popleft()[1]
        try:
            await self._context.cluster.trim(offsets)
        except BrokerError as error:
            if self._may_trim:
                log.warning("Cannot trim %s, which will grow until it can be: %s", self.log_topic, error)
            self._may_trim = False
        else:
            self._may_trim |= bool(offsets)


def _some_of(reports: Iterator[Report]) -> list[Report]:
    some, size, deadline = [], 0, time.monotonic() + _REPORT_SECONDS
    for report in reports:
        some.append(report)
        size += len(report.value or b"")
        if size > _REPORT_BYTES or time.monotonic() > deadline:
            break
    return some
