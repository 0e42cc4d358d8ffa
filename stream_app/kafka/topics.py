"""Creates topics, and reads their settings."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from aiokafka import errors

from stream_app.kafka.cluster import Cluster, check
from stream_app.kafka.connection import REQUEST_SECONDS, BrokerError
from stream_app.kafka.internals import CreateTopicsRequest, DescribeConfigsRequest

_TOPIC_RESOURCE = 2
_GROUPS_TOPIC = "__consumer_offsets"


@dataclass(frozen=True)
class TopicPlan:
    name: str
    partitions: int
    config: Mapping[str, str] = field(default_factory=dict)


async def replicas_wanted(cluster: Cluster, others: Iterable[str] = ()) -> int:
    """Up to three. Brokers that are down just now must count too, and the topics that are there tell of them."""
    counts = [cluster.brokers]
    for name in (_GROUPS_TOPIC, *others):
        with suppress(BrokerError):  # This user may not be allowed to see it.
            counts += (topic.replicas for topic in (await cluster.topics([name])).values())
    return min(3, max(counts))


async def create_topics(cluster: Cluster, plans: Sequence[TopicPlan], replicas: int | None = None) -> list[str]:
    """Creates those that are missing, and returns their names once they can be seen."""
    existing = await cluster.topics(plan.name for plan in plans)
    missing = [plan for plan in plans if plan.name not in existing]
    if not missing:
        return []
    replicas = replicas or await replicas_wanted(cluster)
    durability = {"min.insync.replicas": str(max(1, replicas - 1))}
    topics = [(plan.name, plan.partitions, replicas, (), [*(durability | {**plan.config}).items()]) for plan in missing]

    async def create() -> None:
        response = await cluster.ask_controller(CreateTopicsRequest(topics, REQUEST_SECONDS * 1_000, False))
        for name, code, message in response.topic_errors:
            if errors.for_code(code).retriable:
                check(code, name)
            if code not in (0, errors.TopicAlreadyExistsError.errno):
                raise BrokerError(f"cannot create the topic {name}: {message or errors.for_code(code).message}")

    async def see() -> None:
        if len(await cluster.topics(plan.name for plan in missing)) < len(missing):
            raise errors.UnknownTopicOrPartitionError("a topic that was just created")

    await cluster.persist(create)
    await asyncio.sleep(0.05)
    await cluster.persist(see)
    return [plan.name for plan in missing]


async def topic_configs(cluster: Cluster, names: Sequence[str], keys: Sequence[str]) -> dict[str, dict[str, str]]:
    async def attempt() -> dict[str, dict[str, str]]:
        response = await cluster.ask_any(DescribeConfigsRequest([(_TOPIC_RESOURCE, name, keys) for name in names]))
        for code, _, _, name, _ in response.resources:
            check(code, name)
        return {name: {key: value for key, value, *_ in entries} for *_, name, entries in response.resources}

    return await cluster.persist(attempt)
