"""Creates topics, and reads their settings."""

import asyncio
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from aiokafka import errors

from stream_app.kafka.cluster import Cluster, check
from stream_app.kafka.connection import REQUEST_SECONDS, BrokerError
from stream_app.kafka.internals import CreateTopicsRequest, DescribeConfigsRequest

log = logging.getLogger(__name__)

IN_SYNC = "min.insync.replicas"
_TOPIC_RESOURCE, _MOST_REPLICAS = 2, 3
_GROUPS_TOPIC = "__consumer_offsets"
_REFUSALS_OF_SETTINGS = (errors.InvalidConfigurationError, errors.InvalidRequestError, errors.PolicyViolationError)


@dataclass(frozen=True)
class TopicPlan:
    name: str
    partitions: int
    config: Mapping[str, str] = field(default_factory=dict)
    tuning: Mapping[str, str] = field(default_factory=dict)
    """Settings that are left out if the cluster refuses them, as managed ones do."""


async def replicas_needed(cluster: Cluster, others: Iterable[str] = ()) -> int:
    """Up to three. Brokers that are down just now must count too, and the topics that are there tell of them."""
    counts = [cluster.brokers]
    for name in (_GROUPS_TOPIC, *others):
        with suppress(BrokerError):  # This user may not be allowed to see it.
            counts += (topic.replicas for topic in (await cluster.topics([name])).values())
    return min(_MOST_REPLICAS, max(counts))


async def create_topics(cluster: Cluster, plans: Sequence[TopicPlan], fewest_replicas: int | None = None) -> list[str]:
    """Creates those that are missing, and returns their names once they can be seen.

    It asks for three replicas first. A KRaft controller grants them on brokers that are down, of which a client
    may have no other way to hear.
    """
    existing = await cluster.topics(plan.name for plan in plans)
    if not (missing := {plan.name: plan for plan in plans if plan.name not in existing}):
        return []
    replicas, fewest_replicas = _MOST_REPLICAS, fewest_replicas or await replicas_needed(cluster)
    left, left_out = list(missing.values()), set[str]()
    while refusals := await cluster.persist(partial(_create, cluster, left, replicas, left_out)):
        left = [missing[name] for name, _, _ in refusals]
        name, kind, message = refusals[0]
        if kind is errors.InvalidReplicationFactorError and replicas > fewest_replicas:
            replicas -= 1
        elif kind in _REFUSALS_OF_SETTINGS and (blamed := _blamed({*left[0].tuning, IN_SYNC} - left_out, message)):
            left_out |= blamed
        else:
            raise BrokerError(f"cannot create the topic {name}: {message.rstrip('.')}{_remedy(kind, left[0])}")
    if left_out:
        log.warning("Kafka refuses %s on a topic, so its own values apply", ", ".join(sorted(left_out)))

    async def see() -> None:
        if len(await cluster.topics(missing)) < len(missing):
            raise errors.UnknownTopicOrPartitionError("a topic that was just created")

    await asyncio.sleep(0.05)
    await cluster.persist(see)
    return list(missing)


async def _create(
    cluster: Cluster, plans: Sequence[TopicPlan], replicas: int, left_out: set[str]
) -> list[tuple[str, type, str]]:
    """Returns each topic that is refused, with the error and its message."""
    topics = []
    for plan in plans:
        tuning = {IN_SYNC: str(max(1, replicas - 1)), **plan.tuning}
        config = [*plan.config.items(), *(each for each in tuning.items() if each[0] not in left_out)]
        topics.append((plan.name, plan.partitions, replicas, (), config))
    response = await cluster.ask_controller(CreateTopicsRequest(topics, REQUEST_SECONDS * 1_000, False))
    refusals = []
    for name, code, message in response.topic_errors:
        if (kind := errors.for_code(code)).retriable:
            check(code, name)
        if code not in (0, errors.TopicAlreadyExistsError.errno):
            refusals.append((name, kind, message or kind.message))
    return refusals


def _blamed(keys: set[str], message: str) -> set[str]:
    """Those that the message names. If it names none, the one that guards against loss is the last to go."""
    return {key for key in keys if key in message} or keys - {IN_SYNC} or keys


def _remedy(kind: type, plan: TopicPlan) -> str:
    if kind is errors.InvalidReplicationFactorError:
        return "; the cluster's other topics have that many replicas, so bring up the brokers that are down"
    if kind in _REFUSALS_OF_SETTINGS:
        needs = "".join(f", {key}={value}" for key, value in plan.config.items())
        return f"; it needs partitions={plan.partitions}{needs}"
    return "; check this user's ACLs, or create it yourself" if "Authorization" in kind.__name__ else ""


async def topic_configs(cluster: Cluster, names: Sequence[str], keys: Sequence[str]) -> dict[str, dict[str, str]]:
    """A managed cluster may not tell of every key."""

    async def attempt() -> dict[str, dict[str, str]]:
        response = await cluster.ask_any(DescribeConfigsRequest([(_TOPIC_RESOURCE, name, keys) for name in names]))
        for code, _, _, name, _ in response.resources:
            check(code, name)
        return {
            name: {key: value for key, value, *_ in entries if value is not None}
            for *_, name, entries in response.resources
        }

    return await cluster.persist(attempt)
