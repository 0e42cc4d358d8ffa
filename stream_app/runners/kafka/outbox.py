"""Where each kind of output goes."""

import asyncio
import zlib
from collections.abc import Iterable, Mapping

from stream_app.kafka.cluster import Partition
from stream_app.kafka.internals import Topic
from stream_app.kafka.writing import Writer
from stream_app.runners.kafka.layout import log_topic
from stream_app.settings.kafka import KafkaSettings
from stream_app.stages.messages import Delivery, Report
from stream_app.stages.shard import encode_delivery

PUBLIC_TOPICS = ("snapshots", "status", "observations", "rejected")


class Outbox:
    def __init__(self, kafka: KafkaSettings, writer: Writer, topics: Mapping[str, Topic]) -> None:
        self.writer, self._kafka = writer, kafka
        self._partitions = {name: len(topics[kafka.topic(name)].leaders) for name in PUBLIC_TOPICS}

    async def deliver(self, deliveries: Iterable[Delivery]) -> set[Partition]:
        """Posts them in order, and returns where they went. It does not wait for the acknowledgements."""
        used = set()
        for delivery in deliveries:
            if delivery.destination == "observations":
                partition = self.spread("observations", delivery.envelope.sender)
            else:
                partition = Partition(log_topic(self._kafka, delivery.destination), delivery.shard)
            await self.post(partition, encode_delivery(delivery))
            used.add(partition)
        return used

    async def deliver_now(self, deliveries: Iterable[Delivery]) -> None:
        await self.writer.flush(await self.deliver(deliveries))

    async def report(self, report: Report) -> None:
        # A pool's agent and weights share a partition, and so keep their order.
        await self.post(self.spread(report.topic, report.key.rpartition("/")[0]), report.value, report.key.encode())

    async def post(self, partition: Partition, value: bytes | None, key: bytes | None = None) -> None:
        self.writer.post(partition, value, key)
        if self.writer.is_full:
            await self.writer.flush()
        elif value and len(value) > 1 << 16:
            await asyncio.sleep(0)  # Whoever makes large records is busy for long, and must let heartbeats through.

    def spread(self, topic: str, name: str) -> Partition:
        return Partition(self._kafka.topic(topic), zlib.crc32(name.encode()) % self._partitions[topic])
