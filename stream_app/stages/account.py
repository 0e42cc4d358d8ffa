"""The account: what became of every record read. It has one shard."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from stream_app.stages.fates import FATES, count_outcomes
from stream_app.stages.messages import Events, Message, Output, Report, Tally, next_offsets
from stream_app.stages.runs import distinct, run_starts
from stream_app.stages.stage import Parts, Stage
from stream_app.stages.status import DELAY_BUCKETS_MS, AccountRecord, Day, Delays, Entry
from stream_app.stages.store import Store
from stream_app.stages.table import Table, concat
from stream_app.times import DAY, SECOND

_DAYS_KEPT = 15
_PUBLISH_EVERY = SECOND


class Account(Stage):
    def __init__(self, shard: int, shards: int) -> None:
        super().__init__(shard, shards)
        self._counts: Counter[str] = Counter()
        self._read = 0
        self._days: dict[int, Counter[str]] = {}
        self._last_read: dict[str, int] = {}
        self._delays = [0] * (len(DELAY_BUCKETS_MS) + 2)
        self._next_offsets: dict[str, int] = {}
        self._copied = Store("copied", "origin")
        """An outcome with a user may be in several join shards. It is counted once, when they have all reported."""
        self._version = 0
        self._published = (-1, -_PUBLISH_EVERY)

    def apply(self, message: Message, sender: str) -> Iterator[Output]:
        match message:
            case Events("entries", rows, time):
                self._enter(self._note_reading(rows, time))
            case Tally(counts, copies, delays):
                self._enter(Counter(counts) + self._settle(copies) if copies else Counter(counts))
                if delays:
                    self._delays = [total + more for total, more in zip(self._delays, delays, strict=True)]
        self._version += 1
        return iter(())

    def record(self) -> AccountRecord:
        entries = _entries(self._counts)
        totals = {fate: sum(each.count for each in entries if each.fate == fate) for fate in FATES}
        # The join counted these as used before learn refused them.
        totals["used"] -= sum(each.count for each in entries if each.kind == "observation")
        return AccountRecord(
            version=self._version,
            read=self._read,
            **totals,
            late=sum(each.count for each in entries if each.reason == "late"),
            pending=self._read - sum(totals.values()),
            entries=entries,
            days=[Day(day * DAY, _entries(counts)) for day, counts in sorted(self._days.items())],
            last_read=dict(self._last_read),
            delays=Delays(list(DELAY_BUCKETS_MS), self._delays[:-1], self._delays[-1]),
            next_offsets=dict(self._next_offsets),
        )

    def reports(self, now_ms: int, everything: bool) -> Iterator[Report]:
        version, published_ms = self._published
        if everything or (version != self._version and now_ms >= published_ms + _PUBLISH_EVERY):
            self._published = (self._version, now_ms)
            yield Report("status", AccountRecord.KEY, msgspec.json.encode(self.record()))

    def save(self, parts: Parts) -> dict[str, Any]:
        return {
            "counts": dict(self._counts),
            "read": self._read,
            "days": {day: dict(counts) for day, counts in self._days.items()},
            "last_read": self._last_read,
            "delays": self._delays,
            "next_offsets": self._next_offsets,
            "copied": self._copied.save(parts),
            "version": self._version,
        }

    def restore(self, head: dict[str, Any], part: Callable[[str], bytes]) -> None:
        self._counts, self._read, self._version = Counter(head["counts"]), head["read"], head["version"]
        self._days = {day: Counter(counts) for day, counts in head["days"].items()}
        self._last_read, self._delays, self._next_offsets = head["last_read"], head["delays"], head["next_offsets"]
        self._copied.restore(head["copied"], part)

    def _note_reading(self, rows: Table, time: int) -> Counter[str]:
        self._read += len(rows)
        self._next_offsets |= next_offsets(rows)
        counts = +Counter(dict(zip(rows.names["entry"], np.bincount(rows["entry"]).tolist(), strict=False)))
        for kind in {name.partition("|")[0] for name in counts}:
            self._last_read[kind] = max(self._last_read.get(kind, 0), time)
        return counts

    def _enter(self, counts: Counter[str]) -> None:
        self._counts.update(counts)
        today = max(self._last_read.values(), default=0) // DAY
        self._days.setdefault(today, Counter()).update(counts)
        self._days = {day: each for day, each in self._days.items() if day > today - _DAYS_KEPT}

    def _settle(self, news: Table) -> Counter[str]:
        known = self._copied.find(distinct(news["origin"]))
        rows = concat([known.rows, news])
        earlier_fate = np.where(np.arange(len(rows)) < len(known.rows), rows["fate"], 0)
        order = rows["origin"].argsort()
        starts = run_starts(rows["origin"][order]).nonzero()[0]
        ways = {"fate": np.maximum, "copies": np.add, "complete": np.logical_or}
        sums = {name: way.reduceat(rows[name][order], starts, dtype=rows[name].dtype) for name, way in ways.items()}
        outcomes = Table({"origin": rows["origin"][order[starts]], **sums})
        released = outcomes["complete"] & (outcomes["copies"] == 0)
        counts: Counter[str] = Counter()
        count_outcomes(counts, np.maximum.reduceat(earlier_fate[order], starts), outcomes["fate"], released)
        known.drop()
        self._copied.add(outcomes.take(~released))
        self._copied.tidy()
        return counts


def _entries(counts: Counter[str]) -> list[Entry]:
    named = ((name.split("|", 2), count) for name, count in sorted(counts.items()))
    return [Entry(kind, fate, reason, count) for (kind, fate, reason), count in named]
