"""Sends records in order, and says when the broker has them."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

from aiokafka import AIOKafkaProducer, errors

from stream_app import limits
from stream_app.kafka.cluster import Partition
from stream_app.kafka.connection import BrokerError, client_options, why_no_connection
from stream_app.kafka.internals import LargeRecords, abandon_unsent
from stream_app.settings.kafka import KafkaSettings
from stream_app.times import now_ms

_UNSENT_BYTES = 16 << 20
_LARGE_RECORD_BYTES = 16 << 10


class Stored(NamedTuple):
    offset: int = -1
    time: int = -1
    """The broker's, if the topic keeps that."""


class _Lane:
    """What waits to go to one partition. A future among the records is told when those before it are stored."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[bytes | None, bytes | None] | asyncio.Future[Stored]] = deque()
        self.task: asyncio.Task[None] | None = None

    def mark(self) -> asyncio.Future[Stored]:
        mark: asyncio.Future[Stored] = asyncio.get_running_loop().create_future()
        self.waiting.append(mark)
        return mark


class Writer:
    """Each partition has one batch in flight, and a batch is stored whole or not at all.

    The first failure ends all sending, so what a partition holds is always a prefix of what was posted to it.
    """

    def __init__(self, kafka: KafkaSettings, patience: float, compression: str | None = None) -> None:
        self._kafka = kafka
        self._patience = patience
        self._compression = compression
        self._lanes: dict[Partition, _Lane] = {}
        self.timestamp: Callable[[], int] = now_ms
        self._unsent_bytes = 0
        self._last_stored: dict[Partition, Stored] = {}

    async def __aenter__(self) -> Self:
        self.failure: asyncio.Future[BrokerError] = asyncio.get_running_loop().create_future()
        self._producer = AIOKafkaProducer(
            **client_options(self._kafka),
            enable_idempotence=True,
            max_batch_size=limits.OUTPUT_BYTES,
            compression_type=self._compression,
        )
        try:
            async with asyncio.timeout(self._patience):
                await self._producer.start()
        except (errors.KafkaError, TimeoutError) as error:
            await self._producer.client.close()
            if isinstance(error, errors.ClusterAuthorizationFailedError):
                hint = "allow kafka-cluster:WriteDataIdempotently" if self._kafka.aws_region else "check its ACLs"
                raise BrokerError(
                    f"Kafka at {self._kafka.bootstrap} lets this user write to no topic; {hint}"
                ) from None
            raise await why_no_connection(self._kafka) from None
        return self

    async def __aexit__(self, *error: object) -> None:
        self._fail(BrokerError("the connection to Kafka was closed"))
        stopping = asyncio.create_task(self._producer.stop())
        if not (await asyncio.wait([stopping], timeout=1))[0]:
            abandon_unsent(self._producer)
            stopping.cancel()
            await self._producer.client.close()

    def post(self, partition: Partition, value: bytes | None, key: bytes | None = None) -> None:
        self._check()
        if partition not in self._lanes:
            lane = self._lanes[partition] = _Lane()
            lane.task = asyncio.create_task(self._drive(partition, lane))
        self._lanes[partition].waiting.append((key, value))
        self._unsent_bytes += len(value or b"")

    async def flush(self, partitions: Iterable[Partition] | None = None) -> None:
        """Returns once all that was posted so far, to these partitions or to any, is acknowledged."""
        lanes = self._lanes.values() if partitions is None else filter(None, map(self._lanes.get, partitions))
        for mark in [lane.mark() for lane in lanes]:
            await mark
        self._check()

    @property
    def is_full(self) -> bool:
        """Whoever posts much should then `flush`."""
        return self._unsent_bytes > _UNSENT_BYTES

    async def store(self, partition: Partition, value: bytes) -> Stored:
        """Sends one record, and waits for it."""
        self.post(partition, value)
        stored = await self._lanes[partition].mark()
        self._check()
        return stored

    def _check(self) -> None:
        if self.failure.done():
            raise self.failure.result()

    async def _drive(self, partition: Partition, lane: _Lane) -> None:
        try:
            while lane.waiting:
                if isinstance(mark := lane.waiting[0], asyncio.Future):
                    lane.waiting.popleft()
                    _release(mark, self._last_stored[partition])
                else:
                    await self._send_batch(partition, lane.waiting)
            del self._lanes[partition]
        except TimeoutError:
            silence = f"Kafka did not acknowledge a write to {partition} in {self._patience:g} s; are its brokers up?"
            self._fail(await why_no_connection(self._kafka, silence))
        except Exception as error:
            cause = getattr(error, "message", None) or str(error) or type(error).__name__
            self._fail(BrokerError(f"Kafka refused a write to {partition}: {cause}; check that topic and its access"))

    async def _send_batch(self, partition: Partition, waiting: deque[Any]) -> None:
        is_large = not self._compression and len(waiting[0][1] or b"") > _LARGE_RECORD_BYTES
        batch = LargeRecords(limits.OUTPUT_BYTES) if is_large else self._producer.create_batch()
        size, timestamp = 0, self.timestamp()
        while waiting and isinstance(waiting[0], tuple):
            key, value = waiting[0]
            if batch.append(timestamp=timestamp, key=key, value=value) is None:
                break
            waiting.popleft()
            size += len(value or b"")
        async with asyncio.timeout(self._patience):
            stored = await (await self._producer.send_batch(batch, partition.topic, partition=partition.partition))
        self._unsent_bytes -= size
        self._last_stored[partition] = Stored(stored.offset + batch.record_count() - 1, stored.timestamp)

    def _fail(self, error: BrokerError) -> None:
        if not self.failure.done():
            self.failure.set_result(error)
        for lane in self._lanes.values():
            if lane.task and lane.task is not asyncio.current_task():
                lane.task.cancel()
            for mark in lane.waiting:
                if isinstance(mark, asyncio.Future):
                    _release(mark, Stored())
        self._lanes.clear()


def _release(mark: asyncio.Future[Stored], stored: Stored) -> None:
    if not mark.done():
        mark.set_result(stored)
