"""What a worker does before it reads an event: reaches the cluster, and settles its topics and its settings."""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack

from stream_app.errors import StateError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.connection import UnreachableError
from stream_app.kafka.writing import Writer
from stream_app.runners.kafka.broker_time import BrokerTime
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.layout import START_AGAIN, log_topic, prepare_topics, refuse_own_topics
from stream_app.runners.kafka.outbox import PUBLIC_TOPICS, Outbox
from stream_app.runners.kafka.reports import Reports
from stream_app.runners.kafka.settings_log import SettingsLog
from stream_app.runners.kafka.vitals import Vitals
from stream_app.settings.events import Source
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.load import Settings
from stream_app.stages.messages import BOOKKEEPER

log = logging.getLogger(__name__)


async def prepare(
    settings: Settings, reports: Reports, vitals: Vitals, stack: AsyncExitStack, accept_loss: bool
) -> Context:
    """The context's generation is logged, but not yet announced to the shards. `stack` closes the connections."""
    kafka, rules = settings.kafka, settings.rules
    refuse_own_topics(kafka, rules.sources)
    cluster = await _connect(kafka, vitals.patience, stack)
    writer = await stack.enter_async_context(Writer(kafka, vitals.patience))
    broker_time = BrokerTime(kafka, writer)
    settings_log = SettingsLog(cluster, writer, broker_time, reports)
    await _settle_topics(cluster, settings_log, rules.sources)
    await reports.catch_up(cluster)
    await broker_time.ask(since=reports.clock.clock)
    if change := settings_log.history.at_start(settings):
        (await settings_log.propose(change, accept_loss)).log_to(log)
    generation = settings_log.history.latest
    topics = await cluster.topics(map(kafka.topic, (*PUBLIC_TOPICS, "settings")))
    outbox, installation = Outbox(kafka, writer, topics), topics[kafka.topic("settings")].id
    return Context(kafka, cluster, outbox, broker_time, reports, settings_log, vitals, installation, generation)


async def _connect(kafka: KafkaSettings, patience: float, stack: AsyncExitStack) -> Cluster:
    deadline, has_warned = time.monotonic() + patience, False
    while True:
        try:
            return await stack.enter_async_context(Cluster(kafka, patience))
        except UnreachableError as error:
            if time.monotonic() > deadline:
                raise
            if not has_warned:
                log.warning("Waiting up to %g s: %s", patience, error)
            has_warned = True
        await asyncio.sleep(1)


async def _settle_topics(cluster: Cluster, settings_log: SettingsLog, sources: Iterable[Source]) -> None:
    kafka = cluster.kafka
    # A generation is logged before it is announced, so beside another new worker the order of these two matters.
    ends = await cluster.ends(await cluster.partitions([log_topic(kafka, BOOKKEEPER)]))
    await settings_log.catch_up()
    if any(ends.values()) and not settings_log.history.version:
        raise StateError(f"{kafka.topic('settings')} was deleted, or `stream-app move` did not finish; {START_AGAIN}")
    if created := await prepare_topics(cluster, sources, has_run=bool(settings_log.history.version)):
        log.info("Created the topics %s.{%s}", kafka.prefix, ",".join(name.rpartition(".")[2] for name in created))
