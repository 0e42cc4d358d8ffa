"""The live loop. The event loop only answers the front: one thread writes the folder, and another runs the stages."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from stream_app.audit.person import Held
from stream_app.changes.history import Decision
from stream_app.changes.proposal import Change, Outcome
from stream_app.changes.trail import Act
from stream_app.errors import InputError, StateError, StreamAppError
from stream_app.runners.cache import CacheError
from stream_app.runners.local.clock import Clock
from stream_app.runners.local.database import DiskError, require_sound
from stream_app.runners.local.erasing import Scrubber
from stream_app.runners.local.folder import Folder
from stream_app.runners.local.journal import Journal, Posted, Unreadable, propose_now
from stream_app.runners.local.state import State
from stream_app.runners.local.trials import KeptTrials
from stream_app.settings.events import FormatName
from stream_app.settings.load import Settings
from stream_app.settings.rules import Rules
from stream_app.stages.intake.stage import Rejections
from stream_app.stages.join.erasure import ROUNDS_TO_ERASE
from stream_app.stages.messages import Forget, Report
from stream_app.stages.storage.table import Column
from stream_app.times import HOUR, MINUTE, SECOND, now_ms, steady_ms
from stream_app.web.service import Health

T = TypeVar("T")

_IDLE_TURN_SECONDS, _BUSY_TURN_SECONDS = 1.0, 0.3
_GIVING_WAY = 10 * SECOND
_WATERMARK_EVERY = (SECOND, 3 * SECOND)
_CHECKPOINT_LOG_BYTES = 32 << 20
_UNAPPLIED_BYTES = 128 << 20
STUCK_AFTER, STUCK = 10 * MINUTE, "the stages or the disk have made no progress for 10 minutes"
_CHECK_EVERY, _CHECK_PAUSE_RATIO = 10 * SECOND, 100
_ERASE_PAUSE_RATIO = 50

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, folder: Folder, settings: Settings, trust_clock: bool = False) -> None:
        """Returns with the folder recovered."""
        folder.require_unmoved()
        self._folder, self._checkpoint_every = folder, settings.kafka.checkpoint_every
        self._state = State(folder, settings.kafka.shards, uses_cache=True)
        self._journal = Journal(folder, self._state)
        self.history = self._journal.history
        self._start_with(settings)
        self._scrubber, self._next_erasing = Scrubber(folder, self._journal), 0
        watermark = max(self._state.mark.clock, now_ms()) if trust_clock else self._state.mark.clock
        self._clock = Clock(watermark, max(pool.grace for pool in self.rules.every_pool))

        self._disk, self._stages = ThreadPoolExecutor(1, "disk"), ThreadPoolExecutor(1, "stages")
        self._posts: list[tuple[Posted, asyncio.Future[Rejections]]] = []
        self._proposals: deque[tuple[Change, asyncio.Future[Outcome]]] = deque()
        self._posted, self._logged, self._awaited = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._trials = KeptTrials(folder)
        self._exports: list[asyncio.Future[list[str]]] = []
        self._stopping = self._is_damaged = False
        self._faults: dict[str, str] = {}
        """By task, why the disk refused it last time."""
        self._holding, self._is_resuming = "", self._clock.is_resuming
        self._applied_bytes, self._applied_offset = self._journal.logged_bytes, self._journal.offset
        self._next_watermark = self._turn_began = self._last_checkpoint = self._all_reported = steady_ms()

    @property
    def rules(self) -> Rules:
        return self.history.latest.in_force

    def every_report(self) -> list[Report]:
        """To start from, before `run`."""
        return list(self._state.stages.reports(steady_ms(), everything=True))

    def health(self) -> Health:
        stuck = steady_ms() > self._turn_began + STUCK_AFTER
        reasons = [
            *([STUCK] if stuck else []),
            *(["the service is stopping"] if self._stopping else []),
            *self._faults.values(),
            *(["the data folder is damaged, and is being written anew"] if self._is_damaged else []),
            *(["events arrive faster than they can be applied"] if self._is_overloaded() else []),
        ]
        return Health(
            live=not stuck,
            ready=not reasons,
            reason=reasons[0] if reasons else "",
            now=now_ms(),
            clock=self._state.mark.clock,
            holding=self._holding,
            is_resuming=self._is_resuming,
            backlog={"join": self._journal.offset - self._applied_offset},
            shards=Counter(stage for stage, _ in self._state.stages.shards),
        )

    async def accept(self, records: Sequence[bytes], format: FormatName) -> Rejections:
        # A damaged folder is refused at a start, so nothing that is put there is safe.
        if self._stopping or self._is_damaged or self._is_overloaded():
            raise StreamAppError(self.health().reason)
        answer = asyncio.get_running_loop().create_future()
        self._posts.append((Posted(records, format), answer))
        self._posted.set()
        rejections: Rejections = await answer
        return rejections

    def trusted_time(self) -> int | None:
        return None if self._clock.is_doubted else now_ms()

    async def propose(self, change: Change) -> Outcome:
        self._refuse_if_stopping()
        answer: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._proposals.append((change, answer))
        self._hurry()
        return await answer

    async def forget(self, people: Forget) -> None:
        self._refuse_if_stopping()
        await self._on_disk(self._journal.forget, people)
        self._logged.set()

    async def record(self, act: Act) -> None:
        await self._on_disk(self._folder.record, act)

    async def acts(self) -> list[Act]:
        return await self._on_disk(self._folder.acts)

    async def held(self, visitors: list[int], users: list[int], with_colleagues: bool = False) -> Held:
        return await self._on_stages(lambda: self._state.stages.held(visitors, users, with_colleagues))

    async def trial_keys(self) -> list[str]:
        """After a checkpoint, so that their chunks have every trial that has closed."""
        self._refuse_if_stopping()
        self._exports.append(answer := asyncio.get_running_loop().create_future())
        self._hurry()
        keys: list[str] = await answer
        return keys

    async def trial_chunk(self, key: str) -> bytes:
        return await self._on_disk(self._folder.trial_chunk, key)

    async def recall(self, key: str) -> bytes | None:
        return await self._on_disk(self._folder.fact, f"memo.{key}")

    async def remember(self, key: str, value: bytes) -> None:
        await self._on_disk(self._folder.note, f"memo.{key}", value)

    async def run(self, publish: Callable[[list[Report]], Awaitable[None]]) -> None:
        """Until `stop`. It raises only if going on could give wrong results."""
        self._publish = publish
        tasks = [asyncio.create_task(self._keep_committing()), asyncio.create_task(self._keep_applying())]
        checking = asyncio.create_task(self._keep_checking())
        try:
            await asyncio.gather(*tasks)
            await self._write("log", self._journal.ask_for_round)
            await self._apply()
            await self._check()
            await (self._erase() if self._scrubber.is_due(now_ms()) else self._checkpoint())
            if self._is_damaged:
                raise StateError(f"{self._folder.path} is damaged, and could not be written anew; restore a backup")
        finally:
            self._stopping = True
            for task in (*tasks, checking):
                task.cancel()
            for _, answer in self._posts:
                answer.cancel()
            for _, outcome in self._proposals:
                outcome.cancel()
            for export in self._exports:
                export.cancel()
            self._stages.shutdown()
            self._disk.shutdown()

    def stop(self) -> None:
        self._stopping = True
        self._posted.set()
        self._hurry()

    def _refuse_if_stopping(self) -> None:
        if self._stopping:
            raise StreamAppError("the service is stopping")

    def _on_disk(self, work: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._disk, work, *arguments)

    def _on_stages(self, work: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._stages, work, *arguments)

    def _hurry(self) -> None:
        """Someone is waiting, so the next turn follows without a pause."""
        self._logged.set()
        self._awaited.set()

    def _start_with(self, settings: Settings) -> None:
        with suppress(DiskError):  # The next start tries again.
            self._journal.announce(self.history.restated(now_ms()))
            self._state.apply(self._journal.take())
        if change := self.history.at_start(settings):
            try:
                propose_now(self._journal, self._state, change, now_ms()).log_to(log)
            except DiskError as error:
                if not self.history.version:
                    raise
                log.error("%s. The settings stay as they were: once there is room, send SIGHUP.", error)

    async def _keep_checking(self) -> None:
        """While the process lives, memory holds a sound copy of whatever the disk damages."""
        pause = _CHECK_EVERY
        while True:
            await asyncio.sleep(pause / SECOND)
            began = steady_ms()
            await self._check()
            pause = max(_CHECK_EVERY, _CHECK_PAUSE_RATIO * (steady_ms() - began))

    async def _check(self) -> None:
        try:
            if not self._folder.is_alone:
                await asyncio.to_thread(require_sound, self._folder.path)
        except (StateError, InputError) as error:
            self._note_damage(error)
        except DiskError as error:
            log.warning("The data folder could not be checked: %s", error)

    def _note_damage(self, error: Exception) -> None:
        if not self._is_damaged:
            log.error("%s. Writing it anew from memory; check this disk.", str(error).partition("; ")[0])
        self._is_damaged = True

    def _is_overloaded(self) -> bool:
        return self._journal.logged_bytes - self._applied_bytes > _UNAPPLIED_BYTES

    async def _keep_committing(self) -> None:
        """Whatever was posted during one commit goes into the next."""
        while self._posts or not self._stopping:
            await self._posted.wait()
            self._posted.clear()
            if not (posts := [post for post, _ in self._posts]):
                continue
            for result, (_, answer) in zip(await self._commit(posts), self._posts, strict=False):
                if answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    answer.set_exception(result)
                else:
                    answer.set_result(result)
            del self._posts[: len(posts)]
            self._logged.set()

    async def _commit(self, posts: list[Posted]) -> Sequence[Rejections | Exception]:
        try:
            answers = await self._write("log", self._journal.accept, posts, self._clock)
        except Unreadable as error:
            # Anyone may post, so one post must be able to fail neither the service nor the others in its commit.
            return [error] if len(posts) == 1 else [(await self._commit([post]))[0] for post in posts]
        return answers or [DiskError(self._faults["log"]) for _ in posts]

    async def _keep_applying(self) -> None:
        while not self._stopping:
            self._turn_began = steady_ms()
            self._logged.clear()
            self._awaited.clear()
            await self._turn()
            await _until(self._awaited, _BUSY_TURN_SECONDS)
            await _until(self._logged, _IDLE_TURN_SECONDS - _BUSY_TURN_SECONDS)

    async def _turn(self) -> None:
        is_advancing = self._turn_began >= self._next_watermark
        if is_advancing:
            await self._write("log", self._journal.advance, self._clock)
            self._note_holding()
        cost = await self._apply()
        await self._report(self._due_reports)
        if is_advancing:
            self._is_resuming = self._clock.is_resuming
            # A watermark over a large state is costly, and closes more at once no slower.
            self._next_watermark = self._turn_began + max(_watermark_every(self.rules), 5 * cost)
        while self._proposals:
            await self._answer(*self._proposals[0])
            self._proposals.popleft()
        waited = steady_ms() - self._last_checkpoint
        is_urgent = self._is_damaged or self._state.log_bytes > _CHECKPOINT_LOG_BYTES
        if self._scrubber.is_due(now_ms()) and steady_ms() >= self._next_erasing:
            await self._erase()
        elif waited >= (SECOND if is_urgent else self._checkpoint_every):
            await self._checkpoint()
        if self._exports:
            await self._list_trials()

    async def _list_trials(self) -> None:
        if self._state.new_trials:
            await self._checkpoint()
        keys = None if self._state.new_trials else await self._write("trials", self._trials.keys)
        while self._exports:
            if not (answer := self._exports.pop()).done():
                answer.set_exception(DiskError(self.health().reason)) if keys is None else answer.set_result(keys)
        self._faults.pop("trials", None)

    async def _erase(self) -> None:
        """It rewrites the whole folder, so requests that come in a row are carried out together."""
        began, asked = steady_ms(), self._journal.last_erasure
        for _ in range(ROUNDS_TO_ERASE):
            await self._write("log", self._journal.ask_for_round)
            await self._apply()
        await self._checkpoint()
        if not self._faults.keys() & {"log", "checkpoint"}:
            try:
                await self._on_disk(self._scrubber.scrub, await self._erased(), asked)
            except StateError as error:
                self._note_damage(error)
            except DiskError as error:
                log.error("Erased ids are still in the data folder, which needs room for a copy of itself: %s", error)
            else:
                log.info("The data folder is cleared of erased ids.")
        self._next_erasing = steady_ms() + min(_ERASE_PAUSE_RATIO * (steady_ms() - began), HOUR)

    async def _erased(self) -> Column:
        return await self._with_stages(lambda: self._state.stages.erased())

    async def _answer(self, change: Change, answer: asyncio.Future[Outcome]) -> None:
        if (await self._on_stages(self._state.stages.holdings)).needs_round(self.history.latest):
            await self._write("log", self._journal.ask_for_round)
            await self._apply()
        try:
            generation, _, outcome = await self._on_stages(self._decide, change)
            await self._on_disk(self._journal.announce, generation)
        except Exception as error:  # Nothing has changed, so this fails only the proposal.
            if not answer.done():
                answer.set_exception(error)
            return
        await self._apply()
        await self._report(self._changed_reports)
        outcome.log_to(log)
        if not answer.done():
            answer.set_result(outcome)

    def _decide(self, change: Change) -> Decision:
        """By the clock that stamps arrivals, since that decides which phase they are in."""
        return self.history.decide(change, self._state.stages.holdings(), self._clock.now())

    async def _apply(self) -> int:
        """Returns the milliseconds of processor time that it took."""
        return await self._with_stages(self._apply_logged)

    async def _with_stages(self, work: Callable[[], T]) -> T:
        try:
            return await self._on_stages(work)
        except CacheError as error:
            log.error("%s. Restoring the state from the database; check this disk.", str(error).partition("; ")[0])
            await self._on_disk(self._restore)
            return await self._on_stages(work)

    def _restore(self) -> None:
        """As at a start. On the folder's thread, so that nothing is logged meanwhile."""
        self._state = State(self._folder, self._state.mark.shards, uses_cache=True)
        self._journal.unapplied.clear()
        self._applied_bytes = self._journal.logged_bytes

    def _apply_logged(self) -> int:
        offset, began = self._journal.offset, time.thread_time()
        entries = list(self._journal.take())
        self._state.apply(entries)
        self._applied_bytes += sum(logged.size for logged in entries)
        self._applied_offset = offset
        return int(SECOND * (time.thread_time() - began))

    async def _report(self, collect: Callable[[], list[Report]]) -> None:
        await self._publish(await self._on_stages(collect))

    def _due_reports(self) -> list[Report]:
        """Solving every pool may take seconds, so for a while it gives way to a change that someone waits for."""
        reports, now = [], steady_ms()
        for report in self._state.stages.reports(now):
            reports.append(report)
            if self._proposals and now < self._all_reported + _GIVING_WAY:
                return reports
        self._all_reported = steady_ms()
        return reports

    def _changed_reports(self) -> list[Report]:
        """Of the pools whose settings have changed."""
        return list(self._state.stages.reports(now_ms=None))

    async def _checkpoint(self) -> None:
        whole = self._is_damaged
        checkpoint = await self._with_stages(lambda: self._state.checkpoint(whole))
        await self._write("checkpoint", self._journal.rewrite if whole else self._folder.checkpoint, *checkpoint)
        if "checkpoint" not in self._faults:
            self._state.saved()
            if whole:
                self._is_damaged = False
                self._faults.clear()
                log.info("The data folder is sound again, but for the rejected records, which were dropped.")
            await self._write("checkpoint", self._scrubber.sweep, await self._erased())
            await self._write("checkpoint", self._journal.drop_old_generations)
            await self._write("checkpoint", self._trials.tidy, self._clock.watermark, self.rules.events.keep_trials)
            await self._write("checkpoint", self._folder.tidy, self._clock.watermark)
        self._last_checkpoint = steady_ms()

    async def _write(self, task: str, work: Callable[..., T], *arguments: Any) -> T | None:
        """None if the disk refused."""
        try:
            result = await self._on_disk(work, *arguments)
        except (DiskError, StateError) as error:
            if isinstance(error, StateError):
                self._note_damage(error)
            elif not self._faults:
                log.error("%s. Events that cannot be stored get 503, and pages are still drawn.", error)
            self._faults[task] = str(error)
            return None
        if self._faults.pop(task, None) and not self._faults:
            log.info("The data folder can be written again.")
        return result

    def _note_holding(self) -> None:
        if self._clock.holding and self._clock.holding != self._holding:
            log.warning("The clock is held by %s.", self._clock.holding)
        self._holding = self._clock.holding


async def _until(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)


def _watermark_every(rules: Rules) -> int:
    """Soon enough that no window is late by much of its length or its grace."""
    shortest, longest = _WATERMARK_EVERY
    return min(max(shortest, min(min(pool.grace, pool.window) for pool in rules.every_pool) // 10), longest)
