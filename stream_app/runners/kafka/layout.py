"""The topics that the workers own, and what each must be like."""

import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from stream_app import limits
from stream_app.changes.trail import KEPT_FOR
from stream_app.errors import SettingsError, StateError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.internals import Topic
from stream_app.kafka.topics import IN_SYNC, TopicPlan, create_topics, replicas_needed, topic_configs
from stream_app.settings.events import Source
from stream_app.settings.kafka import KafkaSettings
from stream_app.stages.messages import StageName, shard_count
from stream_app.stages.shard import STAGES
from stream_app.times import DAY, HOUR, MINUTE

log = logging.getLogger(__name__)

START_AGAIN = "restore the cluster from a backup, or learn again from the events under a new `kafka.prefix`"

_KAFKA_DEFAULT_RECORD_BYTES = 1_048_588


class _Kind(NamedTuple):
    needed: Mapping[str, object]
    tuning: Mapping[str, object]


# Kafka compacts and deletes only whole, closed segments, so they are kept small and young.
_TUNING = {"max.message.bytes": _KAFKA_DEFAULT_RECORD_BYTES, "segment.bytes": 64 << 20, "segment.ms": HOUR}
_ANY_SIZE = {"retention.bytes": -1}
_KEPT = _Kind({"cleanup.policy": "delete", "retention.ms": -1, **_ANY_SIZE}, _TUNING)
_WEEK = _Kind({"cleanup.policy": "delete", "retention.ms": 7 * DAY}, _TUNING | _ANY_SIZE)
_TRAIL = _Kind({"cleanup.policy": "delete", "retention.ms": KEPT_FOR}, _TUNING | _ANY_SIZE | {"segment.ms": 7 * DAY})
_CLOCK = _Kind(
    {"message.timestamp.type": "LogAppendTime"}, _TUNING | {"cleanup.policy": "delete", "retention.ms": HOUR}
)
_COMPACTED = _Kind(
    {"cleanup.policy": "compact"}, _TUNING | _ANY_SIZE | {"segment.ms": 10 * MINUTE, "max.compaction.lag.ms": DAY}
)
_CHECKED_KEYS = (*_KEPT.needed, *_CLOCK.needed, "max.message.bytes", IN_SYNC)


def log_topic(kafka: KafkaSettings, stage: StageName) -> str:
    return kafka.topic(stage)


def state_topic(kafka: KafkaSettings, stage: StageName) -> str:
    return kafka.topic(f"{stage}-state")


def refuse_own_topics(kafka: KafkaSettings, sources: Iterable[Source]) -> None:
    """Reading `rejected`, say, would reject its records into it without end."""
    ours = {plan.name for plans in _plans(kafka) for plan in plans}
    for at, source in enumerate(sources):
        if source.topic in ours:
            raise SettingsError(f"sources[{at}].topic: the workers write {source.topic} themselves; name another")


async def prepare_topics(cluster: Cluster, sources: Iterable[Source], has_run: bool) -> list[str]:
    """Creates what is missing, and returns its names. Refuses topics with which results could go wrong."""
    kafka = cluster.kafka
    vital, others = _plans(kafka)
    plans = vital + others
    existing = await cluster.topics(plan.name for plan in vital)
    if has_run and (gone := [plan.name for plan in vital if plan.name not in existing]):
        raise StateError(f"{', '.join(gone)} held state and no longer exists; {START_AGAIN}")
    # A new cluster answers this only once it has had as many brokers as its own topics need.
    await cluster.committed(kafka.topic("intake"))
    replicas = await replicas_needed(cluster, [source.topic for source in sources])
    created = await create_topics(cluster, plans, replicas)
    topics = await cluster.topics(plan.name for plan in vital)
    for plan in vital:
        if (found := len(topics[plan.name].leaders)) != plan.partitions:
            raise SettingsError(
                f"{plan.name} has {found} partitions where {plan.partitions} are needed; "
                "kafka.shards is fixed at the first start, so set it back, or use a new kafka.prefix"
            )
    configs = await topic_configs(cluster, [plan.name for plan in plans], _CHECKED_KEYS)
    for plan in plans:
        _check_config(plan, configs[plan.name])
    _warn_of_risks(cluster, topics, configs, replicas)
    return created


def _plans(kafka: KafkaSettings) -> tuple[list[TopicPlan], list[TopicPlan]]:
    """The topics that results depend on, and the others."""
    vital = [_plan(kafka.topic("settings"), 1, _KEPT)]
    for stage in STAGES:
        shards = shard_count(stage, kafka.shards)
        vital += [_plan(log_topic(kafka, stage), shards, _KEPT), _plan(state_topic(kafka, stage), shards, _COMPACTED)]
    return vital, [
        _plan(kafka.topic("clock"), 1, _CLOCK),
        _plan(kafka.topic("snapshots"), 1, _COMPACTED),
        _plan(kafka.topic("status"), 1, _COMPACTED),
        _plan(kafka.topic("observations"), kafka.shards, _WEEK),
        _plan(kafka.topic("rejected"), 1, _WEEK),
        _plan(kafka.topic("trail"), 1, _TRAIL),
    ]


def _plan(name: str, partitions: int, kind: _Kind) -> TopicPlan:
    return TopicPlan(name, partitions, *({key: str(value) for key, value in each.items()} for each in kind))


def _check_config(plan: TopicPlan, config: Mapping[str, str]) -> None:
    """Of new topics too, since a managed cluster may cap a value and say nothing."""
    # How long the records for users to read are kept is up to them.
    needed = {} if plan.config.get("retention.ms", "-1") != "-1" else plan.config
    wrong = [key for key, value in needed.items() if config.get(key, value) != value]
    if int(config.get("max.message.bytes", _KAFKA_DEFAULT_RECORD_BYTES)) < limits.OUTPUT_BYTES + 10_000:
        wrong.append("max.message.bytes")
    if wrong:
        found, wanted = (
            ",".join(f"{key}={each[key]}" for key in wrong) for each in (config, {**plan.tuning, **needed})
        )
        raise SettingsError(f"the topic {plan.name} has {found}, with which records would be lost; set {wanted}")


def _warn_of_risks(
    cluster: Cluster, topics: Mapping[str, Topic], configs: Mapping[str, Mapping[str, str]], replicas: int
) -> None:
    in_sync = {name: min(int(configs[name].get(IN_SYNC, 1)), topic.replicas) for name, topic in topics.items()}
    if replicas > 1 and (single := [name for name, topic in topics.items() if topic.replicas == 1]):
        log.warning("%s have one replica, so losing a broker would lose all state; add replicas", ", ".join(single))
    if weak := [name for name, topic in topics.items() if topic.replicas > 2 and configs[name].get(IN_SYNC) == "1"]:
        log.warning("%s have %s=1, so losing a broker could lose their last records; set 2", ", ".join(weak), IN_SYNC)
    if cluster.brokers < (needed := max(in_sync.values())):
        log.warning("Waiting for more brokers: a write needs %d, and only %d is up", needed, cluster.brokers)
    if not all(int(topic.id, 16) for topic in topics.values()):
        log.warning("Kafka gives its topics no ids, so a source that is deleted and created again may go unread")
