"""Checkpoints and log records of earlier releases, turned into today's. Every migration of the stages goes here.

Under logic 1, identity copied a user's outcomes to each of the user's visitors, the join closed every window, and the
account counted the copies. Its state is fed to a new stage as the messages that would have built it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from stream_app.stages.fates import WHOLE, OutcomeFate
from stream_app.stages.generations import Generation
from stream_app.stages.join.layouts import NOBODY, USER, VISITOR
from stream_app.stages.join.stage import link_rows
from stream_app.stages.messages import Envelope, Events, Fates, Message, Rows, StageName, Tick, Windows
from stream_app.stages.pools import pools_of
from stream_app.stages.stage import Stage
from stream_app.stages.storage import wire
from stream_app.stages.storage.store import StoreHead, stored_tables
from stream_app.stages.storage.table import ABSENT, Column, Table, codes_in

Part = Callable[[str], bytes]

# Unmatched, late, of a shared account, crowded, duplicate and used, as they were numbered.
_FATES_1 = np.array([0, 1, 0, OutcomeFate.CROWDED, OutcomeFate.DUPLICATE, OutcomeFate.USED], np.int8)


class Routed(msgspec.Struct, tag=True, frozen=True):
    outcomes: Table


class Closed(msgspec.Struct, tag=True, frozen=True):
    observations: Table


class Tally(msgspec.Struct, tag=True, frozen=True):
    counts: dict[str, int]
    copies: Table | None = None
    delays: list[int] = []


class _Envelope1(msgspec.Struct, frozen=True, array_like=True):
    message: Generation | Tick | Events | Routed | Closed | Tally
    sender: str = ""
    position: tuple[int, int] = (0, 0)


def decode_envelope(data: bytes) -> Envelope:
    """An earlier release's message stays as it was until `upgraded`, since the marks of its sender apply to it."""
    if data[:1] != b"\x01":
        return wire.decode(data, Envelope)
    earlier: Any = wire.decode(data, _Envelope1)
    return Envelope(earlier.message, earlier.sender, earlier.position)


def upgraded(message: Message | Routed | Closed | Tally, stage: StageName, generation: Generation) -> Iterator[Message]:
    match message:
        case Events("impressions", rows) if "eligible" not in rows.columns:
            yield Events("impressions", _unlimited(rows))
        case Events("outcomes", rows) if "share" not in rows.columns:
            yield from _arriving_outcomes(rows, stage)
        case Routed(rows):
            yield from _copies(rows) if len(rows) else ()
        case Closed(rows):
            yield from _closed(rows, generation)
        case Tally(counts, copies, delays):
            yield Fates(counts, copies and _news(copies, OutcomeFate.USED), delays)
        case _:
            yield message


def restore(stage: Stage, name: StageName, logic: int, head: Any, part: Part) -> None:
    if logic > 1:
        stage.restore(head, part)
        return
    if name in ("learn", "account"):
        stage.restore(head, part)
    for message in _STORES_1[name](head, part) if name in _STORES_1 else ():
        # Rows that are only stored have nothing to tell anyone.
        for _ in stage.apply(message):
            pass


def _join(head: Any, part: Part) -> Iterator[Message]:
    stores = head["stores"]
    for rows in _tables("impressions", stores, part):
        yield Rows(VISITOR, "impressions", _unlimited(rows))
    for rows in _tables("outcomes", stores, part):
        rows = rows.take(~rows["spent"])
        yield from _copies(rows.take(rows["copied"]))
        # One that a pool has used is in the account already.
        direct = rows.take(~rows["copied"])
        is_counted = _FATES_1[direct["fate"]] == OutcomeFate.USED
        yield _outcomes(VISITOR, direct, np.where(is_counted, 0, WHOLE))
    for label in ("new-links", "links"):
        yield from (link_rows(rows, VISITOR, USER) for rows in _tables(label, stores, part))
    yield Tick(head["clock"], 0)


def _identity(head: Any, part: Part) -> Iterator[Message]:
    stores = head["stores"]
    for rows in _tables("new-outcomes", stores, part):
        yield from _arriving_outcomes(rows, "identity")
    yield from (_outcomes(USER, rows, WHOLE) for rows in _tables("waiting", stores, part))
    for label in ("new-links", "links"):
        yield from (link_rows(rows, USER, VISITOR) for rows in _tables(label, stores, part))
    yield Tick(head["clock"], 0)


def _account(head: Any, part: Part) -> Iterator[Message]:
    yield from (Fates(outcomes=_news(rows, OutcomeFate.COUNTED)) for rows in _tables("copied", head, part))


_STORES_1 = {"join": _join, "identity": _identity, "account": _account}


def _tables(label: str, heads: Any, part: Part) -> Iterator[Table]:
    return stored_tables(label, msgspec.convert(heads[label], StoreHead), part)


def _unlimited(rows: Table) -> Table:
    rows = rows.naming("twin", np.full((len(rows), 1), ABSENT, np.int8), ())
    return rows.naming("eligible", np.full(len(rows), ABSENT, np.int8), ())


def _outcomes(level: int, rows: Table, share: Column | int) -> Rows:
    never = np.zeros(len(rows), bool)
    columns = {"key": rows["user" if level == USER else "visitor"], "has_account": never, "only_watched": never}
    return Rows(level, "outcomes", rows.having(**columns, share=np.full(len(rows), share, np.int8)))


def _arriving_outcomes(rows: Table, stage: StageName) -> Iterator[Rows]:
    """Those with a user went to identity alone, even if they had a visitor too."""
    if stage == "join":
        yield _outcomes(VISITOR, rows, WHOLE)
        return
    has_visitor = rows["visitor"] != NOBODY
    yield _outcomes(USER, rows, np.where(has_visitor, WHOLE // 2, WHOLE))
    yield _outcomes(VISITOR, rows.take(has_visitor), WHOLE // 2)


def _copies(rows: Table) -> Iterator[Rows]:
    """A copy for the event's own visitor had no user. The others go back to their user."""
    yield _outcomes(VISITOR, rows.take(rows["user"] == NOBODY), 1)
    yield _outcomes(USER, rows.take(rows["user"] != NOBODY), 1)


def _news(copies: Table, used: OutcomeFate) -> Table:
    fate = _FATES_1[copies["fate"]]
    return Table(
        {
            "key": copies["origin"],
            "fate": np.where(fate == OutcomeFate.USED, np.int8(used), fate),
            "share": (WHOLE * copies["complete"] - copies["copies"]).astype(np.int32),
            "day": np.zeros(len(copies), np.int32),
        }
    )


def _closed(rows: Table, generation: Generation) -> Iterator[Windows]:
    """Windows named their measure, since they could close under settings that learn had left behind."""
    pools = pools_of(rows, generation.rules)
    wanted = codes_in([each.measure for each in pools.settings], rows.names["measure"], ABSENT)
    if len(rows := rows.take(rows["measure"] == wanted[pools.index].take(rows["pool"]))):
        yield Windows(_unlimited(rows), closed=True)
