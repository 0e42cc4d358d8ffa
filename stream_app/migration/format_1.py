"""From format 1, of release 0.1.0, to format 2.

Identity then copied a user's outcomes to each of the user's visitors, the join closed every window, and the bookkeeper
counted the copies. That state is fed to a new stage as the messages that would have built it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from stream_app.stages.fates import WHOLE, OutcomeFate
from stream_app.stages.generations import Generation
from stream_app.stages.join.layouts import NOBODY, USER, VISITOR
from stream_app.stages.join.stage import Join, link_rows
from stream_app.stages.messages import BOOKKEEPER, Envelope, Events, Fates, Message, Rows, StageName, Watermark, Windows
from stream_app.stages.pools import pools_of
from stream_app.stages.stage import Stage
from stream_app.stages.storage import wire
from stream_app.stages.storage.checkpoints import Restored
from stream_app.stages.storage.store import StoreHead, stored_tables
from stream_app.stages.storage.table import ABSENT, Column, Table, codes_in, concat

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
    message: Generation | Watermark | Events | Routed | Closed | Tally
    sender: str = ""
    position: tuple[int, int] = (0, 0)


def envelope(record: bytes) -> Envelope:
    """With its message as it was."""
    old: Any = wire.decode(record, _Envelope1)
    return Envelope(old.message, old.sender, old.position)


def messages(old: Message | Routed | Closed | Tally, stage: Stage) -> Iterator[Message]:
    match old:
        case Events("impressions", rows):
            yield Events("impressions", _unlimited(rows))
        case Events("outcomes", rows):
            yield from _arriving_outcomes(rows, "join" if isinstance(stage, Join) else "identity")
        case Routed(rows):
            yield from _copies(rows) if len(rows) else ()
        case Closed(rows):
            yield from _closed(rows, stage.generation)
        case Tally(counts, copies, delays):
            yield Fates(counts, copies and _news(copies, OutcomeFate.USED), delays)
        case _:
            yield old


def arrivals(commit: list[tuple[StageName, Events]]) -> list[tuple[StageName, Events]]:
    kept, outcomes = [], list[Rows]()
    for stage, events in commit:
        if events.kind == "outcomes":
            outcomes += _arriving_outcomes(events.rows, stage)
        else:
            rows = _unlimited(events.rows) if events.kind == "impressions" else events.rows
            kept.append((stage, msgspec.structs.replace(events, rows=rows)))
    stages: dict[StageName, tuple[int, str]] = {"join": (VISITOR, "user"), "identity": (USER, "visitor")}
    for stage, (level, other_id) in stages.items():
        if len(rows := concat([each.rows for each in outcomes if each.level == level])):
            kept.append((stage, Events("outcomes", rows.without("key", other_id).take(rows["offset"].argsort()))))
    return kept


def checkpoint(stage: StageName, old: Restored) -> tuple[Restored, Iterable[Message]]:
    head = old.head["stage"]
    stored = _STORES_1[stage](head, old.part) if stage in _STORES_1 else ()
    if stage in ("join", "identity"):
        head = {"clock": head["clock"], "stepping": {}}
    return replace(old, head=old.head | {"stage": head}), stored


def _join(head: Any, part: Part) -> Iterator[Message]:
    stores = head["stores"]
    for rows in _tables("impressions", stores, part):
        yield Rows(VISITOR, "impressions", _unlimited(rows))
    for rows in _tables("outcomes", stores, part):
        rows = rows.take(~rows["spent"])
        yield from _copies(rows.take(rows["copied"]))
        # One that a pool has used is in the books already.
        direct = rows.take(~rows["copied"])
        is_counted = _FATES_1[direct["fate"]] == OutcomeFate.USED
        yield _outcomes(VISITOR, direct, np.where(is_counted, 0, WHOLE))
    for label in ("new-links", "links"):
        yield from (link_rows(rows, VISITOR, USER) for rows in _tables(label, stores, part))


def _identity(head: Any, part: Part) -> Iterator[Message]:
    stores = head["stores"]
    for rows in _tables("new-outcomes", stores, part):
        yield from _arriving_outcomes(rows, "identity")
    yield from (_outcomes(USER, rows, WHOLE) for rows in _tables("waiting", stores, part))
    for label in ("new-links", "links"):
        yield from (link_rows(rows, USER, VISITOR) for rows in _tables(label, stores, part))


def _bookkeeper(head: Any, part: Part) -> Iterator[Message]:
    yield from (Fates(outcomes=_news(rows, OutcomeFate.COUNTED)) for rows in _tables("copied", head, part))


_STORES_1 = {"join": _join, "identity": _identity, BOOKKEEPER: _bookkeeper}


def _tables(label: str, heads: Any, part: Part) -> Iterator[Table]:
    def as_chunk(name: str) -> bytes:
        """A chunk was encoded like any other table."""
        return wire.encode_chunk(wire.decode(part(name), Table)) if name.count(".") == 1 else part(name)

    return stored_tables(label, msgspec.convert(heads[label], StoreHead), as_chunk)


def _unlimited(rows: Table) -> Table:
    return rows.naming("eligible", np.full(len(rows), ABSENT, np.int8), ())


def _outcomes(level: int, rows: Table, share: Column | int) -> Rows:
    never = np.zeros(len(rows), bool)
    columns = {"key": rows["user" if level == USER else "visitor"], "has_account": never, "only_watched": never}
    return Rows(level, "outcomes", rows.having(**columns, share=np.full(len(rows), share, np.int8)))


def _arriving_outcomes(rows: Table, stage: StageName) -> Iterator[Rows]:
    """Those with a user went to identity alone, even if they had a visitor too.

    So the join has no mark of them, and none can be made for it from another shard's. If intake reads one again, the
    join takes a second half. The window counts it once, by its id, and the bookkeeper allows for the share too many.
    """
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
        # They have no signs of life, which is not to say that there were none, and measured no other metric.
        watch = np.full((len(rows), max(len(each.watch) for each in pools.settings)), np.nan)
        yield Windows(_unlimited(rows).having(watch=watch), closed=True)
