"""Links from visitors to users and from users to accounts, and whose each is at a given time."""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import distinct, run_starts
from stream_app.stages.join.layouts import LINKS, NOBODY
from stream_app.stages.storage.runs import NEVER, among, chain, paired, slices, timeline
from stream_app.stages.storage.store import Store
from stream_app.stages.storage.table import Column, Table, concat
from stream_app.times import DAY

LOOKBACK = DAY
"""A link holds from this long before it was first seen, since clocks differ and a sign-up may be logged last."""


class Links:
    """One level's links in one direction."""

    def __init__(self, label: str) -> None:
        self.arrived, self.merged = Store(f"{label}-arrived", LINKS), Store(label, LINKS)

    def __len__(self) -> int:
        return len(self.arrived) + len(self.merged)

    def merge(self, clock: int, ttl_ms: int) -> Column:
        """Takes in the links dated up to `clock`. Returns the keys that have a new link, or an earlier one."""
        changed = [LINKS.empty()["key"]]
        for keys in slices(self.arrived.keys()):
            known, arrived = self.merged.find(keys), self.arrived.find(keys)
            dated = arrived.rows["first"] <= clock
            if not dated.any():
                continue
            spans, span_of = _spans(concat([known.rows, arrived.rows.take(dated)]), ttl_ms)
            of_known, of_arrived = np.split(span_of, [len(known.rows)])
            touched, as_before = np.zeros((2, len(spans)), bool)
            touched[of_arrived] = True
            as_before[of_known[known.rows["first"] == spans["first"][of_known]]] = True
            changed.append(spans["key"][~as_before])
            arrived.drop(dated)
            known.drop(touched[of_known])
            self.merged.add(spans.take(touched))
        self.merged.tidy()
        return distinct(np.concatenate(changed))


def lapsed(links: Table, kept_by: Column, ttl_ms: int, before: int) -> Column:
    """A link is kept while it holds, and while its key is among those `kept_by` an impression."""
    over: Column = np.maximum(links["last"] + ttl_ms, links["arrival"]) <= before
    return over & ~among(links["key"], kept_by) if over.any() else over


def _spans(links: Table, gap_ms: int) -> tuple[Table, Column]:
    """Joins the spans of a pair that are less than a gap apart. Also gives the joined span of each row."""
    _, pair = np.unique(paired(links["key"], links["other"]), return_inverse=True)
    order = timeline(pair, links["first"], len(links)).argsort()
    links, pair = links.take(order), pair[order]
    reach = np.maximum.accumulate(timeline(pair, links["last"] + gap_ms, len(links)))
    begins = np.append(True, timeline(pair, links["first"], len(links))[1:] >= reach[:-1])
    starts = begins.nonzero()[0]
    latest = {name: np.maximum.reduceat(links[name], starts) for name in ("last", "arrival")}
    span_of = np.empty(len(order), np.intp)
    span_of[order] = begins.cumsum() - 1
    return links.take(starts).having(**latest), span_of


class Ownership(NamedTuple):
    owner: Column
    known: Column
    """When the link was first seen."""
    since: Column
    """When it began to hold."""


def owners(links: Table, keys: Column, times: Column, ttl_ms: int) -> Ownership:
    """The owner of each key at each time, or else the next one. Failing both it is the last, known and held `NEVER`.

    A key belongs to the other end of its earliest link. Once that lapses, the next pair still seen takes over.
    """
    if not len(links):
        return Ownership(np.zeros(len(keys), np.uint64), *np.full((2, len(keys)), NEVER))
    links = _not_overruled(links)
    linked = distinct(links["key"])
    count, key = len(linked), linked.searchsorted(links["key"])
    order = np.lexsort((links["other"], timeline(key, links["first"], count)))
    key, last = key[order], links["last"][order]
    seen_until = np.maximum.accumulate(timeline(key, last, count))
    owning = chain(run_starts(key), seen_until, timeline(key, last + ttl_ms, count))
    key, end, owner, first = key[owning], last[owning] + ttl_ms, *(links[name][order[owning]] for name in _OWNER)
    since = np.maximum(first - LOOKBACK, np.where(run_starts(key), 0, np.roll(end, 1)))

    asked = linked.searchsorted(keys).clip(max=count - 1)
    is_linked = linked[asked] == keys
    row = timeline(key, end, count).searchsorted(timeline(asked, times, count), "right")
    row = np.minimum(row, key.searchsorted(asked, "right") - 1)
    holds = is_linked & (times < end[row])
    return Ownership(
        np.where(is_linked, owner[row], NOBODY), np.where(holds, first[row], NEVER), np.where(holds, since[row], NEVER)
    )


_OWNER = ("other", "first")


def _not_overruled(links: Table) -> Table:
    """An id that is linked to itself is a user's own. So an earlier alias, which had no direction, was a guess."""
    if not (is_own := links["key"] == links["other"]).any():
        return links
    keys, key = np.unique(links["key"], return_inverse=True)
    own_until = np.full(len(keys), np.iinfo(np.int64).min)
    np.maximum.at(own_until, key[is_own], links["last"][is_own])
    return links.take(is_own | (links["last"] > own_until[key]))


def seen_between(links: Table, keys: Column, start: Column, end: Column) -> Column:
    """For each key, how many of its links' spans meet the times from `start` to `end`, both included."""
    linked = distinct(np.concatenate([links["key"], keys]))
    key, asked = linked.searchsorted(links["key"]), linked.searchsorted(keys)
    firsts, lasts = (np.sort(timeline(key, links[edge], len(linked))) for edge in ("first", "last"))
    begun = firsts.searchsorted(timeline(asked, end, len(linked)), "right")
    over = lasts.searchsorted(timeline(asked, start.clip(0), len(linked)))
    count: Column = begun - over
    return count
