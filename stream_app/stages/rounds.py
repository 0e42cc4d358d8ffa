"""Rounds: how the shards of the join and of learn are made to work in step.

One conductor, in the bookkeeper's only shard, turns watermarks into rounds. It orders each step of a round from every
shard of a stage, and orders the next once all have answered. An answer says how many records the shard sent to which
others, and an order says how many to wait for. So a step always has all of its input, however the logs interleave.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator

import msgspec

from stream_app.stages.generations import Generation
from stream_app.stages.messages import (
    BOOKKEEPER,
    Done,
    Forget,
    Message,
    Outlook,
    Output,
    Rows,
    StageName,
    Step,
    StepName,
    Watermark,
    Windows,
    shard_name,
)
from stream_app.stages.stage import Stage
from stream_app.times import DAY, HOUR, SECOND

_JOIN: tuple[StageName, ...] = ("join", "identity")
_STAGES: tuple[StageName, ...] = ("learn", *_JOIN)
_STEPS: dict[StepName, tuple[StageName, ...]] = {
    "begin": _STAGES,
    "visitor": ("join",),
    "user": ("identity",),
    "account": ("identity",),
    "end": ("learn",),
}

# A round reads every pending row and solves every pool. At this pace it takes 1 to 2% of a core.
_PAUSE_MS_PER_ROW, PAUSE_MS_PER_POOL = 0.1, 100
_DISCOVERED_COUNTED = 50
_SHORTEST_PAUSE, _PAUSE_AFTER_HISTORY, _LONGEST_PAUSE = 5 * SECOND, 20 * SECOND, HOUR
# Backdated events are history, and not stragglers, once they are this share of what is pending.
_HISTORY_SHARE = 0.001


class Stepping(msgspec.Struct):
    ordered: Step | None = None
    received: dict[int, int] = {}
    """Records from other shards, by the serial of the step that sent them."""


class SteppedStage(Stage):
    """A stage that only stores what it receives, and works when it is ordered to."""

    def __init__(self, shard: int, shards: int) -> None:
        super().__init__(shard, shards)
        self.stepping = Stepping()

    @abstractmethod
    def receive(self, message: Message) -> Iterator[Output]: ...

    @abstractmethod
    def run(self, step: Step, outlook: Outlook) -> Iterator[Output]:
        """Fills in the outlook."""

    def apply(self, message: Message) -> Iterator[Output]:
        state = self.stepping
        if isinstance(message, Step):
            state.ordered = message
        else:
            yield from self.receive(message)
            if isinstance(message, Rows | Windows) and message.step:
                state.received[message.step] = state.received.get(message.step, 0) + 1
        if not (step := state.ordered):
            return
        if sum(count for serial, count in state.received.items() if serial < step.serial) < step.awaits:
            return
        self.stepping = Stepping(None, {serial: n for serial, n in state.received.items() if serial >= step.serial})
        outlook, sent = Outlook(), Counter[str]()
        for output in self.run(step, outlook):
            if output.destination in _STAGES:
                sent[shard_name(output.destination, output.shard)] += 1
            yield output
        yield Output(BOOKKEEPER, 0, Done(dict(sent), outlook))


class Round(msgspec.Struct):
    step: Step
    unanswered: int = 0
    outlook: Outlook = msgspec.field(default_factory=Outlook)


class Conductor(msgspec.Struct):
    """Settings and time reach the other stages through here, and never change in the middle of a round."""

    clock: int = 0
    announced: int = 0
    """The last generation that was passed on."""
    serial: int = 0
    round: Round | None = None
    unawaited: dict[str, int] = {}
    """By shard, the records that it was sent and has not yet been told to wait for."""
    last_clock: int = 0
    outlook: Outlook = msgspec.field(default_factory=Outlook)
    """As the last round left it."""
    has_news: bool = True
    has_new_settings: bool = False
    erasures: list[Forget] = []
    """Not yet passed on."""
    has_new_erasures: bool = False
    backdated: int = 0
    asked: Watermark | None = None
    """A watermark that has yet to be considered."""
    held_since: int = 0
    held_until: int = 0

    @property
    def closing_clock(self) -> int:
        return self.held_since if self.clock < self.held_until else self.clock

    def hold(self, until: int) -> None:
        """No window closes before then."""
        if self.last_clock >= self.held_until:
            self.held_since = self.last_clock
        self.held_until = until

    def hear(self, message: Message, generation: Generation, shards: int) -> Iterator[Output]:
        match message:
            case Generation():
                self.has_news = self.has_new_settings = True
            case Forget():
                self.erasures.append(message)
            case Watermark() if message.generation >= generation.number:
                self.clock = max(self.clock, message.time)
                # A round that followed the last at once would leave learn no moment to publish.
                if not self.round or message.pace != "paced":
                    self.asked = message
                watermark = Watermark(self.clock, generation.number)
                yield from (Output(stage, at, watermark) for stage in _JOIN for at in range(shards))
            case Done(sent, outlook) if self.round:
                self.unawaited = dict(Counter(self.unawaited) + Counter(sent))
                self.round.outlook.add(outlook)
                self.round.unanswered -= 1
                if not self.round.unanswered:
                    yield from self._next_step(self.round, shards)

    def start(self, generation: Generation, shards: int, incomplete_days: dict[int, int]) -> Iterator[Output]:
        """Between rounds: passes on new settings and erasures, and begins the next round if it is time."""
        if self.announced < generation.number:
            self.announced = generation.number
            yield from (Output(stage, at, generation) for stage in _STAGES for at in range(shards))
        for erasure in self.erasures:
            yield from (Output(stage, at, erasure) for stage in _JOIN for at in range(shards))
            self.has_news = self.has_new_erasures = True
        self.erasures = []
        watermark, self.asked = self.asked, None
        if watermark and self._is_time(watermark, generation):
            step = Step(
                "begin",
                clock=self.clock,
                last_clock=self.last_clock,
                closing_clock=self.closing_clock,
                is_final=watermark.pace == "final",
                has_new_erasures=self.has_new_erasures,
                incomplete_days=incomplete_days,
            )
            self.round, self.last_clock = Round(step), self.clock
            self.has_news = self.has_new_settings = self.has_new_erasures = False
            self.backdated = 0
            yield from self._order(self.round, step, shards)

    def _is_time(self, watermark: Watermark, generation: Generation) -> bool:
        outlook, waited = self.outlook, self.clock - self.last_clock
        if watermark.pace != "paced":
            return self.has_news or watermark.pace == "final" or bool(waited and outlook.rows)
        pools = generation.rules.every_pool
        shortest_window = min(pool.window for pool in pools)
        # Open windows age, and outcomes and links expire, even when nothing happens.
        is_stale = waited >= min(_LONGEST_PAUSE, shortest_window // 32) and bool(outlook.rows)
        if not (self.has_news or is_stale or self.clock >= outlook.alarm or waited >= DAY):
            return False
        # Anyone can make up names, and those must not slow the pools that are declared.
        discovered = min(outlook.discovered_pools, _DISCOVERED_COUNTED) if outlook.pools else outlook.discovered_pools
        pause = _PAUSE_MS_PER_ROW * (outlook.rows - outlook.on_probation) + PAUSE_MS_PER_POOL * (
            outlook.pools + discovered
        )
        pause = min(pause, _LONGEST_PAUSE)
        if self.backdated > _HISTORY_SHARE * outlook.rows:
            pause = min(pause, _PAUSE_AFTER_HISTORY)
        if self.has_new_settings or self.closing_clock >= outlook.bulk_alarm:
            pause = 0
        return waited >= max(pause, min(_SHORTEST_PAUSE, shortest_window / 100, *(pool.grace / 10 for pool in pools)))

    def _next_step(self, current: Round, shards: int) -> Iterator[Output]:
        names = list(_STEPS)
        if current.step.name == names[-1]:
            self.outlook, self.round = current.outlook, None
            return
        name = names[names.index(current.step.name) + 1]
        step = msgspec.structs.replace(current.step, name=name, pending=current.outlook.pending)
        yield from self._order(current, step, shards)

    def _order(self, current: Round, step: Step, shards: int) -> Iterator[Output]:
        self.serial += 1
        current.step, current.unanswered = step, len(_STEPS[step.name]) * shards
        days = step.incomplete_days if step.name == "visitor" else {}
        for stage in _STEPS[step.name]:
            for at in range(shards):
                awaits = self.unawaited.pop(shard_name(stage, at), 0)
                order = msgspec.structs.replace(step, serial=self.serial, awaits=awaits, incomplete_days=days)
                yield Output(stage, at, order)
