"""Which impressions open windows, and when each is due."""

from dataclasses import dataclass

import numpy as np

from stream_app.settings.rules import Rules
from stream_app.stages.ids import staff_of
from stream_app.stages.links import NOBODY, Owners
from stream_app.stages.pools import pools_of
from stream_app.stages.runs import among, chain, run_starts, timeline
from stream_app.stages.table import ABSENT, Column, Table

NO_WINDOW = -1


@dataclass(frozen=True)
class Windows:
    rows: Table
    """The opening impressions, by visitor, pool and time, with `visitor` as an index, `end` and `due`."""
    of_impression: Column
    """The window that each impression opens or repeats. One with none is excluded."""
    by_staff: Column


def due_times(impressions: Table, rules: Rules) -> Column:
    """When each impression's window is due, if it opens one."""
    pools, pool = pools_of(impressions, rules), impressions["pool"]
    ends = impressions["time"] + pools.setting("window", pool)
    due: Column = np.maximum(ends, impressions["arrival"]) + pools.setting("grace", pool)
    return due


def open_windows(impressions: Table, visitors: Column, owners: Owners | None, rules: Rules) -> Windows:
    pools, pool, time = pools_of(impressions, rules), impressions["pool"], impressions["time"]
    visitor = visitors.searchsorted(impressions["visitor"])
    end = time + pools.setting("window", pool)
    by_staff = excluded = np.zeros(len(impressions), bool)
    if owners:
        if len(staff := staff_of(rules)):
            by_staff = excluded = among(owners.user(visitor, time), staff) | among(owners.user(visitor, end - 1), staff)
        if (new_only := pools.derived("new only", lambda each: each.audience == "new", pool)).any():
            excluded = excluded | new_only & (owners.user(visitor, time, linked_by_then=True) != NOBODY)

    pool_count = len(impressions.names["pool"])
    group, groups = visitor * pool_count + pool, len(visitors) * pool_count
    starts, ends = timeline(group, time, groups), timeline(group, end, groups)
    order = starts.argsort()
    order = _break_ties(order[~excluded[order]], starts, impressions)
    opens = chain(run_starts(group[order]), starts[order], ends[order])
    openers = order[opens]

    of_impression = np.full(len(impressions), NO_WINDOW)
    of_impression[order] = opens.cumsum() - 1
    if len(openers) and excluded.any():
        # Someone who has signed up since is still inside the window that they opened as a stranger.
        window = starts[openers].searchsorted(starts[excluded], "right") - 1
        inside = (window >= 0) & (starts[excluded] < ends[openers[window]])
        of_impression[excluded] = np.where(inside, window, NO_WINDOW)
    rows = impressions.having(visitor=visitor, end=end, due=due_times(impressions, rules)).take(openers)
    return Windows(rows, of_impression, by_staff)


def _break_ties(order: Column, starts: Column, impressions: Table) -> Column:
    """The least sorted lines come first. The other columns follow, so that arrival order never decides."""
    first = run_starts(starts[order])
    tied = (~(first & np.append(first[1:], True))).nonzero()[0]
    if len(tied):
        rows = impressions.take(order[tied])
        # Padding must sort after a page's lines, yet compare below another page's.
        padding = np.iinfo(np.int32).max
        lines = np.sort(np.where(rows["lines"] == ABSENT, np.int32(padding), rows["lines"]))
        lines[lines == padding] = ABSENT
        keys = [starts[order[tied]], *lines.T, rows["context"], rows["holdout"], rows["arrival"], *rows["lines"].T]
        order[tied] = order[tied[np.lexsort(keys[::-1])]]
    return order
