"""What travels between the stages."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from stream_app import limits
from stream_app.stages.generations import Generation
from stream_app.stages.runs import run_starts
from stream_app.stages.table import Column, Table

StageName = Literal["identity", "join", "learn", "account"]
Destination = Literal[StageName, "observations"]


class Tick(msgspec.Struct, tag=True, frozen=True):
    """Every source of this generation has been read up to `time`."""

    time: int
    generation: int
    gate: int = 0
    """On a tick sent straight to the join: a time after identity's last event. It waits for identity to pass that."""
    expiry: Literal["lazy", "exact", "final"] = "lazy"
    """Waiting outcomes are let go within minutes of their time, at once, or all of them because no event follows."""


class Events(msgspec.Struct, tag=True, frozen=True):
    """From intake. Each row has its `source` and `offset`, in rising order for a source."""

    kind: Literal["impressions", "outcomes", "links", "entries"]
    rows: Table
    time: int = 0
    """When they were read."""


class Routed(msgspec.Struct, tag=True, frozen=True):
    """From identity: outcomes, each addressed to one visitor. The last such record of a tick passes it on."""

    outcomes: Table
    tick: Tick | None = None


class Closed(msgspec.Struct, tag=True, frozen=True):
    """From the join: observations."""

    observations: Table
    clock: int


class Tally(msgspec.Struct, tag=True, frozen=True):
    """For the account: what became of records."""

    counts: dict[str, int]
    copies: Table | None = None
    """News of the copies of outcomes that went through identity."""
    delays: list[int] = []
    """From impression to counted outcome: a count per bucket, then the sum in milliseconds."""


Message = Generation | Tick | Events | Routed | Closed | Tally


class Envelope(msgspec.Struct, frozen=True, array_like=True):
    message: Message
    sender: str = ""
    """The shard that sent it. Intake's rows carry their own positions; ticks and generations need none."""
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


def next_offsets(rows: Table) -> dict[str, int]:
    """For each source of these rows from intake, the offset after its last."""
    last = np.append(run_starts(rows["source"])[1:], True)
    ends = zip(rows["source"][last].tolist(), rows["offset"][last].tolist(), strict=True)
    return {rows.names["source"][code]: offset + 1 for code, offset in ends}


def shard_count(stage: StageName, shards: int) -> int:
    return 1 if stage == "account" else shards


def shard_of(hashes: Column, shards: int) -> Column:
    chosen: Column = ((hashes & np.uint64(0xFFFFFFFF)) * np.uint64(shards) >> np.uint64(32)).astype(np.intp)
    return chosen


def spread(table: Table, hashes: Column, shards: int) -> Iterator[tuple[int, Table]]:
    """Each shard's rows, in pieces that fit a record."""
    for shard, rows in table.groups(shard_of(hashes, shards)) if shards > 1 else [(0, table)]:
        for piece in rows.pieces(limits.OUTPUT_BYTES):
            yield shard, piece
