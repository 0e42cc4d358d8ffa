"""What the real stages make of a sample."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from stream_app.events.bots import is_bot
from stream_app.events.mapping import EventMapping
from stream_app.events.native import OTHER, OUR_TYPES, Event, Verdict
from stream_app.files.events import Slice
from stream_app.names import composed, loosely
from stream_app.runners.replay import Replay
from stream_app.settings.rules import Rules
from stream_app.stages.observations import observation_rows
from stream_app.stages.storage.table import Table
from stream_app.times import END_OF_TIME, LONGEST_DURATION


@dataclass
class Pool:
    windows: int = 0
    rewarded: int = 0
    reward: float = 0
    """In absolute value, so that parts of it are shares."""
    at_once: int = 0
    """Windows whose first outcome came within a minute."""
    answered: int = 0
    """Windows that had an outcome."""
    lines: Counter[str] = field(default_factory=Counter)
    contexts: Counter[tuple[str, str]] = field(default_factory=Counter)


@dataclass
class Rejection:
    count: int
    place: str
    verdict: Verdict
    record: bytes


class DryRun:
    """A replay in which every window closes, with whatever outcomes the sample has for it."""

    def __init__(self, slices: Sequence[Slice], rules: Rules) -> None:
        self.pools: dict[str, Pool] = defaultdict(Pool)
        replay = Replay(rules, self._observe)
        self.rejections = [replay.add(piece.events, piece.implied_type) for piece in slices]
        replay.finish(END_OF_TIME + LONGEST_DURATION)
        self.account = replay.stages.account()

    def count(self, kind: str, *fates: str) -> int:
        return sum(each["count"] for each in self.account["entries"] if each["kind"] == kind and each["fate"] in fates)

    def repeats(self) -> dict[str, int]:
        """Impressions that opened no window, by reason."""
        return {each["reason"]: each["count"] for each in self.account["entries"] if each["fate"] == "repeat"}

    def _observe(self, observations: Table) -> None:
        for row, delay in zip(observation_rows(observations), observations["delay"].tolist(), strict=True):
            pool = self.pools[row["pool"]]
            pool.windows += 1
            pool.rewarded += row["reward"] != 0
            pool.reward += abs(row["reward"])
            pool.at_once += delay == 0
            pool.answered += delay >= 0
            pool.lines.update(row["lines"])
            pool.contexts.update(row["context"].items())


class Sample:
    def __init__(self, slices: Sequence[Slice], rules: Rules, complete: bool, of_topics: bool = False) -> None:
        self.slices, self.complete, self.of_topics = slices, complete, of_topics
        self.rules, self._types = rules, EventMapping(rules).types
        self.dry_run = DryRun(slices, rules)
        self.names: Counter[tuple[str, str]] = Counter()
        """By the event's name and what it is taken for."""
        self.usable: dict[str, list[Event]] = {kind: [] for kind in (*OUR_TYPES, OTHER)}
        self.rejections: dict[str, Rejection] = {}
        for piece, rejections in zip(slices, self.dry_run.rejections, strict=True):
            self._note(piece, dict(rejections))

    def names_of(self, *kinds: str) -> dict[str, int]:
        """With their counts, the commonest first."""
        return {name: count for (name, kind), count in self.names.most_common() if kind in kinds}

    def pools_with(self, **settings: object) -> dict[str, Pool]:
        return DryRun(self.slices, self.rules.overridden(**settings)).pools

    def _note(self, piece: Slice, rejections: dict[int, Verdict]) -> None:
        for index, event in enumerate(piece.events):
            own_type = event.type or piece.implied_type
            if verdict := rejections.get(index):
                first = Rejection(0, piece.place(index), verdict, piece.records[index])
                self.rejections.setdefault(verdict.reason, first).count += 1
            if not isinstance(own_type, str):
                # Its format has dismissed it, but it still shows that events of this name come.
                if own_type and event.name is not None:
                    self.names[name_of(event.name), self._types[event.name]] += 1
                continue
            folded = loosely(own_type)
            kind = folded if folded in OUR_TYPES else OTHER
            is_named = event.name not in (None, "") and (piece.format != "native" or folded in ("outcome", OTHER))
            self.names[name_of(event.name if is_named else own_type), kind] += 1
            if not verdict and not (event.user_agent and is_bot(event.user_agent, kind == "impression")):
                self.usable[kind].append(event)


def name_of(value: object) -> str:
    return composed(str(value))
