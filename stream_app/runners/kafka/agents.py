"""The logged stages as Faust agents. Faust shares out the shards, and fetches their logs.

It commits nothing, and may drop records around a rebalance. A shard's own offset is the only position that counts,
so a record that is not the next one is ignored, and the consumer is sent to the right place.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from stream_app.errors import StreamAppError
from stream_app.kafka.cluster import Partition
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.faust_app import QUEUED_RECORDS, FaustApp, Received
from stream_app.runners.kafka.stage_runner import StageRunner
from stream_app.stages.messages import StageName
from stream_app.stages.shard import STAGES

log = logging.getLogger(__name__)

# A seek repeats what was already queued. Seeking again for those repeats would never end.
_REPEATS_TOLERATED = 4 * QUEUED_RECORDS
_WATCH_SECONDS = 1


class Agents:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._app = FaustApp(context.kafka)
        self.runners = {stage: StageRunner(context, stage) for stage in STAGES}
        self.backlog: dict[str, int] = {}
        self.has_started = False
        self._logged_shards: dict[StageName, set[int]] = {}
        self._group_generation = 0
        self._app.at_rebalance(self._assign, lambda: self._guarded(self._restore))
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
        await self._app.leave()

    async def watch(self) -> None:
        """Measures the backlog, and seeks for a shard that waits in vain for records that its log has."""
        waiting: dict[Partition, int] = {}
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if not self.is_settled:
                continue
            self._log_shards()
            runners = {runner.log_topic: runner for runner in self.runners.values()}
            now = self._positions()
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
        self._app.read(runner.log_topic, lambda records: self._guarded(lambda: self._consume(runner, records)))

    def _assign(self, assigned: set[Partition], generation: int) -> None:
        # If the group had a generation without us, a shard may have been elsewhere and come back.
        has_missed_one, self._group_generation = generation != self._group_generation + 1, generation
        for runner in self.runners.values():
            if has_missed_one:
                runner.assign(set())
            runner.assign({number for topic, number in assigned if topic == runner.log_topic})

    async def _restore(self) -> None:
        for runner in self.runners.values():
            await runner.restore()
        await self._app.seek(self._positions())

    def _positions(self) -> dict[Partition, int]:
        runners = self.runners.values()
        return {Partition(each.log_topic, at): offset for each in runners for at, offset in each.positions.items()}

    async def _consume(self, runner: StageRunner, records: AsyncIterator[Received]) -> None:
        strays: dict[int, int] = {}
        async for number, offset, value in records:
            position = runner.position(number)
            if offset == position:
                await runner.apply(number, offset, value)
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
            await self._app.seek({Partition(runner.log_topic, number): position})

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        """Faust would restart a failed agent on half-changed state."""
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
