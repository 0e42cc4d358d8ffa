"""A batch of outcomes, and which of them lie in which windows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stream_app import limits
from stream_app.arrays import run_starts
from stream_app.stages.join.layouts import LEVELS
from stream_app.stages.join.shown import Shown
from stream_app.stages.phases import PoolKey
from stream_app.stages.storage.runs import among_equals, covered, order_of_hashes, paired, places_among, spans, timeline
from stream_app.stages.storage.table import ABSENT, Column, Table, codes_in


class Pairs(NamedTuple):
    """Each window with each outcome that lies in it, by window."""

    window: Column
    outcome: Column


class Outcomes:
    """A level's own outcomes and those lent to it, by owner and then by time."""

    def __init__(self, rows: Table) -> None:
        """`rows` have the columns of lent outcomes."""
        owner = paired(rows["level"], rows["owner"])
        by_owner = order_of_hashes(owner)
        is_new_owner = run_starts(owner[by_owner])
        self._owners = owner[by_owner[is_new_owner]]
        moments = timeline(is_new_owner.cumsum() - 1, rows["time"][by_owner], len(self._owners))
        by_moment = moments.argsort(kind="stable")
        self.order, self._moments = by_owner[by_moment], moments[by_moment]
        """The given row that each of `rows` was, and its place on the owners' timeline."""
        if not (begins := run_starts(self._moments)).all():
            # Floating-point sums depend on order, so outcomes of one moment get a fixed one.
            tied = among_equals(begins).nonzero()[0]
            ties = [rows[name][self.order[tied]] for name in ("arrival", "share", "key", "origin")]
            self.order[tied] = self.order[tied[np.lexsort((*ties, self._moments[tied]))]]
        self.rows = rows.take(self.order)
        self.crowded = np.zeros(len(rows), bool)
        """Those that `pairs` has left out of some window."""

    def within(self, shown: Shown) -> Column:
        """A mask of those that lie in a window that one of these impressions has or might yet open."""
        _, start, stop = self._runs(shown, shown.end)
        return covered(start, stop, len(self.rows))

    def reaching(self, shown: Shown, parent: Column) -> tuple[Column, Column]:
        """The outcomes within these impressions' windows, each with the parent that its impressions are lent to."""
        row, start, stop = self._runs(shown, shown.end)
        order = np.lexsort((start, parent[row]))
        parent, start, stop = parent[row][order], start[order], stop[order]
        # Overlapping runs are joined, since a visitor may have thousands of impressions.
        offset = (run_starts(parent).cumsum() - 1) * (len(self.rows) + 1)
        reached = np.maximum.accumulate(stop + offset)
        start = np.maximum(start, np.append(0, reached[:-1]) - offset)
        run, outcome = spans(start, np.maximum(start, stop))
        return outcome, parent[run]

    def pairs(self, windows: Shown, clock: int) -> Iterator[Pairs]:
        """A bounded number at a time. Outcomes dated after `clock` have yet to happen."""
        window, start, stop = self._runs(windows, np.minimum(windows.end, clock + 1))
        if not len(window):
            return
        stop = self._bounded(windows.key[window], start, stop)
        batch = np.bincount(window, stop - start).cumsum()[window] // limits.OUTCOME_PAIRS
        for first, last in pairwise([*run_starts(batch).nonzero()[0].tolist(), len(batch)]):
            run, outcome = spans(start[first:last], stop[first:last])
            yield Pairs(window[first:last][run], outcome)

    def _runs(self, shown: Shown, end: Column) -> tuple[Column, Column, Column]:
        """The runs of outcomes that lie in each impression's window, by impression: (impression, start, stop)."""
        runs = []
        for level in range(shown.level + 1) if len(self._owners) else ():
            asked = paired(np.array([level]), shown.rows[LEVELS[level]])
            row, owner = places_among(asked, self._owners)
            start, stop = (
                self._moments.searchsorted(timeline(owner, edge[row], len(self._owners)))
                for edge in (shown.since(level), end)
            )
            runs.append(np.array([row, start, stop]).compress(start < stop, axis=1))
        found = np.hstack(runs) if runs else np.zeros((3, 0), np.intp)
        row, start, stop = found.take(found[0].argsort(kind="stable"), axis=1) if len(runs) > 1 else found
        return row, start, stop

    def _bounded(self, key: Column, start: Column, stop: Column) -> Column:
        """Where one id would make too many pairs, each of its windows keeps an equal number of its earliest."""
        if (stop - start).sum() <= limits.OUTCOME_PAIRS:
            return stop
        _, whose, runs = np.unique(key, return_inverse=True, return_counts=True)
        too_many = np.bincount(whose, stop - start) > limits.OUTCOME_PAIRS
        kept = np.where(too_many[whose], np.minimum(stop, start + (limits.OUTCOME_PAIRS // runs[whose]).clip(1)), stop)
        self.crowded |= covered(kept, stop, len(self.rows))
        return kept

    def of_their_pool(self, windows: Shown, pairs: Pairs) -> Pairs:
        """Those whose outcome names no other pool, by window and then by time."""
        window, outcome = pairs
        if named := self.rows.names["pool"]:
            pools = [PoolKey.of(name).pool for name in windows.rows.names["pool"]]
            own, wanted = self.rows["pool"][outcome], windows.rows["pool"][window]
            # The overall result is that of every pool.
            applies = (own == ABSENT) | np.array([not pool for pool in pools])[wanted]
            applies |= own == codes_in(pools, named, ABSENT)[wanted]
            window, outcome = window[applies], outcome[applies]
        if windows.level:
            order = timeline(window, self.rows["time"][outcome], len(windows)).argsort(kind="stable")
            window, outcome = window[order], outcome[order]
        return Pairs(window, outcome)
