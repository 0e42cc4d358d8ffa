"""Sums of the signs of life in a pool's windows: lasting ones for the closed, and this round's for the open.

A window gives a row of columns: whether it signed up, how many steps of each span had a sign, and its reward.
It is compared only with the others of its stratum, which share its time, context, eligible lines and stage.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, distinct, group, ranked, sum_by
from stream_app.model.calendar import ERA, Calendar, in_eras
from stream_app.model.early.steps import span_steps, step_edges
from stream_app.model.ledger import LINE_BITS, Variates, context_recoding
from stream_app.model.pages import pair_table, sum_by_line, sum_by_pair
from stream_app.model.rewards import class_of, classes_of
from stream_app.model.rows import Rows, RowStack, Strata
from stream_app.model.stacks import Shape, stacks_of
from stream_app.model.tally import UNCOMPARED, Field, Keys, Tally
from stream_app.model.traffic import Days
from stream_app.times import DAY

# With more lines, the pairs would cost more than they tell, and each line is measured on its own.
MOST_PAIRED_LINES = 128
# Likewise the parts of the day, with more lines times contexts.
_MOST_PARTED_CELLS = 512
# A stage is how far a window has run: one of the parts of its first step, then one of the later spans, or all of it.
FIRST_STEP_PARTS, FINISHED = 4, 15


LINE, CLASS, STAGE = Field(0, LINE_BITS), Field(10, 7), Field(17, 4)
ELIGIBLE, CONTEXT = Field(21, 9), Field(30, 13)
# Signs move traffic within a day, and rates move with the hour. So recent days are divided into parts of three hours.
PART, PERIOD = Field(43, 3), Field(46, 17)
_LATEST_TIME = (1 << PERIOD.bits - 1) * DAY - 1
PAIR = Field(0, STAGE.shift)
# Rewards of a smaller class than this, which are under 4e-15, share a class of their sign.
_LEAST_CLASS = int(class_of(np.array([-(4.0**-24)]))[0])


@dataclass
class Sums:
    totals: Tally = field(default_factory=lambda: Tally.empty(1))
    """By stratum and class of reward: the windows, each column's sum, and each product of two columns."""
    lines: Tally = field(default_factory=lambda: Tally.empty(1))
    """By stratum, class and line: the windows, and each column's sum."""
    pairs: Tally = field(default_factory=lambda: Tally.empty(1))
    """By block, eligible set, stage and pair of lines: the windows."""

    def join_parts(self, periods: Ints) -> None:
        """These periods are no longer divided into parts of the day."""
        for tally in (self.totals, self.lines):
            heads = distinct(PART.heads(tally.keys))
            tally.move(heads, np.where(np.isin(PERIOD.of(heads), periods), PERIOD.heads(heads), heads))


