"""Windows on their way into a table, and the sums that they make there."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, cells_of, count, count_and_sum, group, places_in, ranked
from stream_app.model.sums.calendar import Calendar
from stream_app.model.sums.pages import pair_cells, pairs_on, upper_triangle
from stream_app.model.sums.table import Sums, Table
from stream_app.model.sums.tally import AGE, CLASS, CONTEXT, DRAW, ELIGIBLE, HOLDOUT, HOURS, LINE, PERIOD, ROW, Tally
from stream_app.times import DAY

Origins = dict[int, float]
"""For each class of one metric's values, the first value that it had."""

_LARGEST_SIZE = 1_023
REPETITIVE = 2 * (_LARGEST_SIZE + 1)
"""The bit of a class whose values are piles of many small outcomes."""


class Rows(NamedTuple):
    """Windows in the pool's own codes."""

    time: Ints
    holdout: Flags
    context: Ints
    eligible: Ints
    age: Ints
    pages: Ints
    draws: Ints
    """Like `pages`, as is the next."""
    propensities: Floats
    """1 unless the line was drawn at random."""
    values: Floats
    """A column for the reward, for sign-up, and for each watched metric. NaN where a window did not measure it."""
    repetitive: Flags
    """Like `values`: whether each is a pile of many small outcomes."""
    activity: Ints
    """A bit for each step that had a sign of life, or -1 where signs are not learned from."""

    def take(self, kept: Flags) -> "Rows":
        return self if kept.all() else Rows._make(column.compress(kept, axis=0) for column in self)

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        width = max(each.pages.shape[1] for each in parts)
        return cls(*map(np.concatenate, zip(*(each._widened(width) for each in parts), strict=True)))

    def _widened(self, width: int) -> "Rows":
        if width == self.pages.shape[1]:
            return self
        padding = np.full((len(self.time), width - self.pages.shape[1]), -1, np.int8)
        return self._replace(
            pages=np.hstack([self.pages, padding]),
            draws=np.hstack([self.draws, padding]),
            propensities=np.hstack([self.propensities, padding]),
        )


class Columns(NamedTuple):
    """What one metric has in the windows where it is not zero."""

    windows: Ints
    """Places among the rows, in order."""
    classes: Ints
    columns: Floats
    """A row for each, and last the distances of the values from their origins."""

    @classmethod
    def of(cls, windows: Ints, columns: Floats, repetitive: Flags, origins: Origins) -> "Columns":
        """`columns` end in the values themselves. A class that is new to the `origins` is added to them."""
        classes = class_of(columns[-1]) + REPETITIVE * (repetitive & (columns[-1] != 0))
        present, at = group(classes, 1 << CLASS.bits)
        for new in set(present.tolist()) - origins.keys():
            origins[new] = float(columns[-1, (classes == new).argmax()])
        columns[-1] -= np.array([origins[each] for each in present.tolist()]).take(at)
        return cls(windows, classes, columns)


def class_of(values: Floats) -> Ints:
    """0 for zero, else a class for each power of 4: odd if the value is positive, even if negative."""
    size = np.minimum(np.maximum(np.frexp(values)[1] + 1_073 >> 1, 1), _LARGEST_SIZE)
    classes: Ints = (2 * size + (values > 0)) * (values != 0)
    return classes


def with_rows(table: Table, rows: Rows, metrics: Mapping[str, Columns], exclude: Ints, count_pairs: bool) -> Table:
    """The table with these windows added. `metrics` are the table's own."""
    day, within_day, kind = _kinds(rows)
    days, day = ranked(day)
    counts = np.bincount(day, np.bincount(kind)).astype(np.int64)
    held = np.bincount(day[kind[rows.holdout]], minlength=len(days))
    calendar = Calendar.union([table.calendar, Calendar.of(days, counts, held)], exclude)
    day = calendar.days.searchsorted(days)[day]

    strata, stratum = ranked(PERIOD.set(within_day, calendar.periods[day]))
    windows, lines, sums = _tallies(strata, stratum.take(kind), rows, metrics)
    pairs = Tally.empty(1)
    if count_pairs:
        whole_days = HOURS.set(within_day if table.pairs_by_context else CONTEXT.set(within_day, 0), 0)
        strata, stratum = ranked(PERIOD.set(whole_days, calendar.pair_periods[day]))
        pairs = _pairs(strata, stratum.take(kind), rows.pages)
    added = replace(table, calendar=calendar, windows=windows, lines=lines, pairs=pairs, metrics=sums)
    return table.on_calendar(calendar) + added if len(table.calendar.days) else added


