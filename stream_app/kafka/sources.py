"""Writes to the source topics, and samples them."""

import asyncio
import random
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple, Self

from stream_app import limits
from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.connection import REQUEST_SECONDS, BrokerError
from stream_app.kafka.reading import Record, catch_up
from stream_app.kafka.registry.subjects import Subjects
from stream_app.kafka.topics import TopicPlan, create_topics
from stream_app.kafka.writing import Writer
from stream_app.settings.kafka import KafkaSettings


class SourceProducer:
    """`async with SourceProducer(kafka) as producer: await producer.send(topic, records)`; calls may overlap."""

    def __init__(self, kafka: KafkaSettings, create_missing: bool = False) -> None:
        self._kafka = kafka
        self.subjects = Subjects(kafka)
        self._create_missing = create_missing
        self._partitions: dict[str, list[Partition]] = {}
        self._stack = AsyncExitStack()
        self._connecting = asyncio.Lock()
        self._is_connected = False

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._stack.aclose()

    async def send(self, topic: str, records: Iterable[bytes]) -> None:
        """Returns once the broker has them all, stamped with the present. After a `BrokerError` it may have some."""
        async with self._connecting:
            if not self._is_connected or self._writer.failure.done():
                await self._stack.aclose()
                await self._connect()
            partitions, writer = self._partitions.get(topic) or await self._find(topic), self._writer
        turn, size = random.randrange(len(partitions)), 0
        used = set()
        for record in records:
            if not size:
                turn = (turn + 1) % len(partitions)
                used.add(partitions[turn])
                if writer.is_full:
                    await writer.flush()
            writer.post(partitions[turn], record)
            # Filling one batch before the next partition's makes few requests, which compress well.
            size = size + len(record) + 12 if size < limits.OUTPUT_BYTES // 2 else 0
        await writer.flush(used)

    async def _connect(self) -> None:
        self._partitions.clear()
        try:
            self._cluster = await self._stack.enter_async_context(Cluster(self._kafka))
            self._writer: Writer = await self._stack.enter_async_context(Writer(self._kafka, REQUEST_SECONDS, "lz4"))
        except BaseException:
            await self._stack.aclose()
            raise
        self._is_connected = True

    async def _find(self, topic: str) -> list[Partition]:
        if self._create_missing:
            await create_topics(self._cluster, [TopicPlan(topic, self._kafka.shards)])
        self._partitions[topic] = await _partitions_of(self._cluster, topic)
        return self._partitions[topic]


class Sampled(NamedTuple):
    partition: int
    record: Record


async def sample_sources(kafka: KafkaSettings, topics: Sequence[str], count: int = 10_000) -> dict[str, list[Sampled]]:
    """About the last `count` records of each topic. It joins no group and creates nothing."""
    samples = {}
    async with Cluster(kafka) as cluster:
        for topic in topics:
            partitions = await _partitions_of(cluster, topic)
            starts, ends = await cluster.starts(partitions), await cluster.ends(partitions, committed_only=True)
            # Shortest first, so that what one partition lacks is made up by the longer ones.
            positions, left = {}, count
            for done, each in enumerate(sorted(ends, key=lambda each: ends[each] - starts[each])):
                positions[each] = max(starts[each], ends[each] - left // (len(ends) - done))
                left -= ends[each] - positions[each]
            found: deque[Sampled] = deque(maxlen=count)
            async for partition, record in catch_up(cluster, positions):
                found.append(Sampled(partition.partition, record))
            samples[topic] = list(found)
    return samples


async def _partitions_of(cluster: Cluster, topic: str) -> list[Partition]:
    if partitions := await cluster.partitions([topic]):
        return partitions
    raise BrokerError(f"Kafka at {cluster.kafka.bootstrap} has no topic {topic}; create it, or correct [[sources]]")
