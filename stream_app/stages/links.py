"""Links between visitors and users, and whose visitor each is at a given time."""

import numpy as np

from stream_app.stages.runs import chain, paired, run_starts, timeline
from stream_app.stages.table import Column, Table
from stream_app.times import DAY

NOBODY = np.uint64(0)


def as_spans(links: Table) -> Table:
    """A pair is kept as the span from when it was first seen to when it was last seen."""
    return links.without("time").having(first=links["time"], last=links["time"])


def merge_spans(links: Table, gap_ms: int) -> tuple[Table, Column]:
    """Joins the spans of a pair that are less than a gap apart. Also gives the merged row of each row."""
    _, pair = np.unique(paired(links["visitor"], links["user"]), return_inverse=True)
    order = timeline(pair, links["first"], len(links)).argsort()
    links, pair = links.take(order), pair[order]
    reach = np.maximum.accumulate(timeline(pair, links["last"] + gap_ms, len(links)))
    begins = np.append(True, timeline(pair, links["first"], len(links))[1:] >= reach[:-1])
    starts = begins.nonzero()[0]
    latest = {name: np.maximum.reduceat(links[name], starts) for name in ("last", "arrival")}
    merged_row = np.empty(len(order), np.intp)
    merged_row[order] = begins.cumsum() - 1
    return links.take(starts).having(**latest), merged_row


class Owners:
    """A visitor belongs to the user of its earliest link. Once that lapses, the next pair still seen takes over."""

    def __init__(self, links: Table, visitors: Column, ttl_ms: int) -> None:
        """`links` are merged. Visitors are known by their index in `visitors`."""
        self._count = len(visitors)
        visitor = visitors.searchsorted(links["visitor"])
        order = np.lexsort((links["user"], self._at(visitor, links["first"])))
        visitor, last = visitor[order], links["last"][order]
        seen_until = np.maximum.accumulate(self._at(visitor, last))
        owning = chain(run_starts(visitor), seen_until, self._at(visitor, last + ttl_ms))
        self._visitor, self._end = visitor[owning], last[owning] + ttl_ms
        self._user, self._first = links["user"][order[owning]], links["first"][order[owning]]
        earliest = np.where(run_starts(self._visitor), 0, np.roll(self._end, 1))
        self._starts = self._at(self._visitor, np.maximum(self._first - DAY, earliest))

    def user(self, visitor: Column, time: Column, linked_by_then: bool = False) -> Column:
        row = self._starts.searchsorted(self._at(visitor, time), "right") - 1
        owned = (row >= 0) & (self._visitor[row] == visitor) & (time < self._end[row])
        if linked_by_then:
            owned &= self._first[row] <= time
        return np.where(owned, self._user[row], NOBODY)

    def _at(self, visitor: Column, time: Column) -> Column:
        return timeline(visitor, time, self._count)
