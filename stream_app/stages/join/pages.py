"""A trial's page is put together from all that was seen of it: a later impression fills the slots that it lacks.

The first impression to show a slot gives that slot's lines, each with its own propensity. The window stays the trial's.
Outcomes from before a slot was seen so count for its lines too, but alike for each, since they were drawn at random.
"""

from collections.abc import Iterable

import numpy as np
import orjson

from stream_app import limits
from stream_app.arrays import run_starts
from stream_app.settings.pool import PoolSettings
from stream_app.stages.intake.fields import eligible_label
from stream_app.stages.join.layouts import USER, VISITOR, Barred
from stream_app.stages.join.shown import Shown
from stream_app.stages.join.trials import Scope
from stream_app.stages.pools import pools_of
from stream_app.stages.storage.table import ABSENT, Column, Table, code_type, codes_in, widen


def assemble_pages(shown: Shown, trials: Column, clock: int) -> tuple[Shown, Column]:
    """With whole pages for these trials. Also gives, for each impression, the trial that it added to, or `ABSENT`."""
    part_of = np.full(len(shown), ABSENT)
    if not (in_parts := _may_come_in_parts(shown) & (trials | (shown.time <= clock))).any():
        return shown, part_of
    rows, trial = in_parts.nonzero()[0], _trials_of(shown.take(in_parts), trials[in_parts])
    rows, trial = rows[trial != ABSENT], rows[trial[trial != ABSENT]]
    # From here on there is an entry for each line of each impression, by trial and then by time.
    order = trial.argsort(kind="stable")
    at, place = (shown.rows["lines"][rows[order]] != ABSENT).nonzero()
    row, trial = rows[order][at], trial[order][at]
    slot = _slots(shown, row, place)
    _, first, same = np.unique(trial * (limits.LINES_PER_POOL + 1) + slot + 1, return_index=True, return_inverse=True)
    joins = (row != trial) & (slot != ABSENT) & (row == row[first][same])
    if not joins.any():
        return shown, part_of
    row, place, trial, slot = row[joins], place[joins], trial[joins], slot[joins]
    part_of[row] = trial
    pages = _with_eligible(_with_lines(shown.rows, trial, row, place), shown, trial, row, slot)
    return Shown(pages, shown.level, shown.rules), part_of


def may_be_parts(shown: Shown, candidates: Column) -> Column:
    """A mask of the impressions in the window of one of their own visitor's candidates, whose slots they may fill."""
    mask = _may_come_in_parts(shown)
    if mask.any():
        scope = Scope(shown.take(mask), VISITOR)
        mask[mask] = scope.repeating(candidates[mask], scope.in_window)
    return mask


def _may_come_in_parts(shown: Shown) -> Column:
    pools = pools_of(shown.rows, shown.rules)
    mask: Column = pools.derived("several slots", lambda pool: len(pool.slots) > 1, shown.rows["pool"])
    return mask & shown.has_company


def _trials_of(shown: Shown, trials: Column) -> Column:
    """The running trial that each row may join: its visitor's, or else the only one that it repeats on another device.

    Which trials it repeats does not change as they close, so nor does the page. Both devices must have been known as
    that person's by then. A link that came later may be the doing of the line that was seen, and only those whom a line
    won over would be counted for it.
    """
    table, time = shown.rows, shown.time
    own, *above = (Scope(shown, level).repeated(trials) for level in range(shown.level + 1))
    found = np.where(trials, np.arange(len(shown)), own)
    if above:
        other = np.maximum.reduce(above)
        is_only = np.logical_and.reduce([(each == other) | (each == ABSENT) for each in above])
        is_only &= (other >= 0) & (table["barred"] != Barred.REPEAT)
        for level, repeated in enumerate(above, USER):
            theirs_from = np.maximum(shown.known(level), shown.since(level))
            is_known = (repeated == other) & (np.maximum(theirs_from, theirs_from[other]) <= time)
            found = np.where((found == ABSENT) & is_only & is_known, other, found)
    # A held-out page is no draw. And another device's context has other odds, which only propensities make up for.
    is_alike = (table["visitor"] == table["visitor"][found]) | (table["context"] == table["context"][found])
    is_alike |= (table["propensities"][:, :1] > 0).any(axis=1)
    is_alike &= table["holdout"] == table["holdout"][found]
    return np.where(is_alike & (time < shown.end[found]), found, ABSENT)


