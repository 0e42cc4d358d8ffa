"""A page whose slots each log an impression of their own is put together again."""

from typing import NamedTuple

import numpy as np
import orjson

from stream_app import limits
from stream_app.arrays import run_starts
from stream_app.settings.pool import PoolSettings
from stream_app.stages.intake.fields import eligible_label
from stream_app.stages.join.shown import Shown
from stream_app.stages.pools import pools_of
from stream_app.stages.storage.runs import chain, timeline
from stream_app.stages.storage.table import ABSENT, Column, Table, code_type, codes_in, widen
from stream_app.times import SECOND

SAME_PAGE_MS = 5 * SECOND


class Pages(NamedTuple):
    firsts: Shown
    """The first impression of each page, with the lines of its other parts."""
    followers: Column
    """The `row` of each other impression. It shares the fate of the first, whose `row` is in `heads`."""
    heads: Column
    is_part: Column
    """Whether it added lines. If not, it repeats the page."""


def assemble_pages(shown: Shown) -> Pages:
    is_part = np.zeros(len(shown), bool)
    pools = pools_of(shown.rows, shown.rules)
    several_slots = pools.derived("several slots", lambda pool: len(pool.slots) > 1, shown.rows["pool"])
    rows = (several_slots & shown.has_company).nonzero()[0]
    if not len(rows):
        return Pages(shown, rows, rows, is_part[:0])
    group, time = shown.group[rows], shown.time[rows]
    reach = np.minimum(time + SAME_PAGE_MS + 1, shown.end[rows])
    begins = chain(run_starts(group), timeline(group, time, len(shown)), timeline(group, reach, len(shown)))
    head, part = rows[begins][begins.cumsum() - 1][~begins], rows[~begins]
    followers, heads, firsts = part, head, np.ones(len(shown), bool)
    firsts[followers] = False
    table, filled = shown.rows, np.zeros(len(shown), np.uint64)
    for some in (head, part):
        filled[some] = _slots(table.take(some), pools.index, pools.settings)
    # Each page takes its earliest part that fills only empty slots, and so on.
    while (fits := (filled[part] != 0) & (filled[part] & filled[head] == 0)).any():
        head, part = head[fits], part[fits]
        earliest = run_starts(head)
        table = _with_parts(table, head[earliest], part[earliest])
        filled[head[earliest]] |= filled[part[earliest]]
        is_part[part[earliest]] = True
    pages = Shown(table.take(firsts), shown.level, shown.rules)
    return Pages(pages, table["row"][followers], table["row"][heads], is_part[followers])


def _slots(rows: Table, settings_of: Column, settings: list[PoolSettings]) -> Column:
    """A bit for each slot that a page has a line of."""
    names = rows.names["lines"]
    pairs, pair = np.unique(settings_of[rows["pool"], None] * (len(names) + 1) + rows["lines"] + 1, return_inverse=True)
    bits_of = {
        at: {line: 1 << place for place, slot in enumerate(settings[at].slots.values()) for line in slot.lines}
        for at in set((pairs // (len(names) + 1)).tolist())
    }
    decoded = (divmod(each, len(names) + 1) for each in pairs.tolist())
    bits = np.array([bits_of[at].get(names[line - 1], 0) if line else 0 for at, line in decoded], np.uint64)
    slots: Column = np.bitwise_or.reduce(bits[pair].reshape(rows["lines"].shape), axis=1)
    return slots


def _with_parts(rows: Table, heads: Column, parts: Column) -> Table:
    united = {name: _united(rows[name], heads, parts) for name in ("lines", "twin")}
    return _with_eligible(rows.having(**united), heads, parts)


def _united(pages: Column, heads: Column, parts: Column) -> Column:
    both = np.hstack([pages[heads], pages[parts]])
    # A twin's line may be in both, as may one that is in no slot any more.
    for place in range(pages.shape[1], both.shape[1]):
        both[(both[:, :place] == both[:, place, None]).any(axis=1), place] = ABSENT
    both = np.take_along_axis(both, (both == ABSENT).argsort(axis=1, kind="stable"), axis=1)
    width = min(max(pages.shape[1], int((both != ABSENT).sum(axis=1).max())), limits.LINES_PER_PAGE)
    lines = widen(pages, width).copy()
    lines[heads] = both[:, :width]
    return lines


def _with_eligible(rows: Table, heads: Column, parts: Column) -> Table:
    """Each part names the lines that its own draw was limited to."""
    labels, codes = rows.names["eligible"], rows["eligible"]
    if not (differ := (codes[parts] != ABSENT) & (codes[parts] != codes[heads])).any():
        return rows
    heads, parts = heads[differ], parts[differ]
    pairs, pair = np.unique(np.column_stack([codes[heads], codes[parts]]), axis=0, return_inverse=True)
    united = [
        eligible_label(line for code in both if code != ABSENT for line in orjson.loads(labels[code]))
        for both in pairs.tolist()
    ]
    names = tuple(sorted({*labels, *united}))
    codes = np.append(codes_in(labels, names, ABSENT), ABSENT)[codes]
    codes[heads] = codes_in(united, names, ABSENT)[pair.ravel()]
    return rows.naming("eligible", codes.astype(code_type(len(names))), names)
