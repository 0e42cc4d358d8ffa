"""Windows on their way into a table, and the sums that they make there."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, count, group, ranked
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
        return self if kept.all() else Rows._make(column[kept] for column in self)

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
    calendar = Calendar.union([table.calendar, Calendar.of(days, counts)], exclude)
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
    codes, window_cell = group(2 * stratum + rows.holdout, 2 * len(strata))
    keys = codes >> 1 << ROW.shift | (codes & 1) << HOLDOUT.shift
    windows = Tally(strata, keys, np.bincount(window_cell).astype(float)[None])

    # Padding has a cell of its own, before those of the lines, until the end.
    shape = len(strata), int(rows.draws.max(initial=0)) + 1, int(rows.pages.max(initial=-1)) + 2
    codes = (stratum * (shape[1] * shape[2]) + 1)[:, None] + (rows.draws * np.int16(shape[2]) + rows.pages)
    codes, line_cell = group(np.where(rows.pages < 0, 0, codes).ravel(), math.prod(shape))
    row, draw, line = np.unravel_index(codes, shape)
    weights = np.divide(1, rows.propensities, dtype=float)
    sums = [np.bincount(line_cell, each, len(codes)) for each in (None, weights.ravel(), weights.ravel() ** 2)]
    keys = row << ROW.shift | draw << DRAW.shift | np.maximum(line - 1, 0) << LINE.shift
    lines = Tally(strata, keys, np.array(sums, float))

    found, line_cell, is_line = {}, line_cell.reshape(weights.shape), line > 0
    for name, (some, classes, columns) in metrics.items():
        one, other = upper_triangle(len(columns))
        totals = _by_class(windows, window_cell[some], classes, [*columns, *(columns[one] * columns[other])])
        page, place = (rows.pages[some] >= 0).nonzero()
        cells, w, columns = line_cell[some[page], place], weights[some[page], place], columns[:, page]
        terms = [w, *(w * columns)]
        if len(columns) == 1:
            terms += [d := columns[0], d**2, w**2, w**2 * d, (w * d) ** 2]
        found[name] = Sums(totals, _by_class(lines, cells, classes[page], terms))
    return windows, lines if is_line.all() else lines.in_cells(is_line), found


def _by_class(whole: Tally, cell: Ints, classes: Ints, terms: list[Floats]) -> Tally:
    """The count and the sums of some entries, each of which lies in a `cell` of the `whole`."""
    present, at = group(classes, 1 << CLASS.bits)
    codes, at = group(cell * len(present) + at, len(whole.keys) * len(present))
    cell, place = np.divmod(codes, max(len(present), 1))
    sums = [np.bincount(at, each, len(codes)) for each in (None, *terms)]
    return Tally(whole.strata, whole.keys[cell] | present[place], np.array(sums, float))


def _pairs(strata: Ints, stratum: Ints, pages: Ints) -> Tally:
    width, found = pair_cells(int(pages.max(initial=0)) + 1), Tally.empty(1)
    for cells, offsets in pairs_on(pages, stratum * width):
        codes, counts = count((offsets + cells).ravel(), len(strata) * width)
        row, cell = np.divmod(codes, width)
        found += Tally(strata, row << ROW.shift | cell, counts.astype(float)[None]).in_cells(cell > 0)
    return found
