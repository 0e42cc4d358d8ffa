"""What the real stages make of a sample."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from stream_app.events.bots import is_bot
from stream_app.events.native import OTHER, OUR_TYPES, Event, Verdict
from stream_app.files.events import Slice
from stream_app.names import composed, loosely
from stream_app.runners.replay import Replay
from stream_app.settings.rules import Rules
from stream_app.stages.observations import observation_rows
from stream_app.stages.table import Table
from stream_app.times import END_OF_TIME, LONGEST_DURATION


@dataclass
class Pool:
    windows: int = 0
    rewarded: int = 0
    reward: float = 0
    """In absolute value, so that parts of it are shares."""
    lines: Counter[str] = field(default_factory=Counter)
    contexts: Counter[tuple[str, str]] = field(default_factory=Counter)


@dataclass
class Rejection:
    count: int
    place: str
    verdict: Verdict
    record: bytes


class Trial:
    """A replay in which every window closes, with whatever outcomes the sample has for it."""

    def __init__(self, slices: Sequence[Slice], rules: Rules) -> None:
        self.pools: dict[str, Pool] = defaultdict(Pool)
        replay = Replay(rules, self._observe)
        self.rejections = [replay.add(piece.events, piece.implied_type) for piece in slices]
        replay.finish(END_OF_TIME + LONGEST_DURATION)
        self.account = replay.stages.account()

    def count(self, kind: str, *fates: str) -> int:
        return sum(each["count"] for each in self.account["entries"] if each["kind"] == kind and each["fate"] in fates)

    def _observe(self, observations: Table) -> None:
        for row in observation_rows(observations):
            pool = self.pools[row["pool"]]
            pool.windows += 1
            pool.rewarded += row["reward"] != 0
            pool.reward += abs(row["reward"])
            pool.lines.update(row["lines"])
            pool.contexts.update(row["context"].items())


class Sample:
    def __init__(self, slices: Sequence[Slice], rules: Rules, complete: bool, of_topics: bool = False) -> None:
        self.slices, self.complete, self.of_topics = slices, complete, of_topics
        self.rules = rules
        self.trial = Trial(slices, rules)
        self.names: Counter[tuple[str, str]] = Counter()
        """By the event's name and what it is taken for."""
        self.usable: dict[str, list[Event]] = {kind: [] for kind in (*OUR_TYPES, OTHER)}
        self.rejections: dict[str, Rejection] = {}
        for piece, rejections in zip(slices, self.trial.rejections, strict=True):
            self._note(piece, dict(rejections))

    def first_outcome_delays(self, pool: str) -> list[int]:
        """The pool's windows by the delay of their first outcome. The first bucket is a minute."""
        replay = Replay(self.rules)
        for piece in self.slices:
            events = [each for each in piece.events if each.pool in (None, "") or name_of(each.pool) == pool]
            replay.add(events, piece.implied_type)
        # Only open windows are surveyed, and at the dawn of time they all are.
        replay.finish(0)
        delays: list[int] = replay.stages.surveys()[0]["first_outcome_delays"]
        return delays

    def names_of(self, *kinds: str) -> list[str]:
        """The commonest first."""
        return [name for (name, kind), _ in self.names.most_common() if kind in kinds]

    def _note(self, piece: Slice, rejections: dict[int, Verdict]) -> None:
        for index, event in enumerate(piece.events):
            own_type = event.type or piece.implied_type
            if verdict := rejections.get(index):
                first = Rejection(0, piece.place(index), verdict, piece.records[index])
                self.rejections.setdefault(verdict.reason, first).count += 1
            if not isinstance(own_type, str):
                continue
            folded = loosely(own_type)
            kind = folded if folded in OUR_TYPES else OTHER
            is_named = event.name not in (None, "") and (piece.format != "native" or folded in ("outcome", OTHER))
            self.names[name_of(event.name if is_named else own_type), kind] += 1
            if not verdict and not (event.user_agent and is_bot(event.user_agent)):
                self.usable[kind].append(event)


def name_of(value: object) -> str:
    return composed(str(value))
