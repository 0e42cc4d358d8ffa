"""Reads what the workers publish on `<prefix>.snapshots`."""

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import Any

import msgspec
import orjson

from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.connection import BrokerError
from stream_app.kafka.reading import catch_up
from stream_app.settings.kafka import KafkaSettings

Snapshot = dict[str, Any]

_POLL_SECONDS = 0.5
_KINDS = ("weights", "agent")


class _Head(msgspec.Struct):
    kind: str
    pool: str
    version: int


_read_head = msgspec.json.Decoder(_Head).decode


async def latest_snapshots(kafka: KafkaSettings, kinds: Collection[str] = _KINDS) -> list[Snapshot]:
    """The highest version under each key, in the order of the keys."""
    async with Cluster(kafka) as cluster:
        return await _newer(cluster, await snapshot_partitions(cluster), {}, kinds)


async def follow_snapshots(kafka: KafkaSettings) -> AsyncIterator[Snapshot]:
    """The latest snapshots, and then each newer one, for ever. Raises `BrokerError` if the cluster is lost."""
    async with Cluster(kafka) as cluster:
        positions = await snapshot_partitions(cluster)
        versions: dict[bytes, int] = {}
        while True:
            for snapshot in await _newer(cluster, positions, versions, _KINDS):
                yield snapshot
            await asyncio.sleep(_POLL_SECONDS)


async def snapshot_partitions(cluster: Cluster) -> dict[Partition, int]:
    topic = cluster.kafka.topic("snapshots")
    if partitions := await cluster.partitions([topic]):
        return dict.fromkeys(partitions, 0)
    raise BrokerError(
        f"Kafka at {cluster.kafka.bootstrap} has no topic {topic}; check kafka.prefix, or start `stream-app run`"
    )


async def _newer(
    cluster: Cluster, positions: dict[Partition, int], versions: dict[bytes, int], kinds: Collection[str]
) -> list[Snapshot]:
    found: dict[bytes, bytes] = {}
    async for _, record in catch_up(cluster, positions):
        key = record.key or b""
        if record.value is None:
            found.pop(key, None)
            versions.pop(key, None)
            continue
        try:
            head = _read_head(record.value)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            continue  # Someone else's record must not cut every sampler off from the weights.
        if head.kind in kinds and head.version > versions.get(key, -1):
            found[key], versions[key] = record.value, head.version
    return [orjson.loads(found[key]) for key in sorted(found)]
