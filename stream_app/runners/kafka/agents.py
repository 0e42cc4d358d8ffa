"""The logged stages as Faust agents. Faust shares out the shards, fetches their logs and recovers their tables.

It commits nothing, and may drop records around a rebalance. A shard's own offset is the only position that counts,
so a record that is not the next one is ignored, and the consumer is sent to the right place.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

import faust
from aiokafka.errors import KafkaError
from faust.app.base import BootStrategy
from faust.types import TP, StreamT

from stream_app.errors import StreamAppError
from stream_app.kafka.cluster import Partition
from stream_app.kafka.connection import REQUEST_SECONDS, tls_context
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.stage_runner import StageRunner
from stream_app.runners.kafka.table import FAUST_LOG, CheckpointTable, Handover, WholeRecovery
from stream_app.settings.kafka import KafkaSettings
from stream_app.stages.messages import StageName
from stream_app.stages.shard import STAGES

log = logging.getLogger(__name__)

_QUEUED_RECORDS = 32
# A seek repeats what was already queued. Seeking again for those repeats would never end.
_REPEATS_TOLERATED = 4 * _QUEUED_RECORDS
_WATCH_SECONDS = 1


class _WithoutProducer(BootStrategy):
    enable_kafka_producer = False
    enable_sensors = False


class _App(faust.App):
    logger = FAUST_LOG
    BootStrategy = _WithoutProducer

    async def _on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        """The last recovery may have let records flow since the revocation, and they would be lost to the next."""
        await super()._on_partitions_assigned(assigned, generation_id)
        self.consumer.stop_flow()
        self.consumer.pause_partitions(assigned)
        self.flow_control.suspend()
        self.flow_control.clear()

    async def on_first_start(self) -> None:
        """In place of making a data folder, for which we have no use."""
        tables: Any = self.tables
        tables._recovery = WholeRecovery(self, tables, beacon=tables.beacon, loop=self.loop)


class Agents:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._app = _new_app(context.kafka)
        self.runners = {stage: StageRunner(context, stage) for stage in STAGES}
        self.backlog: dict[str, int] = {}
        self.has_started = False
        self._logged_shards: dict[StageName, set[int]] = {}
        for runner in self.runners.values():
            self._declare(runner)
            context.vitals.beat(runner.stage)

    @property
    def is_settled(self) -> bool:
        return self.has_started and not self._app.rebalancing

    async def run(self) -> None:
        """Ends only by raising."""
        serving = asyncio.create_task(self._guarded(self._serve))
        try:
            raise await self._failure
        finally:
            serving.cancel()

    async def leave(self) -> None:
        """Tells the group, so that the others need not wait for the session to time out."""
        # With the broker away, Faust's thread ends in a traceback that would bury the real cause.
        threading.excepthook = lambda failure: FAUST_LOG.error("On stopping: %r", failure.exc_value)
        await asyncio.wait([asyncio.create_task(self._app.stop())], timeout=1)

    async def watch(self) -> None:
        """Measures the backlog, and seeks for a shard that waits in vain for records that its log has."""
        waiting: dict[Partition, int] = {}
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if not self.is_settled:
                continue
            self._log_shards()
            runners = {runner.log_topic: runner for runner in self.runners.values()}
            now = {Partition(topic, at): to for topic, each in runners.items() for at, to in each.positions.items()}
            ends = await self._context.cluster.ends(now)
            behind = {at: ends.get(at, -1) - offset for at, offset in now.items() if ends.get(at) != offset}
            for topic, runner in runners.items():
                self.backlog[runner.stage] = sum(count for at, count in behind.items() if at.topic == topic)
                if not self.backlog[runner.stage]:
                    self._context.vitals.beat(runner.stage)
            is_idle = not any(runner.is_applying for runner in runners.values())
            stalled = [at for at in behind if is_idle and waiting.get(at) == now[at]]
            for at in stalled:
                await self._correct(runners[at.topic], at.partition)
            waiting = {at: now[at] for at in behind if at not in stalled}

    def _log_shards(self) -> None:
        shards = {stage: runner.numbers for stage, runner in self.runners.items()}
        if shards != self._logged_shards:
            self._logged_shards = shards
            owned = ", ".join(f"{stage} {len(numbers)}" for stage, numbers in shards.items() if numbers)
            log.info("Running shards: %s", owned or "none, since there are more workers than kafka.shards")

    async def _serve(self) -> None:
        await self._app.start()
        self.has_started = True
        await self._app.wait_until_stopped()
        raise StreamAppError(f"Faust stopped: {self._app.crash_reason!r}; start the worker again")

    def _declare(self, runner: StageRunner) -> None:
        app = self._app

        async def resume() -> None:
            await runner.restore()
            await self._seek(runner, runner.positions)

        async def agent(stream: StreamT[bytes]) -> None:
            await self._guarded(lambda: self._consume(runner, stream))

        changelog = app.topic(runner.state_topic, acks=False, allow_empty=True)
        # Faust holds this many changelog records before it passes them on. At 1 it would follow the changelog.
        table = CheckpointTable(app, name=runner.stage, changelog_topic=changelog, recovery_buffer_size=2)
        cast(Handover, table.data).attach(self._context, runner, lambda: self._guarded(resume))
        app.tables.add(table)
        app.agent(app.topic(runner.log_topic, acks=False), name=runner.stage)(agent)

    async def _consume(self, runner: StageRunner, stream: StreamT[bytes]) -> None:
        strays: dict[int, int] = {}
        async for event in stream.events():
            number, offset = event.message.partition, event.message.offset
            position = runner.position(number)
            if offset == position:
                await runner.apply(number, offset, event.message.value or b"")
                self._context.vitals.beat(runner.stage)
                strays.pop(number, None)
            elif position is not None and not 0 < position - offset <= _REPEATS_TOLERATED:
                # One seek answers a whole run of them.
                if strays.get(number) != offset - 1:
                    await self._correct(runner, number)
                strays[number] = offset

    async def _correct(self, runner: StageRunner, number: int) -> None:
        if (position := runner.position(number)) is not None:
            if fault := (await runner.look_at_log(number, position))[1]:
                # This worker may only have stood still while another went on. The next start can tell.
                raise StreamAppError(f"it needs {fault}; start the worker again")
            await self._seek(runner, {number: position})

    async def _seek(self, runner: StageRunner, positions: dict[int, int]) -> None:
        """It fails if a rebalance has begun, and the recovery after that seeks again."""
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(5):
                await self._app.consumer.seek_wait({TP(runner.log_topic, at): to for at, to in positions.items()})

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        """Faust would restart a failed agent on half-changed state, and ignores a failed recovery."""
        try:
            await work()
        except asyncio.CancelledError:
            self._fail(StreamAppError("Faust cancelled an agent; start the worker again"))
            raise
        except BaseException as error:
            self._fail(error)
            await asyncio.Event().wait()

    def _fail(self, error: BaseException) -> None:
        if not self._failure.done():
            crash = self._app.crash_reason
            self._failure.set_result(
                StreamAppError(f"Faust stopped: {crash!r}; start the worker again") if crash else error
            )


def _new_app(kafka: KafkaSettings) -> _App:
    session = kafka.session_timeout / 1_000
    return _App(
        kafka.topic("stages"),
        broker=[f"aiokafka://{server}" for server in kafka.servers],
        broker_credentials=_credentials(kafka),
        broker_client_id="stream-app",
        broker_session_timeout=session,
        broker_heartbeat_interval=kafka.heartbeat_ms / 1_000,
        broker_rebalance_timeout=session,
        broker_request_timeout=session + REQUEST_SECONDS,
        broker_commit_interval=3_600,
        broker_max_poll_records=_QUEUED_RECORDS,
        stream_buffer_maxsize=_QUEUED_RECORDS,
        stream_wait_empty=False,
        key_serializer="raw",
        value_serializer="raw",
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
        env={},
    )


def _credentials(kafka: KafkaSettings) -> Any:
    context = tls_context(kafka)
    if kafka.password:
        return faust.SASLCredentials(
            username=kafka.username,
            password=kafka.password.reveal(),
            mechanism=kafka.sasl_mechanism,
            ssl_context=context,
        )
    return context and faust.SSLCredentials(context)
