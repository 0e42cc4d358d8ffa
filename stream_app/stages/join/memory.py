"""Closed windows, remembered so that nobody is tried twice and nothing is learned from twice."""

import numpy as np

from stream_app.stages.generations import Generation
from stream_app.stages.join.layouts import LEVELS, REMEMBERED, REMEMBERED_ABOVE, VISITOR
from stream_app.stages.join.shown import Shown
from stream_app.stages.pools import pools_of
from stream_app.stages.storage.runs import NEVER
from stream_app.stages.storage.table import Column, Layout, Table
from stream_app.times import DAY

LEAST_MEMORY = 90 * DAY
_MOST = np.iinfo(np.uint16).max


def layout_at(level: int) -> Layout:
    return REMEMBERED if level == VISITOR else REMEMBERED_ABOVE


def to_remember(closed: Shown, level: int, clock: int, generation: Generation) -> Table:
    """What one level keeps of windows that close now. A visitor's also hears how many `parts` of each it holds."""
    rows = closed.rows.having(
        key=closed.rows[LEVELS[level]],
        known=closed.known(level),
        closed_day=np.full(len(closed), min(clock // DAY, _MOST), np.uint16),
        reset=_last_resets(closed.rows, generation),
    )
    layout = REMEMBERED.plus(parts=np.intp) if level == VISITOR else REMEMBERED_ABOVE
    return layout.of(rows).take(rows["known"] < NEVER)


def since_reset(remembered: Table, generation: Generation) -> Table:
    """The others stay stored, since a reset can be undone."""
    return remembered.take(remembered["reset"] == _last_resets(remembered, generation))


def forgettable(remembered: Table, clock: int, generation: Generation) -> Column:
    # An impression is judged only when it is due, which is a window and a wait after it was made.
    rules = generation.rules
    kept_days = pools_of(remembered, rules).derived(
        "days remembered",
        lambda pool: (max(pool.revisit, LEAST_MEMORY) + pool.window + rules.wait_ms) // DAY + 1,
        remembered["pool"],
    )
    over: Column = remembered["closed_day"] + kept_days < min(clock // DAY, _MOST)
    return over


def _last_resets(rows: Table, generation: Generation) -> Column:
    resets = np.array([generation.resets.get(pool, 0) & _MOST for pool in rows.names["pool"]], np.uint16)
    return resets.take(rows["pool"])
