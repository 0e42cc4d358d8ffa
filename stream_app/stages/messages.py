"""What travels between the stages."""

from collections.abc import Iterator
from typing import Final, Literal, NamedTuple

import msgspec
import numpy as np

from stream_app import limits
from stream_app.arrays import run_starts
from stream_app.stages.generations import Generation
from stream_app.stages.status import Pending
from stream_app.stages.storage.runs import NEVER
from stream_app.stages.storage.table import Column, Table

StageName = Literal["identity", "join", "learn", "account"]
BOOKKEEPER: Final = "account"
"""The name that the bookkeeper's topics, checkpoints and metrics bear. Anywhere else, an account is a company."""
Destination = Literal[StageName, "observations"]
EventKind = Literal[
    "impressions", "outcomes", "account outcomes", "links", "reversed links", "memberships", "members", "entries"
]
StepName = Literal["begin", "visitor", "user", "account", "end"]


class Watermark(msgspec.Struct, tag="Tick", frozen=True):
    """Every source of this generation has been read up to `time`."""

    time: int
    generation: int
    pace: Literal["paced", "now", "final"] = "paced"
    """Its round comes when one is worth its cost, or at once, or at once with no event to follow."""


class Forget(msgspec.Struct, tag=True, frozen=True):
    """People to erase, by the hashes of their ids."""

    visitors: list[int] = []
    users: list[int] = []
    is_implied: bool = False
    """Nobody named them: they are the other ids of someone who was."""

    def __bool__(self) -> bool:
        return bool(self.visitors or self.users)

    def pieces(self) -> Iterator["Forget"]:
        """Each fits a record."""
        most = limits.OUTPUT_BYTES // 20
        for at in range(0, max(len(self.visitors), len(self.users)), most):
            yield Forget(self.visitors[at : at + most], self.users[at : at + most], self.is_implied)


class Events(msgspec.Struct, tag=True, frozen=True):
    """From intake. Each row has its `source` and `offset`, in rising order for a source."""

    kind: EventKind
    rows: Table
    time: int = 0
    """When they were read."""


class Step(msgspec.Struct, tag=True, frozen=True):
    """An order to do one step of a round."""

    name: StepName
    clock: int
    last_clock: int
    """That of the round before."""
    closing_clock: int
    """Windows close if they are due by then. It is behind `clock` while they are held open."""
    is_final: bool
    has_new_erasures: bool
    incomplete_days: dict[int, int]
    """By day, the arrival from which on an impression would miss outcomes of that day."""
    serial: int = 0
    awaits: int = 0
    """How many records of earlier steps must have come first."""
    pending: Pending = Pending()
    """As the steps so far have counted it."""


class Outlook(msgspec.Struct):
    """What shards still hold after a step, by which the next round is timed."""

    impressions: int = 0
    outcomes: int = 0
    links: int = 0
    pools: int = 0
    discovered_pools: int = 0
    on_probation: int = 0
    crowd_seen: int = 0
    alarm: int = NEVER
    """The first time at which a round would find something changed."""
    bulk_alarm: int = NEVER
    """The time by which a large part of the windows is due."""

    @property
    def rows(self) -> int:
        return self.impressions + self.outcomes + self.links

    @property
    def pending(self) -> Pending:
        return Pending(self.impressions, self.outcomes, self.links, self.crowd_seen)

    def note_alarms(self, clock: int, *times: Column) -> None:
        self.alarm = min(int(each.min(initial=self.alarm, where=each > clock)) for each in times)

    def add(self, other: "Outlook") -> None:
        for name in ("impressions", "outcomes", "links", "pools", "discovered_pools", "on_probation"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.crowd_seen = max(self.crowd_seen, other.crowd_seen)
        self.alarm, self.bulk_alarm = min(self.alarm, other.alarm), min(self.bulk_alarm, other.bulk_alarm)


class Done(msgspec.Struct, tag=True, frozen=True):
    """The answer to a step."""

    sent: dict[str, int]
    """By shard, how many records it was sent."""
    outlook: Outlook


class Rows(msgspec.Struct, tag=True, frozen=True):
    """For one level of the join. A level closes `remembered` windows itself or hears of them from above; those that
    closed before their visitor was known as its own are `inherited` from below."""

    level: int
    kind: Literal[
        "impressions",
        "outcomes",
        "lent outcomes",
        "withdrawn",
        "parents",
        "members",
        "crowds",
        "remembered",
        "inherited",
    ]
    rows: Table
    step: int = 0
    """The serial of the step that sent it."""


class Windows(msgspec.Struct, tag=True, frozen=True):
    """From the join: windows that have just closed, or some of those that are open in this round."""

    rows: Table
    closed: bool
    step: int = 0


class Fates(msgspec.Struct, tag=True, frozen=True):
    """For the bookkeeper: what became of records."""

    counts: dict[str, int] = {}
    outcomes: Table | None = None
    """News of outcomes, which are counted once every level has let them go."""
    delays: list[int] = []
    """From impression to counted outcome: a count per bucket, then the sum in milliseconds."""
    backdated: int = 0
    resent_days: dict[int, int] = {}
    """By the day of their time, when backdated outcomes arrived."""


Message = Generation | Watermark | Forget | Events | Step | Done | Rows | Windows | Fates


class Envelope(msgspec.Struct, frozen=True, array_like=True):
    message: Message
    sender: str = ""
    """The shard that sent it. Intake's rows carry their own positions, and a runner's watermarks need none."""
    position: tuple[int, int] = (0, 0)
    """The sender's input offset, and the index of this among its outputs for that offset."""


class Output(NamedTuple):
    destination: Destination
    shard: int
    message: Message


class Delivery(NamedTuple):
    destination: Destination
    shard: int
    envelope: Envelope


class Report(NamedTuple):
    """The latest word on a key. Reports are not part of any log: they may be made at any time, and made again."""

    topic: Literal["snapshots", "status"]
    key: str
    value: bytes | None
    """JSON, or None once the key is gone."""


def to_conductor(message: Generation | Watermark | Forget) -> Delivery:
    """Settings, time and erasures enter the stages at one place."""
    return Delivery(BOOKKEEPER, 0, Envelope(message))


def next_offsets(rows: Table) -> dict[str, int]:
    """For each source of these rows from intake, the offset after its last."""
    last = np.append(run_starts(rows["source"])[1:], True)
    ends = zip(rows["source"][last].tolist(), rows["offset"][last].tolist(), strict=True)
    return {rows.names["source"][code]: offset + 1 for code, offset in ends}


def shard_name(stage: str, number: int) -> str:
    return f"{stage}-{number}"


def shard_count(stage: StageName, shards: int) -> int:
    return 1 if stage == BOOKKEEPER else shards


def shard_of(hashes: Column, shards: int) -> Column:
    chosen: Column = ((hashes & np.uint64(0xFFFFFFFF)) * np.uint64(shards) >> np.uint64(32)).astype(np.intp)
    return chosen


def spread(table: Table, hashes: Column, shards: int) -> Iterator[tuple[int, Table]]:
    """Each shard's rows, in pieces that fit a record."""
    for shard, rows in table.groups(shard_of(hashes, shards)) if shards > 1 else [(0, table)]:
        for piece in rows.pieces(limits.OUTPUT_BYTES):
            yield shard, piece
