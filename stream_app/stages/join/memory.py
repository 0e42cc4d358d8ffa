"""Closed windows, remembered so that nobody is tried twice and nothing is learned from twice."""

import numpy as np

from stream_app.stages.derived import renamed
from stream_app.stages.generations import Generation
from stream_app.stages.join.layouts import LEVELS, REMEMBERED, REMEMBERED_ABOVE, VISITOR
from stream_app.stages.join.shown import Shown
from stream_app.stages.phases import PoolKey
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
    keys = list(map(PoolKey.of, closed.rows.names["pool"]))
    rows = renamed(closed.rows, closed.rows["pool"], [key.at(None).name for key in keys]).having(
        key=closed.rows[LEVELS[level]],
        known=closed.known(level),
        closed_day=np.full(len(closed), min(clock // DAY, _MOST), np.uint16),
        salt=_salts(closed.rows, generation),
    )
    layout = REMEMBERED.plus(parts=np.intp) if level == VISITOR else REMEMBERED_ABOVE
    return layout.of(rows).take(rows["known"] < NEVER)


def by_phase(remembered: Table, generation: Generation) -> Table:
    """Each under its phase's name, so that it stands in the way of that phase's impressions alone."""
    if not (is_past := remembered["salt"] != _salts(remembered, generation)).any():
        return remembered
    names, codes = list(remembered.names["pool"]), remembered["pool"].astype(np.intp)
    pairs, pair = np.unique(codes[is_past] * (_MOST + 1) + remembered["salt"][is_past], return_inverse=True)
    codes[is_past] = len(names) + pair
    for code, bits in (divmod(each, _MOST + 1) for each in pairs.tolist()):
        key = PoolKey.of(names[code])
        salts = (salt for _, salt in reversed(generation.timeline(key.pool).ends) if salt & _MOST == bits)
        names.append(key.at(next(salts, bits)).name)
    return renamed(remembered, codes, names)


def forgettable(remembered: Table, clock: int, generation: Generation) -> Column:
    # An impression is judged only when it is due, which is a window and a wait after it was made.
    rules, remembered = generation.rules, by_phase(remembered, generation)
    kept_days = pools_of(remembered, rules).derived(
        "days remembered",
        lambda pool: (max(pool.revisit, LEAST_MEMORY) + pool.window + rules.wait_ms) // DAY + 1,
        remembered["pool"],
    )
    over: Column = remembered["closed_day"] + kept_days < min(clock // DAY, _MOST)
    return over


def _salts(rows: Table, generation: Generation) -> Column:
    salts = np.array([generation.salt_of(PoolKey.of(name)) & _MOST for name in rows.names["pool"]], np.uint16)
    return salts.take(rows["pool"])
