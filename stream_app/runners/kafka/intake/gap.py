"""What retention took from the sources before anything was learned from them."""

import logging
from contextlib import aclosing, suppress

from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.connection import BrokerError
from stream_app.kafka.reading import catch_up
from stream_app.kafka.topics import topic_configs
from stream_app.settings.rules import Rules
from stream_app.stages.generations import Gap
from stream_app.times import format_time

log = logging.getLogger(__name__)


async def find_gap(cluster: Cluster, rules: Rules, now: int) -> Gap:
    """From when on every source of outcomes or links is whole."""
    whole_from, first_offsets = 0, dict[str, int]()
    topics = await cluster.topics(source.topic for source in rules.sources if source.type != "impression")
    for name, topic in topics.items():
        starts = await cluster.starts(Partition(name, at) for at in topic.leaders)
        first_offsets |= {source_name(partition, topic.id): start for partition, start in starts.items()}
        stamps = [await _first_timestamp(cluster, partition, start) for partition, start in starts.items() if start]
        if None in stamps:
            # A partition has expired to its end. The others may have kept older records than it lost.
            stamps.append(now - await _retention_ms(cluster, name) if any(stamps) else now)
        whole_from = max([whole_from, *filter(None, stamps)])
    if whole_from := min(whole_from, now):
        log.warning(
            "Outcomes from before %s may have expired, so the impressions from before then are left out",
            format_time(whole_from),
        )
    return Gap(whole_from, now, first_offsets)


async def _retention_ms(cluster: Cluster, topic: str) -> int:
    """0 if it has none, or this user may not see it."""
    with suppress(BrokerError):
        return max(0, int((await topic_configs(cluster, [topic], ["retention.ms"]))[topic].get("retention.ms", 0)))
    return 0


def source_name(partition: Partition, topic_id: str) -> str:
    """A topic that is deleted and created again starts at offset 0, so it must be another source to the marks."""
    return f"{partition.topic}/{partition.partition}/{topic_id}"


async def _first_timestamp(cluster: Cluster, partition: Partition, start: int) -> int | None:
    async with aclosing(catch_up(cluster, {partition: start})) as records:
        async for _, record in records:
            return record.timestamp if record.timestamp > 0 else None
    return None