def _slots(shown: Shown, row: Column, place: Column) -> Column:
    """The number of each line's slot in its pool, or `ABSENT` for a line that is in none any more."""
    pools, names = pools_of(shown.rows, shown.rules), shown.rows.names["lines"]
    pairs = pools.index[shown.rows["pool"][row]] * len(names) + shown.rows["lines"][row, place]
    pairs, pair = np.unique(pairs, return_inverse=True)
    numbers = {
        at: {line: number for number, slot in enumerate(pools.settings[at].slots.values()) for line in slot.lines}
        for at in set((pairs // len(names)).tolist())
    }
    decoded = (divmod(each, len(names)) for each in pairs.tolist())
    return np.array([numbers[at].get(names[line], ABSENT) for at, line in decoded], np.intp)[pair]


def _with_lines(pages: Table, trial: Column, row: Column, place: Column) -> Table:
    """Each trial gains the line in this place of this row, for as long as its page has room."""
    nth = np.arange(len(trial)) - trial.searchsorted(trial)
    new_place = (pages["lines"][trial] != ABSENT).sum(axis=1) + nth
    trial, row, place, new_place = (each[new_place < limits.LINES_PER_PAGE] for each in (trial, row, place, new_place))
    width = max(pages["lines"].shape[1], int(new_place.max(initial=0)) + 1)
    for name in ("lines", "propensities"):
        if pages[name].size:
            column = widen(pages[name][:, :width], width).copy()
            column[trial, new_place] = column[row, place]
            pages = pages.having(**{name: column})
    return pages


def _with_eligible(pages: Table, shown: Shown, trial: Column, row: Column, slot: Column) -> Table:
    """Of each slot, the lines are eligible that were so for the draw that filled it."""
    labels, codes = list(pages.names["eligible"]), pages["eligible"].astype(np.intp)
    differs = (codes[row] != codes[trial]) & run_starts(row, slot)
    if not differs.any():
        return pages
    pools = pools_of(pages, shown.rules)
    trial, given, slot = trial[differs], codes[row[differs]], slot[differs]
    # A trial's second slot builds on what its first made of the set.
    nth = np.arange(len(trial)) - trial.searchsorted(trial)
    for turn in (nth == n for n in range(nth.max() + 1)):
        cases = np.column_stack([pools.index[pages["pool"][trial[turn]]], codes[trial[turn]], given[turn], slot[turn]])
        cases, case = np.unique(cases, axis=0, return_inverse=True)
        made = [_merged(pools.settings[at], labels, *rest) for at, *rest in cases.tolist()]
        codes[trial[turn]] = np.array(made)[case.ravel()]
    names = tuple(sorted(set(labels)))
    codes = np.append(codes_in(labels, names, ABSENT), ABSENT)[codes]
    return pages.naming("eligible", codes.astype(code_type(len(names))), names)


def _merged(pool: PoolSettings, labels: list[str], own: int, other: int, slot: int) -> int:
    """The code of the set `own` with this slot's part of `other`. If that is a new one, it is added to `labels`."""

    def lines_of(code: int) -> Iterable[str]:
        return pool.declared_lines if code == ABSENT else orjson.loads(labels[code])

    lines, in_slot = set(lines_of(own)), set(list(pool.slots.values())[slot].lines)
    if (merged := lines - in_slot | in_slot.intersection(lines_of(other))) == lines:
        return own
    labels.append(eligible_label(merged))
    return len(labels) - 1
