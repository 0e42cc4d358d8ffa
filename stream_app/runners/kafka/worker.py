"""One worker, from its first connection to its last checkpoint. It is also what the HTTP routes serve."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from stream_app.audit.person import Held
from stream_app.changes.history import History
from stream_app.changes.proposal import Change, Outcome
from stream_app.changes.trail import Act
from stream_app.errors import StateError, StreamAppError
from stream_app.kafka.connection import UnreachableError
from stream_app.kafka.internals import never_create_topics
from stream_app.kafka.sources import SourceProducer
from stream_app.runners.kafka.agents import Agents
from stream_app.runners.kafka.books import read_held, read_trials
from stream_app.runners.kafka.clock import Clock
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.intake.group import Membership
from stream_app.runners.kafka.intake.posting import post_records
from stream_app.runners.kafka.intake.reader import SourceReader
from stream_app.runners.kafka.reports import MEMO_PREFIX, Reports
from stream_app.runners.kafka.starting import prepare
from stream_app.runners.kafka.sweeping import Sweeper
from stream_app.runners.kafka.trail import read_acts, record_act
from stream_app.runners.kafka.vitals import BROKER, Vitals
from stream_app.settings.events import FormatName
from stream_app.settings.load import Settings
from stream_app.settings.rules import Rules
from stream_app.stages.generations import Generation
from stream_app.stages.intake.stage import Rejections
from stream_app.stages.messages import BOOKKEEPER, Forget, Report, to_conductor
from stream_app.stages.storage.table import Table
from stream_app.times import now_ms
from stream_app.web.board import Board
from stream_app.web.service import Health

log = logging.getLogger(__name__)
T = TypeVar("T")

_SAVE_SECONDS, _CLOSE_SECONDS = 7, 1.5
_FOLLOW_SECONDS = 0.5


class _Running(NamedTuple):
    context: Context
    agents: Agents
    reader: SourceReader
    reading: asyncio.Task[None]


class Worker:
    def __init__(self, settings: Settings, asked_to_stop: asyncio.Event, accept_loss: bool, cache: Path | None) -> None:
        never_create_topics()
        self._settings, self._asked_to_stop, self._accept_loss = settings, asked_to_stop, accept_loss
        self._cache = cache
        self._reports, self._vitals = Reports(), Vitals(settings.kafka)
        self._running: _Running | None = None
        self._changed = asyncio.Event()
        self._producer = SourceProducer(settings.kafka)
        self._stack = AsyncExitStack()
        self._stack.push_async_exit(self._producer)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    @property
    def rules(self) -> Rules:
        return self.history.latest.in_force if self._running else self._settings.rules

    @property
    def history(self) -> History:
        return self._running.context.settings_log.history if self._running else History()

    @property
    def is_leader(self) -> bool:
        return bool(self._running and self._running.agents.runners[BOOKKEEPER].numbers)

    @property
    def board(self) -> Board:
        return self._reports.board

    def health(self) -> Health:
        if not self._running:
            return Health(
                ready=False, reason=f"It is connecting to Kafka at {self._settings.kafka.bootstrap}.", now=now_ms()
            )
        context, agents, *_ = self._running
        # In this order, so that a part that sticks meanwhile is never reported without its reason.
        live, status, reason = not self._vitals.stuck, self._reports.clock, self._why_not_ready(agents)
        return Health(
            live=live,
            ready=not reason,
            reason=reason,
            now=context.time.now(),
            clock=status.clock,
            lag={(topic, partition): lag for topic, partition, lag in status.lag},
            holding=status.holding,
            backlog=dict(agents.backlog),
            shards={stage: len(runner.numbers) for stage, runner in agents.runners.items()},
        )

    async def accept(self, records: Sequence[bytes], format: FormatName) -> Rejections:
        context = self._context()
        return await post_records(self._producer, context.generation, context.time.now(), records, format)

    def trusted_time(self) -> int | None:
        time = self._context().time
        return None if time.is_doubted else time.now()

    async def propose(self, change: Change) -> Outcome:
        outcome = await self._context().settings_log.propose(change)
        outcome.log_to(log)
        self._changed.set()
        return outcome

    async def forget(self, people: Forget) -> None:
        await self._context().settings_log.forget(people)

    async def record(self, act: Act) -> None:
        await record_act(self._context().cluster, act)

    async def acts(self) -> list[Act]:
        return await read_acts(self._context().cluster)

    async def held(self, visitors: list[int], users: list[int], with_colleagues: bool = False) -> Held:
        return await read_held(self._context().cluster, visitors, users, with_colleagues, self._cache)

    def trials(self) -> AsyncIterator[Table]:
        return read_trials(self._context().cluster)

    async def recall(self, key: str) -> bytes | None:
        await self._reports.catch_up(self._context().cluster)
        return self._reports.memos.get(key)

    async def remember(self, key: str, value: bytes) -> None:
        outbox = self._context().outbox
        await outbox.report(Report("status", MEMO_PREFIX + key, value))
        await outbox.writer.flush()

    async def run(self) -> None:
        """Returns with everything saved. Any failure is final: the next start goes on from the checkpoints."""
        try:
            self._spawn(self._start())
            await self._unless_failed(self._asked_to_stop.wait())
            is_clean = await self._unless_failed(self._save())
            log.info("Saved and stopped" if is_clean else "Stopped before it had caught up; nothing is lost")
        except StateError:
            # The other shards are sound. Left unclean by a new release, they would keep the old one out as well.
            if not self._asked_to_stop.is_set():
                with suppress(StreamAppError):
                    await self._save()
            raise
        finally:
            for task in self._tasks:
                task.cancel()
            closing = [self._stack.aclose(), *([self._running.agents.leave()] if self._running else [])]
            await asyncio.wait(map(asyncio.create_task, closing), timeout=_CLOSE_SECONDS)

    def _context(self) -> Context:
        if not self._running or self._asked_to_stop.is_set():
            raise UnreachableError("this worker is starting or stopping")
        return self._running.context

    async def _start(self) -> None:
        context = await prepare(self._settings, self._reports, self._vitals, self._stack, self._accept_loss)
        context.cache = self._cache
        context.outbox.writer.failure.add_done_callback(lambda failure: self._fail(failure.result()))
        await self._adopt(context, context.generation)
        membership = await self._stack.enter_async_context(Membership(context.kafka, context.group))
        agents, reader = Agents(context), SourceReader(context, membership, self._accept_loss)
        clock = Clock(context, is_ours=lambda: self.is_leader)
        self._running = _Running(context, agents, reader, self._spawn(reader.run()))
        for work in (membership.stay(), agents.run(), agents.watch(), clock.run(), self._vitals.watch()):
            self._spawn(work)
        for runner in agents.runners.values():
            self._spawn(runner.keep_reporting())
            self._spawn(runner.keep_saving())
        self._spawn(self._follow(context))
        self._spawn(Sweeper(context, agents.runners["join"]).run())

    async def _follow(self, context: Context) -> None:
        while True:
            self._changed.clear()
            await context.settings_log.catch_up()
            if (latest := self.history.latest).number > context.generation.number:
                await self._adopt(context, latest)
            await self._reports.catch_up(context.cluster)
            self._vitals.beat(BROKER)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _FOLLOW_SECONDS)

    async def _adopt(self, context: Context, generation: Generation) -> None:
        await context.outbox.deliver_now([to_conductor(generation)])
        context.generation = generation
        sources = ", ".join(source.topic for source in generation.rules.sources)
        log.info("Reading %s under generation %d of the settings", sources, generation.number)

    async def _save(self) -> bool:
        """Returns whether the stop is clean."""
        if not self._running:
            return False
        _, agents, reader, reading = self._running
        reader.stop()
        try:
            async with asyncio.timeout(_SAVE_SECONDS):
                cleanly = await asyncio.gather(*(runner.stop() for runner in agents.runners.values()))
                await asyncio.wait([reading])
        except TimeoutError:
            raise StreamAppError(
                f"could not save within {_SAVE_SECONDS} s; nothing is lost, but the next start will repeat some work"
            ) from None
        return all(cleanly) and agents.has_started

    def _why_not_ready(self, agents: Agents) -> str:
        if stuck := self._vitals.stuck:
            return f"There has been no progress in {', '.join(stuck)}."
        if self._asked_to_stop.is_set():
            return "It is stopping."
        if not self._vitals.is_connected:
            return f"Kafka at {self._settings.kafka.bootstrap} does not answer."
        # Not again at each rebalance, which every worker goes through at once, and which keeps none from serving.
        return "" if agents.has_started else "It is joining the group and restoring its shards."

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(lambda _: None if task.cancelled() else self._fail(task.exception()))
        return task

    def _fail(self, error: BaseException | None) -> None:
        if error and not self._failure.done():
            self._failure.set_result(error)

    async def _unless_failed(self, work: Coroutine[Any, Any, T]) -> T:
        task = self._spawn(work)
        either: list[asyncio.Future[Any]] = [task, self._failure]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._failure.done():
            raise self._failure.result()
        return task.result()
