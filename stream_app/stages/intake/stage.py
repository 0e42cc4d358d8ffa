"""Intake: parses and checks records, turns them into columns, and shards them. It keeps nothing after a flush."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from stream_app import limits
from stream_app.arrays import group
from stream_app.events.formats import Decoder, decoder_for
from stream_app.events.json_lines import JsonLines
from stream_app.events.native import Decoding, Event, Verdict, dismissed
from stream_app.names import printable
from stream_app.settings.events import FormatName
from stream_app.stages.arrivals import REMARKS, remarked
from stream_app.stages.fates import JUNK_PROPENSITIES, WHOLE, entry
from stream_app.stages.generations import Generation
from stream_app.stages.ids import origins, staff_of
from stream_app.stages.intake.fields import Values, name_column
from stream_app.stages.intake.gathering import Dismissed, Gathering, Others
from stream_app.stages.intake.validation import Checked, Validator
from stream_app.stages.messages import BOOKKEEPER, Delivery, Envelope, EventKind, Events, StageName, shard_count, spread
from stream_app.stages.storage.runs import among
from stream_app.stages.storage.table import ABSENT, NAME, Column, Layout, Table, concat
from stream_app.times import DAY

SLICE_EVENTS = 4096
"""Enough events to spread the fixed cost of a batch, and few enough to take only milliseconds."""
_REJECTIONS_NAMED = 1_000

Rejections = list[tuple[int, Verdict]]
"""By index in the batch, rising."""


@dataclass(frozen=True)
class Batch:
    """Where and when some records were read."""

    source: str
    """Names one sequence of offsets for good, such as a partition of a topic."""
    offsets: Column
    """Rising, within a batch and from one batch of a source to the next."""
    now: int | None = None
    """The moment of reading. None for history, which arrives at its own time."""
    timestamps: Column | None = None
    """When each record reached the source, if that is known."""
    implied_type: str | None = None
    or_since: int | None = None
    """If the clock is in doubt, the earliest that the moment of reading may be. No event is then too far ahead."""


class Intake:
    def __init__(self, generation: Generation, shards: int) -> None:
        self._rules, self._shards = generation.rules, shards
        self._validator = Validator(generation)
        self._decoders: dict[FormatName, Decoder] = {}
        self._rows: dict[tuple[StageName, EventKind], list[Table]] = defaultdict(list)
        self._now = 0
        self.unflushed = 0
        """Records taken since the last flush."""

    def read(self, records: Sequence[bytes | None], format: FormatName, batch: Batch) -> Rejections:
        return self.accept(self.decoding(records, format), batch)

    def decoding(self, records: Sequence[Any], format: FormatName) -> Decoding:
        """For events that may be needed by `accept` alone."""
        return Decoding(records, partial(self.decode, format=format))

    def decode(self, records: Sequence[Any], format: FormatName) -> list[Event]:
        """One event per record. None is a tombstone."""
        if format not in self._decoders:
            self._decoders[format] = decoder_for(format, self._rules)
        decode = self._decoders[format]
        if _are_readable(records):
            return decode(records)
        verdicts = [_unreadable(record) for record in records]
        decoded = iter(decode([record for record, verdict in zip(records, verdicts, strict=True) if not verdict]))
        return [dismissed(verdict) if verdict else next(decoded) for verdict in verdicts]

    def accept(self, events: Sequence[Event], batch: Batch) -> Rejections:
        """Counts every event for the bookkeeper, and takes the usable ones into the next flush."""
        gathering = self.gathering(batch.implied_type)
        gathering.add(events)
        return self.accept_gathered(gathering, batch)

    def verdict_on(self, event: Event, implied_type: str | None) -> str:
        """Why an event of a history would go no further than intake, or nothing if it would. On a new `Intake`."""
        for _, verdict in self.accept([event], Batch("one", np.zeros(1, np.int64), implied_type=implied_type)):
            return f"rejected: {verdict}"
        (read,) = self._rows[BOOKKEEPER, "entries"]
        _, fate, reason = read.names["entry"][read["entry"][0]].partition("\t")[0].split("|")
        return "" if fate in ("read", "used") else f"{fate}: {reason}"

    def gathering(self, implied_type: str | None) -> Gathering:
        """For a batch that comes a run at a time."""
        return self._validator.gathering(implied_type)

    def accept_gathered(self, gathering: Gathering, batch: Batch) -> Rejections:
        if not len(gathering):
            return []
        entries: list[str] = []
        entry_codes = np.empty(len(gathering), np.intp)
        rejections: Rejections = []
        kept: list[Checked] = []
        for rows, fields in gathering:
            if isinstance(fields, Dismissed):
                codes, verdicts = fields.verdict.factorised()
                entry_codes[rows] = codes + len(entries)
                entries += [entry("other", verdict.fate, verdict.reason) for verdict in verdicts]
                by_row = zip(rows.tolist(), fields.verdict.as_list(), strict=True)
                rejections += [(row, verdict) for row, verdict in by_row if verdict.fate == "rejected"]
                continue
            checked = self._validator.check(fields, batch.now if batch.or_since is None else None)
            codes, of_kind = _remarked_entries(checked)
            entry_codes[rows] = codes.astype(np.intp) + len(entries)
            entries += of_kind
            rejections += [(int(rows[row]), verdict) for row, verdict in checked.rejections]
            if len(checked.rows):
                checked.rows = _sourced(_placed(checked.rows, batch, rows), batch.source)
                self._keep(checked, batch.source)
                kept.append(checked)
        self._keep_links(kept)
        codes, names = name_column(Values(entries))
        read = _sourced(Table({"offset": batch.offsets}), batch.source).naming("entry", codes.take(entry_codes), names)
        self._rows[BOOKKEEPER, "entries"].append(read)
        self._now = max(self._now, batch.now or 0)
        self.unflushed += len(gathering)
        return sorted(rejections)

    def flush(self) -> Iterator[Delivery]:
        """A destination must acknowledge each delivery before it is sent the next."""
        rows, self._rows, self.unflushed = self._rows, defaultdict(list), 0
        for (stage, kind), tables in rows.items():
            yield from sharded(stage, Events(kind, concat(tables), self._now), self._shards)

    def _keep(self, checked: Checked, source: str) -> None:
        rows = checked.rows.take(
            checked.passed if checked.only_overall is None else checked.passed | checked.only_overall
        )
        if checked.kind == "impression":
            self._hold("join", "impressions", rows.without("user", "account"))
        elif checked.kind == "outcome":
            # Each level whose id it names gets it. An account does if some pool counts accounts, or nobody else would.
            has_visitor, has_user, has_account = (rows[name] != 0 for name in ("visitor", "user", "account"))
            has_account &= self._rules.counts_accounts | ~(has_visitor | has_user)
            share = WHOLE // (has_visitor.astype(np.int8) + has_user + has_account)
            origin = origins(source, rows["offset"])
            rows = rows.having(origin=origin, id=np.where(rows["id"] == 0, origin, rows["id"]))
            rows = rows.having(share=share, has_account=has_account)
            self._hold("join", "outcomes", rows.without("user", "account").take(has_visitor))
            self._hold("identity", "outcomes", rows.without("visitor", "account").take(has_user))
            self._hold("identity", "account outcomes", rows.without("visitor", "user").take(has_account))

    def _keep_links(self, kept: list[Checked]) -> None:
        links, memberships = _links(kept, "linking", "visitor"), _links(kept, "joining", "account")
        if len(links):
            self._hold("join", "links", links)
            self._hold("identity", "links", links.take(~among(links["user"], staff_of(self._rules))))
        if len(links := _reversed_links(kept)):
            self._hold("join", "reversed links", links)
            self._hold("identity", "reversed links", links.take(~among(links["user"], staff_of(self._rules))))
        self._hold("identity", "memberships", memberships)
        self._hold("identity", "members", memberships)

    def _hold(self, stage: StageName, kind: EventKind, rows: Table) -> None:
        if len(rows):
            self._rows[stage, kind].append(rows.compact())


def _remarked_entries(checked: Checked) -> tuple[Column, list[str]]:
    """Each event's entry in the books, with what `Arrivals` counts of it: what its ids do, and its name."""
    ids, (name_codes, names) = checked.linking.astype(np.intp), _names_of(checked)
    codes, entries = checked.entry, checked.entries
    if checked.kind == "impression" and checked.rows["propensities"].size:
        is_junk = checked.passed & (checked.rows["propensities"][:, 0] == 0)
        codes, entries = np.where(is_junk, len(entries), codes), [*entries, JUNK_PROPENSITIES]
    if checked.kind == "outcome":
        ids[checked.passed & (checked.rows["visitor"] == 0) & (checked.rows["user"] != 0)] = 2
    elif not names and not ids.any():
        return codes, entries
    sizes = len(entries), len(REMARKS), len(names) + 1
    cells, codes = group(np.ravel_multi_index((codes, ids, name_codes + 1), sizes), prod(sizes))
    used = zip(*(each.tolist() for each in np.unravel_index(cells, sizes)), strict=True)
    labels = ["", *names]
    return codes, [remarked(entries[at], REMARKS[i], labels[name]) for at, i, name in used]