def _kinds(rows: Rows) -> tuple[Ints, Ints, Ints]:
    """Of rows that are alike in day, hours, context, eligible set and age: the day, the rest, and each row's kind."""
    codes = rows.time // (DAY >> HOURS.bits)
    first_day = int(codes.min()) >> HOURS.bits
    codes -= first_day << HOURS.bits
    shape = [(int(codes.max()) >> HOURS.bits) + 1, 1 << HOURS.bits]
    for column in (rows.context, rows.eligible, rows.age):
        shape.append(int(column.max()) + 1)
        if shape[-1] > 1:
            codes *= shape[-1]
            codes += column
    present, kind = group(codes, math.prod(shape))
    day, hours, context, eligible, age = np.unravel_index(present, shape)
    return day + first_day, hours | context << CONTEXT.shift | eligible << ELIGIBLE.shift | age << AGE.shift, kind


def _tallies(
    strata: Ints, stratum: Ints, rows: Rows, metrics: Mapping[str, Columns]
) -> tuple[Tally, Tally, dict[str, Sums]]:
    """A table's `windows`, `lines` and `metrics`. `stratum` is each row's place among the `strata`."""
    window_cell = 2 * stratum + rows.holdout
    window_codes, sums = count_and_sum(window_cell, 2 * len(strata), [])
    windows = Tally(strata, window_codes >> 1 << ROW.shift | (window_codes & 1) << HOLDOUT.shift, sums)

    # From here on there is a row for each place on a page. Padding has cells too, whose keys are negative.
    shape = len(strata), int(rows.draws.max(initial=0)) + 1, int(rows.pages.max(initial=-1)) + 2
    drawn = np.maximum(rows.draws, 0) * np.int16(shape[2]) + rows.pages
    line_cell = cells_of(stratum, drawn, shape[1] * shape[2] - 1)
    weights = np.divide(1, rows.propensities.T, dtype=float, order="C")
    line_codes, sums = count_and_sum(line_cell, math.prod(shape), [weights, weights**2])
    row, draw, line = np.unravel_index(line_codes, shape)
    lines = Tally(strata, row << ROW.shift | draw << DRAW.shift | line - 1 << LINE.shift, sums)

    found = {}
    for name, (some, classes, columns) in metrics.items():
        one, other = upper_triangle(len(columns))
        cells = places_in(window_codes, window_cell[some], 2 * len(strata))
        totals = _by_class(windows, cells, classes, [*columns, *(columns[one] * columns[other])])
        cells, w = places_in(line_codes, line_cell.take(some, axis=1), math.prod(shape)), weights.take(some, axis=1)
        terms = [w, *(w * each for each in columns)]
        if len(columns) == 1:
            terms += [d := np.broadcast_to(columns[0], w.shape), d**2, w**2, w**2 * d, (w * d) ** 2]
        found[name] = Sums(totals, _without_padding(_by_class(lines, cells, classes, terms)))
    return windows, _without_padding(lines), found


def _by_class(whole: Tally, cell: Ints, classes: Ints, terms: list[Floats]) -> Tally:
    """The count and the sums of some entries, each of which lies in a `cell` of the `whole`."""
    present, at = group(classes, 1 << CLASS.bits)
    codes, sums = count_and_sum(cell * len(present) + at, len(whole.keys) * len(present), terms)
    cell, place = np.divmod(codes, max(len(present), 1))
    return Tally(whole.strata, whole.keys[cell] | present[place], sums)


def _without_padding(tally: Tally) -> Tally:
    return tally if tally.keys.min(initial=0) >= 0 else tally.in_cells(tally.keys >= 0)


def _pairs(strata: Ints, stratum: Ints, pages: Ints) -> Tally:
    width, found = pair_cells(int(pages.max(initial=0)) + 1), Tally.empty(1)
    for cells, offsets in pairs_on(pages, stratum * width):
        codes, counts = count((offsets + cells).ravel(), len(strata) * width)
        row, cell = np.divmod(codes, width)
        found += Tally(strata, row << ROW.shift | cell, counts.astype(float)[None]).in_cells(cell > 0)
    return found
