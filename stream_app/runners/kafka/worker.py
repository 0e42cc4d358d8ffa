"""One worker, from its first connection to its last checkpoint. It is also what the HTTP routes serve."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, TypeVar

import aiokafka.client
import msgspec
from aiokafka.protocol.metadata import MetadataRequest

from stream_app.errors import StateError, StreamAppError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.connection import UnreachableError
from stream_app.kafka.reading import catch_up
from stream_app.kafka.sources import SourceProducer
from stream_app.kafka.writing import Writer
from stream_app.runners.kafka.agents import Agents
from stream_app.runners.kafka.broker_time import BrokerTime
from stream_app.runners.kafka.clock import STATUS_KEY, Clock, ClockStatus
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.layout import START_AGAIN, log_topic, prepare_topics
from stream_app.runners.kafka.membership import Membership
from stream_app.runners.kafka.outbox import PUBLIC_TOPICS, Outbox
from stream_app.runners.kafka.posting import post_records
from stream_app.runners.kafka.reader import SourceReader
from stream_app.runners.kafka.settings_log import SettingsLog
from stream_app.runners.kafka.vitals import Vitals
from stream_app.settings.events import FormatName
from stream_app.settings.load import Settings
from stream_app.settings.rules import Rules
from stream_app.stages.generations import announcements, next_generation
from stream_app.stages.intake import Rejections
from stream_app.stages.messages import Generation, Report
from stream_app.times import now_ms
from stream_app.web.board import Board
from stream_app.web.service import Health

log = logging.getLogger(__name__)
T = TypeVar("T")

_SAVE_SECONDS = 7
_FOLLOW_SECONDS = 0.5
_BROKER = "the connection to Kafka"

# aiokafka asks the broker to create any topic that it looks up. One of ours, or a source, would come back empty.
aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


class Worker:
    def __init__(self, settings: Settings, accept_loss: bool = False) -> None:
        self._settings, self._kafka, self._accept_loss = settings, settings.kafka, accept_loss
        self._patience = max(20, 4 * settings.kafka.session_timeout / 1_000)
        """How long the broker may be away. A part that is silent for half as long again is stuck."""
        self.board = Board()
        self._vitals, self._status = Vitals(), ClockStatus()
        self._context: Context | None = None
        self._agents: Agents | None = None
        self._reader: SourceReader | None = None
        self._phase = "It is starting."
        self._stack = AsyncExitStack()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    @property
    def rules(self) -> Rules:
        return self._context.generation.rules if self._context else self._settings.rules

    def health(self) -> Health:
        stuck = self._vitals.silent(self._patience)
        if stuck:
            reason = f"There has been no progress in {', '.join(stuck)}."
        elif _BROKER in self._vitals.silent(5):
            reason = f"Kafka at {self._kafka.bootstrap} does not answer."
        else:
            is_settled = self._agents and self._agents.is_settled
            reason = self._phase or ("" if is_settled else "It is joining the group and restoring its shards.")
        return Health(
            live=not stuck,
            ready=not reason,
            reason=reason,
            now=self._context.time.now() if self._context else now_ms(),
            clock=self._status.clock,
            lag={(topic, partition): lag for topic, partition, lag in self._status.lag},
            holding=self._status.holding,
            backlog=dict(self._agents.backlog) if self._agents else {},
            shards={stage: len(each.numbers) for stage, each in self._agents.runners.items()} if self._agents else {},
        )

    async def accept(self, records: Sequence[bytes], format: FormatName) -> Rejections:
        if not self._context:
            raise UnreachableError("this worker has not reached Kafka yet")
        return await post_records(self._producer, self._context.generation, self._context.time.now(), records, format)

    async def run(self, asked_to_stop: asyncio.Event) -> None:
        """Returns with everything saved. Any failure is final: the next start goes on from the checkpoints."""
        try:
            self._spawn(self._start())
            await self._unless_failed(asked_to_stop.wait())
            self._phase = "It is stopping."
            is_clean = await self._unless_failed(self._save())
            log.info("Saved and stopped" if is_clean else "Stopped before it had caught up; nothing is lost")
        except StateError:
            # The other shards are sound. Left unclean by a new release, they would keep the old one out as well.
            if not asked_to_stop.is_set():
                with suppress(StreamAppError):
                    await self._save()
            raise
        finally:
            for task in self._tasks:
                task.cancel()
            closing = [self._stack.aclose(), *([self._agents.leave()] if self._agents else [])]
            await asyncio.wait(map(asyncio.create_task, closing), timeout=1.5)

    async def _start(self) -> None:
        cluster = await self._connect()
        writer = await self._stack.enter_async_context(Writer(self._kafka, self._patience))
        writer.failure.add_done_callback(lambda failure: self._fail(failure.result()))
        settings_log = SettingsLog(cluster)
        context = await self._prepare(cluster, writer, settings_log)
        self._producer = SourceProducer(self._kafka)
        self._stack.push_async_exit(self._producer)
        followed = await cluster.partitions(map(self._kafka.topic, ("snapshots", "status")))
        positions = dict.fromkeys(followed, 0)
        await self._read_reports(context, positions)
        await self._adopt(context, context.generation)
        membership = await self._stack.enter_async_context(Membership(self._kafka, context.group))
        agents, reader = Agents(context), SourceReader(context, membership, self._accept_loss)
        clock = Clock(context, lambda: bool(agents.runners["account"].numbers), lambda: self._status)
        self._context, self._agents, self._reader, self._phase = context, agents, reader, ""
        self._reading = self._spawn(reader.run())
        for work in (membership.stay(), agents.run(), agents.watch(), clock.run(), self._watch()):
            self._spawn(work)
        for runner in agents.runners.values():
            self._spawn(runner.keep_reporting())
            self._spawn(runner.keep_saving())
        while True:
            await asyncio.sleep(_FOLLOW_SECONDS)
            await self._read_reports(context, positions)
            if generations := await settings_log.catch_up():
                await self._adopt(context, generations[-1])

    async def _connect(self) -> Cluster:
        deadline, has_warned = time.monotonic() + self._patience, False
        while True:
            try:
                return await self._stack.enter_async_context(Cluster(self._kafka, self._patience))
            except UnreachableError as error:
                if time.monotonic() > deadline:
                    raise
                if not has_warned:
                    log.warning("Waiting up to %g s: %s", self._patience, error)
                self._phase, has_warned = f"Kafka at {self._kafka.bootstrap} does not answer.", True
            await asyncio.sleep(1)

    async def _prepare(self, cluster: Cluster, writer: Writer, settings_log: SettingsLog) -> Context:
        kafka, rules = self._kafka, self._settings.rules
        # A generation is logged before it is announced, so the log must be looked at first.
        used = any((await cluster.ends(await cluster.partitions([log_topic(kafka, "account")]))).values())
        await settings_log.catch_up()
        if used and not settings_log.latest:
            raise StateError(
                f"{settings_log.partition.topic} was deleted, or `stream-app move` did not finish; {START_AGAIN}"
            )
        if created := await prepare_topics(cluster, has_run=bool(settings_log.latest)):
            log.info("Created the topics %s.{%s}", kafka.prefix, ",".join(name.rpartition(".")[2] for name in created))
        broker_time = BrokerTime(kafka, writer)
        now = await broker_time.ask()
        if not (generation := settings_log.latest) or generation.rules.document != rules.document:
            await settings_log.publish(writer, lambda latest, weights: next_generation(latest, rules, weights, now))
        topics = await cluster.topics(map(kafka.topic, (*PUBLIC_TOPICS, "settings")))
        installation, outbox = topics[settings_log.partition.topic].id, Outbox(kafka, writer, topics)
        latest: Any = settings_log.latest
        return Context(kafka, cluster, outbox, broker_time, self.board, self._vitals, installation, latest)

    async def _adopt(self, context: Context, generation: Generation) -> None:
        for deliveries in announcements(generation, self._kafka.shards):
            await context.outbox.deliver_now(deliveries)
        context.generation = generation
        sources = ", ".join(source.topic for source in generation.rules.sources)
        is_ours = generation.rules.document == self._settings.rules.document
        whose = "" if is_ours else ", which another worker published and which differ from this one's"
        log.info("Reading %s under generation %d of the settings%s", sources, generation.number, whose)

    async def _read_reports(self, context: Context, positions: dict[Any, int]) -> None:
        """Every worker serves every pool, whoever learns it."""
        snapshots = self._kafka.topic("snapshots")
        async for partition, record in catch_up(context.cluster, positions):
            key = (record.key or b"").decode(errors="replace")
            with suppress(msgspec.DecodeError):  # Not a record of ours.
                if partition.topic == snapshots:
                    self.board.post(Report("snapshots", key, record.value))
                elif key == STATUS_KEY:
                    self._status = msgspec.json.decode(record.value or b"", type=ClockStatus)
                else:
                    self.board.post(Report("status", key, record.value))
        self._vitals.beat(_BROKER)

    async def _watch(self) -> None:
        """A worker that is stuck gives up its work, whether or not anything probes it."""
        was_connected = True
        while True:
            before = time.monotonic()
            await asyncio.sleep(1)
            if (paused := time.monotonic() - before) > 5:
                self._vitals.excuse(paused)
            if was_connected != (was_connected := _BROKER not in self._vitals.silent(5)):
                level, news = (logging.INFO, "answers again") if was_connected else (logging.WARNING, "does not answer")
                log.log(level, "Kafka at %s %s", self._kafka.bootstrap, news)
            if stuck := self._vitals.silent(seconds := self._patience * 1.5):
                raise StreamAppError(f"no progress in {', '.join(stuck)} for {seconds:g} s; start the worker again")

    async def _save(self) -> bool:
        """Returns whether the stop is clean."""
        if not (self._agents and self._reader):
            return False
        self._reader.stop()
        try:
            async with asyncio.timeout(_SAVE_SECONDS):
                cleanly = await asyncio.gather(*(runner.stop() for runner in self._agents.runners.values()))
                await asyncio.wait([self._reading])
        except TimeoutError:
            raise StreamAppError(
                f"could not save within {_SAVE_SECONDS} s; nothing is lost, but the next start will repeat some work"
            ) from None
        return all(cleanly) and self._agents.has_started

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(lambda _: task.cancelled() or self._fail(task.exception()))
        return task

    def _fail(self, error: BaseException | None) -> None:
        if error and not self._failure.done():
            self._failure.set_result(error)

    async def _unless_failed(self, work: Coroutine[Any, Any, T]) -> T:
        task = self._spawn(work)
        await asyncio.wait([task, self._failure], return_when=asyncio.FIRST_COMPLETED)
        if self._failure.done():
            raise self._failure.result()
        return task.result()