@dataclass
class EarlySums:
    calendar: Calendar = field(default_factory=Calendar.empty)
    """Of the closed windows. An open window's day is a period and a block of its own."""
    closed: Sums = field(default_factory=Sums)
    open: Sums = field(default_factory=Sums)
    variates: Variates = field(default_factory=dict)
    """What the context codes stand for."""
    paired: bool = True
    """Whether pairs of lines are counted."""
    parted: bool = True
    """Whether recent days are divided into parts."""

    def clear_open(self) -> None:
        self.open = Sums()

    def running_pages(self, lines: Ints, exclude: Ints) -> Days | None:
        """The days of the windows that have not finished, each one's pages, and those that had each of these lines."""
        totals, cells = self.open.totals, self.open.lines
        if not len(totals.keys):
            return None
        kept, kept_cells = (STAGE.of(each.keys) != FINISHED for each in (totals, cells))
        if len(exclude):
            kept &= ~np.isin(PERIOD.of(totals.keys), 2 * exclude)
            kept_cells &= ~np.isin(PERIOD.of(cells.keys), 2 * exclude)
        periods, at = ranked(PERIOD.of(totals.keys[kept]))
        keys, width = cells.keys[kept_cells], int(lines.max(initial=0)) + 1
        places = periods.searchsorted(PERIOD.of(keys)) * width + LINE.of(keys)
        by_line = sum_by(places, cells.values[0, kept_cells], len(periods) * width).reshape(-1, width)
        return Days(periods >> 1, sum_by(at, totals.values[0, kept]), by_line[:, lines])

    def configure(self, variates: Variates, exclude: Ints) -> None:
        self.regroup(Calendar.union([self.calendar], exclude))
        if list(variates.items()) != list(self.variates.items()):
            codes, self.variates = context_recoding(self.variates, variates), variates
            for tally in (self.closed.totals, self.closed.lines, self.open.totals, self.open.lines):
                heads = distinct(CONTEXT.heads(tally.keys))
                tally.move(heads, PART.heads(heads) | codes[CONTEXT.of(heads)] << CONTEXT.shift)

    def forget(self, lines: Ints) -> None:
        """Makes it as if no page had had these lines."""
        pairs = pair_table(np.arange(MOST_PAIRED_LINES))[lines[lines < MOST_PAIRED_LINES]]
        for sums in (self.closed, self.open):
            sums.lines.keep(~np.isin(LINE.of(sums.lines.keys), lines))
            sums.pairs.keep(~np.isin(PAIR.of(sums.pairs.keys), pairs))

    def forget_sets(self, codes: Sequence[int]) -> None:
        for sums in (self.closed, self.open):
            for tally in (sums.totals, sums.lines, sums.pairs):
                tally.keep(~np.isin(ELIGIBLE.of(tally.keys), codes))

    def regroup(self, calendar: Calendar) -> None:
        """Takes a calendar that has all of this one's days, and merges periods and blocks as that one does."""
        (periods, blocks), self.calendar = self.calendar.merges(calendar), calendar
        if periods:
            for tally in (self.closed.totals, self.closed.lines):
                tally.move(periods.old << PERIOD.shift, periods.new << PERIOD.shift)
        if blocks:
            self.closed.pairs.move(blocks.old << PERIOD.shift, blocks.new << PERIOD.shift)
            self.closed.join_parts(calendar.periods[calendar.blocks % 2 == 1])

    def coarsen(self, dim: int) -> None:
        """A pool that has grown gives up its bulkiest detail, for good."""
        if self.paired and dim > MOST_PAIRED_LINES:
            self.paired, self.closed.pairs, self.open.pairs = False, Tally.empty(1), Tally.empty(1)
        if self.parted and dim * math.prod(map(len, self.variates.values())) > _MOST_PARTED_CELLS:
            self.parted = False
            for sums in (self.closed, self.open):
                sums.join_parts(PERIOD.of(sums.totals.keys))


class Windows(NamedTuple):
    """Rows for one pool's sums."""

    sums: EarlySums
    rows: RowStack
    dim: int
    window_ms: int
    exclude: Ints
    now_ms: int

    def shape(self) -> Shape:
        return 1 << self.dim.bit_length(), self.window_ms, self.sums.paired, self.rows.rows.watch.shape[1]


class _When(NamedTuple):
    """By stratum."""

    period: Ints
    block: Ints
    stage: Ints | int


def add_closed(windows: Iterable[Windows]) -> None:
    for pools, stack in _stacks(windows):
        strata, exclude = stack.strata, in_eras([each.exclude for each in pools])
        calendar = Calendar.stacked([each.sums.calendar for each in pools]).plus(strata.days, strata.counts, exclude)
        for each, own in zip(pools, calendar.unstacked(len(pools)), strict=True):
            each.sums.regroup(own)
        period, block = (each[strata.day] for each in calendar.groups_of(strata.days))
        _add(pools, [each.sums.closed for each in pools], stack.rows, strata, _When(period, block, FINISHED))


def add_open(windows: Iterable[Windows]) -> None:
    for pools, stack in _stacks(windows):
        strata, ages = stack.strata, np.repeat([each.now_ms for each in pools], stack.sizes) - stack.rows.time
        codes = strata.of_row << STAGE.bits | stages_of(ages, pools[0].window_ms)
        codes, of_row = group(codes, len(strata.day) << STAGE.bits)
        strata = Strata(strata.days, strata.counts, of_row, *(each[codes >> STAGE.bits] for each in strata[3:]))
        periods = 2 * (strata.days % ERA)[strata.day]
        _add(pools, [each.sums.open for each in pools], stack.rows, strata, _When(periods, periods, codes & FINISHED))