def _names_of(checked: Checked) -> tuple[Column, list[str]]:
    if checked.kind == "outcome":
        codes = np.where(checked.passed, checked.rows["name"].astype(np.intp) + 1, ABSENT)
        return codes, ["nameless|", *(f"outcome|{name}" for name in checked.rows.names["name"])]
    if checked.kind == "impression" and checked.rejections:
        return _rejected_pools(checked)
    if not isinstance(checked.fields, Others):
        return np.full(len(checked.fields), ABSENT), []
    codes, seen = checked.fields.name.factorised()
    labels = [f"type|{each[0]}" if type(each) is tuple else f"other|{each}" if each else "" for each in seen]
    return codes, [printable(label[: limits.NAME_BYTES]) for label in labels]


def _rejected_pools(checked: Checked) -> tuple[Column, list[str]]:
    pool, pools = checked.rows["pool"], checked.rows.names["pool"]
    codes, labels = np.full(len(pool), ABSENT), dict[str, int]()
    for row, verdict in checked.rejections[:_REJECTIONS_NAMED]:
        if pool[row] != ABSENT:
            label = f"rejected|{verdict.reason}|{printable(pools[pool[row]][: limits.NAME_BYTES])}"
            codes[row] = labels.setdefault(label, len(labels))
    return codes, list(labels)


