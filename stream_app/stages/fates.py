"""The fates of records, and how the stages report them to the bookkeeper."""

from collections import Counter
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from stream_app import limits
from stream_app.arrays import distinct, run_starts
from stream_app.stages.messages import BOOKKEEPER, Fates, Output
from stream_app.stages.status import DELAY_BUCKETS_MS
from stream_app.stages.storage.runs import order_of_hashes
from stream_app.stages.storage.table import Column, Layout, Table, concat
from stream_app.times import DAY

FATES = ("used", "repeat", "duplicate", "unmatched", "excluded", "ignored", "rejected")


def entry(kind: str, fate: str, reason: str = "") -> str:
    """A line of the books. The fate `read` is that of a record that intake passed on."""
    return f"{kind}|{fate}|{reason}"


JUNK_PROPENSITIES = entry("impression", "read", "junk propensities")


class OutcomeFate(IntEnum):
    """An outcome's fate is the highest that any window gave it."""

    UNMATCHED = 0
    LATE = 1
    ERASED = 2
    CROWDED = 3
    DUPLICATE = 4
    USED = 5
    COUNTED = 6
    """Used, and entered in the books as such."""


OUTCOME_ENTRIES = {
    OutcomeFate.UNMATCHED: entry("outcome", "unmatched"),
    OutcomeFate.LATE: entry("outcome", "unmatched", "late"),
    OutcomeFate.ERASED: entry("outcome", "excluded", "erased"),
    OutcomeFate.CROWDED: entry("outcome", "rejected", "too many outcomes for one person"),
    OutcomeFate.DUPLICATE: entry("outcome", "duplicate"),
    OutcomeFate.USED: entry("outcome", "used"),
}

WHOLE = 6
"""An outcome is stored by up to three levels, each with an equal share of this. A level gives its share back when it
lets the outcome go, and borrows one for each copy that it makes. Once the whole is back, the fate is final. A row
with no share is of an outcome that the bookkeeper has done with."""

OUTCOME_NEWS = Layout(key=np.uint64, fate=np.int8, share=np.int32, day=np.int32)
"""By an outcome's `origin`."""

_NEWS_AT_ONCE = 1 << 16


def by_outcome(news: Table) -> Table:
    """One row for each outcome, in the order of their keys."""
    if not len(news):
        return news
    news = news.take(order_of_hashes(news["key"]))
    is_first = run_starts(news["key"])
    first, later = is_first.nonzero()[0], (~is_first).nonzero()[0]
    outcomes = {name: column.take(first) for name, column in news.columns.items()}
    # Most have one row, or two, for which `reduceat` is slow.
    outcome = later - np.arange(1, len(later) + 1)
    for name, way in (("fate", np.maximum), ("share", np.add), ("day", np.maximum)):
        way.at(outcomes[name], outcome, news[name].take(later))
    return Table(outcomes)


def counted(codes: Column, entries: Mapping[Any, str]) -> Counter[str]:
    counts = np.bincount(codes, minlength=max(entries) + 1)
    return +Counter({name: int(counts[code]) for code, name in entries.items()})


class Tallying:
    """Gathers what a shard has to tell the bookkeeper."""

    def __init__(self) -> None:
        self._clear()

    def count(self, codes: Column, entries: Mapping[Any, str]) -> None:
        self.counts += counted(codes, entries)

    def fates(self, outcomes: Table, rows: Column, fate: OutcomeFate) -> None:
        if len(rows):
            self.shares(Table({name: outcomes[name][rows] for name in ("origin", "time", "share")}), 0, fate)

    def shares(self, outcomes: Table, share: Column | int, fate: Column | int = OutcomeFate.UNMATCHED) -> None:
        fates, shares = np.empty(len(outcomes), np.int8), np.empty(len(outcomes), np.int32)
        fates[:], shares[:] = fate, share
        days = (outcomes["time"] // DAY).astype(np.int32)
        news = Table({"key": outcomes["origin"], "fate": fates, "share": shares, "day": days})
        self._news.append(news.take(outcomes["share"] != 0))

    def delays(self, delays_ms: Column) -> None:
        self._delays[:-1] += np.bincount(np.searchsorted(DELAY_BUCKETS_MS, delays_ms), minlength=len(self._delays) - 1)
        self._delays[-1] += delays_ms.sum()

    def backdated(self, rows: Table, wait_ms: int, of_outcomes: bool) -> None:
        """Notes the events that arrived longer after their time than anything waits."""
        late = rows["arrival"] > rows["time"] + wait_ms
        self._backdated += int(late.sum())
        if of_outcomes and late.any():
            days = distinct(rows["time"][late] // DAY).tolist()
            self._resent_days |= dict.fromkeys(days, int(rows["arrival"][late].max()))

    def outputs(self, only_if_large: bool = False) -> Iterator[Output]:
        if only_if_large and sum(map(len, self._news)) < _NEWS_AT_ONCE:
            return
        counts, delays = dict(+self.counts), self._delays.tolist() if self._delays.any() else []
        if counts or delays or self._backdated:
            yield Output(BOOKKEEPER, 0, Fates(counts, None, delays, self._backdated, self._resent_days))
        if len(news := by_outcome(concat(self._news))):
            yield from (Output(BOOKKEEPER, 0, Fates(outcomes=piece)) for piece in news.pieces(limits.OUTPUT_BYTES))
        self._clear()

    def _clear(self) -> None:
        self.counts: Counter[str] = Counter()
        self._news: list[Table] = []
        self._delays = np.zeros(len(DELAY_BUCKETS_MS) + 2, np.int64)
        self._backdated = 0
        self._resent_days: dict[int, int] = {}