def _stacks(windows: Iterable[Windows]) -> Iterator[tuple[list[Windows], RowStack]]:
    """Of the rows that can be compared."""
    comparable = []
    for each in windows:
        rows = each.rows.rows
        kept = each.rows.take((rows.activity >= 0) & (rows.eligible != UNCOMPARED) & (rows.time <= _LATEST_TIME))
        if len(kept.rows.time):
            each.sums.coarsen(each.dim)
            comparable.append(each if kept is each.rows else each._replace(rows=kept))
    return ((pools, RowStack.of([each.rows for each in pools])) for pools in stacks_of(comparable, Windows.shape))


def _add(pools: list[Windows], sums: list[Sums], rows: Rows, strata: Strata, when: _When) -> None:
    (period, block, stage), dim = when, max(each.dim for each in pools)
    shared = strata.eligible << ELIGIBLE.shift | stage << STAGE.shift
    part = strata.part * (np.array([each.sums.parted for each in pools])[strata.pool] & (block % 2 == 0))
    own = period << PERIOD.shift | part << PART.shift | strata.context << CONTEXT.shift
    heads, head = Keys.ranked(strata.pool, own | shared, STAGE)
    _add_totals_and_lines(sums, heads, head.take(strata.of_row), rows, pools[0].window_ms, dim)
    if pools[0].sums.paired:
        heads, head = Keys.ranked(strata.pool, block << PERIOD.shift | shared, STAGE)
        keys, pages = sum_by_pair(heads, head.take(strata.of_row), rows.pages, dim)
        keys.add_to([each.pairs for each in sums], pages)


def _add_totals_and_lines(pools: list[Sums], strata: Keys, stratum: Ints, rows: Rows, window_ms: int, dim: int) -> None:
    """`stratum` is each row's place among the `strata`."""
    # Most visitors are never heard of again, and only need counting.
    signed_up = rows.watch[:, 0] > 0
    alive = ((rows.activity != 0) | signed_up | (rows.reward != 0)).nonzero()[0]
    columns = _columns(signed_up[alive], rows.activity[alive], rows.reward[alive], window_ms)
    classes, class_at = classes_of(_class_of(columns[-1]), 1 << CLASS.bits)
    codes = stratum * len(classes)
    codes[alive] += class_at
    codes, kind = group(codes, len(strata.keys) * len(classes))
    heads = strata.cells(codes // len(classes), classes[codes % len(classes)] << CLASS.shift)

    one, other = column_pairs(len(columns))
    living = kind[alive]
    sums = [np.bincount(living, each, len(codes)) for each in (*columns, *(columns[one] * columns[other]))]
    heads.add_to([each.totals for each in pools], np.array([np.bincount(kind), *sums], float))
    keys, by_line = sum_by_line(heads, kind, rows.pages, dim, alive, columns)
    keys.add_to([each.lines for each in pools], by_line)


def stages_of(ages_ms: Ints, window_ms: int) -> Ints:
    """The first step is in parts, so that a line is not held to blame because its visitors have only just come."""
    ends = step_edges(window_ms)[list(span_steps(window_ms)[1:])]
    parts = ends[0] >> 2 * np.arange(FIRST_STEP_PARTS - 1, 0, -1)
    stages = np.append(parts, ends[:-1]).searchsorted(ages_ms, "right")
    stages[ages_ms >= window_ms] = FINISHED
    return stages


def _columns(signed_up: Flags, activity: Ints, reward: Floats, window_ms: int) -> Floats:
    spans = _span_masks(window_ms)
    columns = np.empty((len(spans) + 2, len(reward)))
    columns[0], columns[1:-1], columns[-1] = signed_up, np.bitwise_count(activity & spans), reward
    return columns


@lru_cache(maxsize=256)
def _span_masks(window_ms: int) -> Ints:
    masks: Ints = np.diff(1 << np.array(span_steps(window_ms)))[:, None]
    return masks


@cache
def column_pairs(columns: int) -> tuple[Ints, Ints]:
    """The two columns of each product in `Sums.totals`."""
    return np.triu_indices(columns)


def _class_of(rewards: Floats) -> Ints:
    classes = class_of(rewards)
    sizes = np.minimum(np.maximum(classes - _LEAST_CLASS, 2), (1 << CLASS.bits) - 2) & ~1
    return np.where(classes, sizes | classes & 1, 0)
