"""Which impressions are trials, and which repeat one.

A trial stands in the way of later impressions until `revisit` after its window's end: of its own visitor's, and of
its user's or account's from the moment that its visitor was known as theirs.
"""

from enum import IntEnum

import numpy as np

from stream_app.arrays import distinct, run_starts
from stream_app.stages.join.layouts import LEVELS, VISITOR
from stream_app.stages.join.links import LOOKBACK
from stream_app.stages.join.shown import Shown
from stream_app.stages.storage.runs import among, covered, paired, timeline
from stream_app.stages.storage.table import ABSENT, Column, Table, codes_in

SEVERAL = ABSENT - 1


class Repeat(IntEnum):
    """The highest that applies is the one reported."""

    NO = 0
    LATE = 1
    """It is earlier than a window that has closed, and would have made that one a repeat."""
    RETURNING = 2
    IN_WINDOW = 3
    PART = 4
    """It filled a slot that its visitor's trial lacked."""


class Scope:
    """The impressions that share a visitor, or a user, or an account, and the run of them that each would repeat."""

    def __init__(self, shown: Shown, level: int) -> None:
        group = shown.group
        if level != shown.level:
            _, group = np.unique(paired(group, shown.rows[LEVELS[level]]), return_inverse=True)
        self.order, self.belongs = group.argsort(kind="stable"), shown.belongs(level)
        self._place = np.empty(len(shown), np.intp)
        self._place[self.order] = np.arange(len(shown))
        moments = timeline(group, shown.time, len(shown))[self.order]
        known, self.in_window, self.stop = (
            moments.searchsorted(timeline(group, time, len(shown)))
            for time in (shown.known(level), shown.end, shown.end + shown.setting("revisit"))
        )
        self.start = np.maximum(self._place + 1, known)

    def repeating(self, trials: Column, stop: Column) -> Column:
        mask: Column = covered(self.start[trials], stop[trials], len(trials))[self._place] & self.belongs
        return mask

    def repeated(self, trials: Column) -> Column:
        """For each impression, the one of these trials that it repeats, or else `ABSENT` or `SEVERAL`."""
        chosen, count = (trials & (self.start < self.stop)).nonzero()[0], len(trials)
        # Each adds the count and its own index, so any two add up to more than any one.
        edges = np.zeros(count + 1, np.intp)
        np.add.at(edges, self.start[chosen], count + chosen)
        np.subtract.at(edges, self.stop[chosen], count + chosen)
        sums = edges.cumsum()[self._place] * self.belongs
        return np.select([sums == 0, sums < 2 * count], [ABSENT, sums - count], SEVERAL)


def choose_trials(shown: Shown, candidates: Column) -> tuple[Column, Column]:
    """A mask of the trials among these candidates, and how each impression repeats one."""
    trials, repeat = candidates.copy(), np.zeros(len(shown), np.int8)
    if not (company := shown.has_company).any():
        return trials, repeat
    shown, undecided = shown.take(company), candidates[company]
    scopes = [Scope(shown, level) for level in range(shown.level + 1)]

    def repeating(chosen: Column) -> Column:
        mask: Column = np.logical_or.reduce([scope.repeating(chosen, scope.stop) for scope in scopes])
        return mask

    # Nearly all are decided at once: those that no candidate could displace, and those that they displace.
    chosen = undecided & ~repeating(undecided)
    repeats = repeating(chosen)
    for row in (undecided & ~chosen & ~repeats).nonzero()[0].tolist():
        if not repeats[row]:
            chosen[row] = True
            for scope in scopes:
                later = scope.order[scope.start[row] : scope.stop[row]]
                repeats[later] |= scope.belongs[later]
    in_window = np.logical_or.reduce([scope.repeating(chosen, scope.in_window) for scope in scopes])
    trials[company], repeat[company] = chosen, np.where(in_window, Repeat.IN_WINDOW, repeats * Repeat.RETURNING)
    return trials, repeat


def repeats_of_closed(shown: Shown, closed: Table) -> Column:
    """How each impression repeats one of these remembered windows of its own level."""
    repeat = np.zeros(len(shown), np.int8)
    if not (len(closed) and len(shown)):
        return repeat
    keys, pools = distinct(shown.key), shown.rows.names["pool"]
    groups = len(keys) * len(pools)
    group = keys.searchsorted(shown.key) * len(pools) + shown.rows["pool"]
    key = keys.searchsorted(closed["key"]).clip(max=len(keys) - 1)
    pool = codes_in(closed.names["pool"], pools, ABSENT)[closed["pool"]]
    ours = (keys[key] == closed["key"]) & (pool != ABSENT)
    closed, pool = closed.take(ours), pool[ours]
    its_group, opened = key[ours] * len(pools) + pool, closed["time"]
    window, revisit = (np.array([getattr(shown.rules.pool(name), each) for name in pools]) for each in _SPANS)

    # A window that had ended before its visitor was theirs could have been no repeat of theirs.
    was_theirs = slice(None) if shown.level == VISITOR else closed["known"] - LOOKBACK < opened + window[pool]
    moments, openings = timeline(group, shown.time, groups), np.sort(timeline(its_group, opened, groups)[was_theirs])
    edges = np.maximum(shown.time + 1, shown.known(shown.level)), shown.end + revisit[shown.rows["pool"]]
    start, stop = (openings.searchsorted(timeline(group, edge, groups)) for edge in edges)
    repeat[start < stop] = Repeat.LATE

    known = opened if shown.level == VISITOR else np.maximum(opened, closed["known"])
    start, belongs = moments.searchsorted(timeline(its_group, known, groups)), shown.belongs(shown.level)
    for how, length in ((Repeat.RETURNING, window + revisit), (Repeat.IN_WINDOW, window)):
        stop = moments.searchsorted(timeline(its_group, opened + length[pool], groups))
        repeat[covered(start, stop, len(shown)) & belongs] = how
    return repeat


def settled_by(shown: Shown, closed: Table) -> Column:
    """How each impression repeats one of its visitor's windows that have just closed, and that came before it."""
    repeat = repeats_of_closed(shown, closed)
    return np.where(repeat == Repeat.LATE, np.int8(Repeat.NO), repeat)


def have_returned(trials: Shown, closed: Table) -> Column:
    """A mask of the trials whose id has had an earlier window in their pool, open or remembered."""
    returned: Column = ~run_starts(trials.group)
    if len(closed):
        pool = codes_in(closed.names["pool"], trials.rows.names["pool"], ABSENT)[closed["pool"]]
        known = distinct(closed["key"] + pool.astype(np.uint64))
        returned |= among(trials.key + trials.rows["pool"].astype(np.uint64), known)
    return returned


_SPANS = ("window", "revisit")
