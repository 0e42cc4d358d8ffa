"""Reads what the workers publish on `<prefix>.snapshots`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import orjson

from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.connection import BrokerError
from stream_app.kafka.reading import catch_up
from stream_app.settings.kafka import KafkaSettings

Snapshot = dict[str, Any]

_POLL_SECONDS = 0.5


async def latest_snapshots(kafka: KafkaSettings) -> list[Snapshot]:
    """The highest version under each key, in the order of the keys."""
    async with Cluster(kafka) as cluster:
        return await _newer(cluster, await _beginning(cluster), {})


async def follow_snapshots(kafka: KafkaSettings) -> AsyncIterator[Snapshot]:
    """The latest snapshots, and then each newer one, for ever. Raises `BrokerError` if the cluster is lost."""
    async with Cluster(kafka) as cluster:
        positions = await _beginning(cluster)
        versions: dict[bytes, int] = {}
        while True:
            for snapshot in await _newer(cluster, positions, versions):
                yield snapshot
            await asyncio.sleep(_POLL_SECONDS)


async def _beginning(cluster: Cluster) -> dict[Partition, int]:
    topic = cluster.kafka.topic("snapshots")
    if partitions := await cluster.partitions([topic]):
        return dict.fromkeys(partitions, 0)
    raise BrokerError(
        f"Kafka at {cluster.kafka.bootstrap} has no topic {topic}; check kafka.prefix, or start `stream-app run`"
    )


async def _newer(cluster: Cluster, positions: dict[Partition, int], versions: dict[bytes, int]) -> list[Snapshot]:
    found: dict[bytes, Snapshot] = {}
    async for _, record in catch_up(cluster, positions):
        if record.key is None or record.value is None:
            continue
        try:
            snapshot = orjson.loads(record.value)
            is_newer = snapshot["version"] > versions.get(record.key, -1)
        except (orjson.JSONDecodeError, KeyError, TypeError):
            continue  # Someone else's record must not cut every sampler off from the weights.
        if is_newer:
            found[record.key], versions[record.key] = snapshot, snapshot["version"]
    return [found[key] for key in sorted(found)]