def _links(kept: list[Checked], mask: str, other: str) -> Table:
    """Between users and their `other` ids, from the events of every kind, in the order read."""
    columns = Layout(user=np.uint64, time=np.int64, arrival=np.int64, offset=np.int64, source=NAME)
    chosen = [(each.rows, getattr(each, mask)) for each in kept if getattr(each, mask).any()]
    links = concat([columns.plus(**{other: np.uint64}).of(rows).take(linking) for rows, linking in chosen])
    return links.take(links["offset"].argsort()) if len(chosen) > 1 else links


def _reversed_links(kept: list[Checked]) -> Table:
    """Those whose visitor is the id that the event gave as its user, in the order read."""
    tables = []
    for mask, user in (("either_way", "visitor"), ("user_visits", "user")):
        if len(links := _links(kept, mask, "visitor")):
            tables.append(links.having(visitor=links["user"], user=links[user]))
    links = concat(tables)
    return links.take(links["offset"].argsort()) if len(tables) > 1 else links


def sharded(stage: StageName, events: Events, shards: int) -> Iterator[Delivery]:
    key = {"identity": "user", "join": "visitor", BOOKKEEPER: "offset"}[stage]
    key = "account" if events.kind in ("account outcomes", "members") else key
    for shard, piece in spread(events.rows, events.rows[key], shard_count(stage, shards)):
        yield Delivery(stage, shard, Envelope(Events(events.kind, piece, events.time)))


def _are_readable(records: Sequence[Any]) -> bool:
    if isinstance(records, JsonLines):
        return records.longest <= limits.RECORD_BYTES
    # The sum is far quicker to find than the greatest.
    return all(records) and any(size(map(len, records)) <= limits.RECORD_BYTES for size in (sum, max))


def _unreadable(record: bytes | None) -> Verdict | None:
    if not record:
        return Verdict("rejected", "a tombstone" if record is None else "an empty record")
    if len(record) > limits.RECORD_BYTES:
        return Verdict("rejected", f"over {limits.RECORD_BYTES:,} bytes")
    return None


def _placed(rows: Table, batch: Batch, indexes: Column) -> Table:
    if batch.now is None:
        arrival = rows["time"]
    elif batch.or_since is not None:
        # Fresh events tell the time better than the clock does. History needs its `grace` whichever is right.
        arrival = np.where(rows["time"] > batch.or_since - DAY, rows["time"].clip(max=batch.now), batch.now)
    elif batch.timestamps is None:
        arrival = np.full(len(rows), batch.now)
    else:
        arrival = batch.timestamps[indexes].clip(0, batch.now)
    return rows.having(arrival=arrival, offset=batch.offsets[indexes])


def _sourced(rows: Table, source: str) -> Table:
    return rows.naming("source", np.zeros(len(rows), np.int8), (source,))
