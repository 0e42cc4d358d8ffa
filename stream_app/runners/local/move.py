"""Hands a data folder's state to a Kafka cluster that has none: the same checkpoints, under other logs."""

from itertools import accumulate
from pathlib import Path

import msgspec

from stream_app import limits
from stream_app.changes.trail import Act
from stream_app.errors import InputError, SettingsError
from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.connection import REQUEST_SECONDS
from stream_app.kafka.writing import Writer
from stream_app.runners.embedded import Embedded
from stream_app.runners.kafka.layout import log_topic, prepare_topics, refuse_own_topics, state_topic
from stream_app.runners.local.folder import MOVED, Folder
from stream_app.runners.local.journal import Journal
from stream_app.runners.local.state import State
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.load import Settings
from stream_app.stages.generations import Generation
from stream_app.stages.messages import BOOKKEEPER, Envelope
from stream_app.stages.shard import STAGES
from stream_app.stages.storage import wire
from stream_app.times import now_ms

_RECORD_OVERHEAD = 100


async def move_to_kafka(path: Path, settings: Settings) -> Embedded:
    """Returns the stages that were moved. One that fails can be made again."""
    kafka = settings.kafka
    with Folder(path) as folder:
        state = State(folder, kafka.shards)
        if not state.mark.generation:
            raise InputError(f"{path} was never served, so there is nothing to move")
        if state.mark.shards != kafka.shards:
            raise SettingsError(f"{path} has {state.mark.shards} shards, so set kafka.shards = {state.mark.shards}")
        history = Journal(folder, state).history
        if restated := history.restated(now_ms()):
            history.add(restated)
            state.stages.configure(restated)
        # The workers' first start is made here, where the sources are free to change and a refusal leaves a way back.
        if change := history.at_start(settings):
            history.add(history.decide(change, state.stages.holdings(), now_ms()).generation)
            state.stages.configure(history.latest)
        refuse_own_topics(kafka, history.latest.rules.sources)
        async with Cluster(kafka) as cluster, Writer(kafka, REQUEST_SECONDS) as writer:
            await _require_unused(cluster)
            await prepare_topics(cluster, history.latest.rules.sources, has_run=False)
            # Workers refuse logs without settings, so from this record to the last, none can start on half a state.
            await writer.store(Partition(log_topic(kafka, BOOKKEEPER), 0), wire.encode(Envelope(history.latest)))
            await _write_stages(writer, kafka, state.stages)
            await _write_trail(writer, kafka, folder.acts())
            folder.note(MOVED, f"Kafka at {kafka.bootstrap}, under the prefix {kafka.prefix}".encode())
            await _write_history(writer, kafka, history.generations)
        return state.stages


async def _require_unused(cluster: Cluster) -> None:
    kafka = cluster.kafka
    topics = [kafka.topic("settings"), *(log_topic(kafka, stage) for stage in STAGES if stage != BOOKKEEPER)]
    if any((await cluster.ends(await cluster.partitions(topics))).values()):
        raise InputError(
            f"Kafka at {kafka.bootstrap} already holds state under the prefix {kafka.prefix!r}, and two states cannot "
            "be merged; start `stream-app run` if this folder was moved there, or else choose a new kafka.prefix"
        )


async def _write_stages(writer: Writer, kafka: KafkaSettings, stages: Embedded) -> None:
    async def post(partition: Partition, key: str, value: bytes | None) -> None:
        writer.post(partition, value, key.encode())
        if writer.is_full:
            await writer.flush()

    for (stage, number), shard in stages.shards.items():
        shard.rebase()
        for step in shard.checkpoint(clean=True):
            for key, value in step:
                await post(Partition(state_topic(kafka, stage), number), key, value)
    for report in stages.reports(0, everything=True):
        await post(Partition(kafka.topic(report.topic), 0), report.key, report.value)
    await writer.flush()


async def _write_trail(writer: Writer, kafka: KafkaSettings, acts: list[Act]) -> None:
    for act in reversed(acts):
        writer.post(Partition(kafka.topic("trail"), 0), msgspec.json.encode(act))
    await writer.flush()


async def _write_history(writer: Writer, kafka: KafkaSettings, generations: list[Generation]) -> None:
    """As much of it as fits one batch, which is stored whole or not at all."""
    records = [wire.encode(generation) for generation in reversed(generations)]
    sizes = accumulate(len(record) + _RECORD_OVERHEAD for record in records)
    for record in reversed(records[: max(1, sum(size < limits.OUTPUT_BYTES for size in sizes))]):
        writer.post(Partition(kafka.topic("settings"), 0), record)
    await writer.flush()
