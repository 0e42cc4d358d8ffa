"""The topics that the workers own, and what each must be like."""

import logging
from collections.abc import Iterable, Mapping

from stream_app import limits
from stream_app.errors import SettingsError, StateError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import TopicPlan, create_topics, replicas_wanted, topic_configs
from stream_app.settings.events import Source
from stream_app.settings.kafka import KafkaSettings
from stream_app.stages.messages import StageName, shard_count
from stream_app.stages.shard import STAGES
from stream_app.times import DAY, HOUR, MINUTE

log = logging.getLogger(__name__)

START_AGAIN = "restore the cluster from a backup, or learn again from the events under a new `kafka.prefix`"

_KAFKA_DEFAULT_RECORD_BYTES = 1_048_588
# Kafka compacts and deletes only whole, closed segments, so they are kept small and young.
_BASE = {"max.message.bytes": _KAFKA_DEFAULT_RECORD_BYTES, "segment.bytes": 64 << 20, "retention.bytes": -1}
_KEPT = {**_BASE, "cleanup.policy": "delete", "retention.ms": -1, "segment.ms": HOUR}
_WEEK = {**_KEPT, "retention.ms": 7 * DAY}
_CLOCK = {**_KEPT, "retention.ms": HOUR, "message.timestamp.type": "LogAppendTime"}
_COMPACTED = {**_BASE, "cleanup.policy": "compact", "segment.ms": 10 * MINUTE, "max.compaction.lag.ms": DAY}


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
    replicas = await replicas_wanted(cluster, [source.topic for source in sources])
    created = await create_topics(cluster, plans, replicas)
    topics = await cluster.topics(plan.name for plan in vital)
    for plan in vital:
        if (found := len(topics[plan.name].leaders)) != plan.partitions:
            raise SettingsError(
                f"{plan.name} has {found} partitions where {plan.partitions} are needed; "
                "kafka.shards is fixed at the first start, so set it back, or use a new kafka.prefix"
            )
    if replicas > 1 and (single := [name for name, topic in topics.items() if topic.replicas == 1]):
        log.warning("%s have one replica, so losing a broker would lose all state; add replicas", ", ".join(single))
    await _check_configs(cluster, [plan for plan in plans if plan.name not in created], vital)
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
    ]


def _plan(name: str, partitions: int, config: Mapping[str, object]) -> TopicPlan:
    return TopicPlan(name, partitions, {key: str(value) for key, value in config.items()})


async def _check_configs(cluster: Cluster, plans: list[TopicPlan], vital: list[TopicPlan]) -> None:
    keys = ("cleanup.policy", "retention.ms", "retention.bytes", "message.timestamp.type", "max.message.bytes")
    configs = await topic_configs(cluster, [plan.name for plan in plans], keys)
    for plan in plans:
        config, needed = configs[plan.name], ["message.timestamp.type"]
        if plan.config["cleanup.policy"] == "compact":
            needed += ["cleanup.policy"]
        elif plan in vital:
            needed += ["cleanup.policy", "retention.ms", "retention.bytes"]
        wrong = [key for key in needed if key in plan.config and config[key] != plan.config[key]]
        if int(config["max.message.bytes"]) < limits.OUTPUT_BYTES + 10_000:
            wrong.append("max.message.bytes")
        if wrong:
            found, wanted = (",".join(f"{key}={each[key]}" for key in wrong) for each in (config, plan.config))
            raise SettingsError(f"the topic {plan.name} has {found}, with which records would be lost; set {wanted}")
