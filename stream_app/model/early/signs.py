"""The sums as evidence: centred within strata, with excluded days left out, old ones faded and outliers tamed."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_app.arrays import (
    Flags,
    Floats,
    Ints,
    distinct,
    number_runs,
    ranked,
    ratio,
    run_starts,
    sum_by,
    sum_runs,
)
from stream_app.model.calendar import ERA, Calendar, in_eras
from stream_app.model.early.steps import span_steps
from stream_app.model.early.sums import (
    CLASS,
    CONTEXT,
    FINISHED,
    FIRST_STEP_PARTS,
    LINE,
    PAIR,
    PART,
    PERIOD,
    STAGE,
    EarlySums,
    column_pairs,
)
from stream_app.model.pages import pair_cells, pair_squares, places_among, take_chance_pairs
from stream_app.model.rewards import ceiling
from stream_app.model.stacks import Owners, joined
from stream_app.model.tally import Cells, Field

# Each mean costs a window, so a day with fewer than these is not divided into parts.
_BUSY_DAY = 120
_UNWEIGHED = np.zeros(1, np.int64), np.ones(1)
# A stratum's key in a stack. It begins with the pool and the age, so that what is summed together lies together.
_REST = Field(0, PERIOD.shift + PERIOD.bits - STAGE.shift)
_PART = Field(PART.shift - STAGE.shift, PART.bits)


class Weighing(NamedTuple):
    """A pool's sums, and how the rest of the model reads the same windows."""

    sums: EarlySums
    window_ms: int
    lines: Ints
    """The pool's indexes of the lines wanted, in the order wanted."""
    exclude: Ints
    days: Ints
    day_weights: Floats
    """For each of `days`, what is left of its evidence after fading and drift."""
    tame: bool
    """Whether outliers are cut down."""


class ByContext(NamedTuple):
    contexts: Ints
    pages: Floats
    """By age, context and line."""
    xy: Floats
    """By age, column, context and line."""


class Signs(NamedTuple):
    """The first axis is the pool. The second is the age: the windows that are in each span, and last the finished.

    Lines come in blocks that are solved apart: one block of them all, or else a block for each.
    """

    running: Ints
    """The windows that have not finished, in plain count. All else is weighed."""
    direction: Ints
    """-1 where rewards are costs, so that signs of life are for the worse."""
    windows: Floats
    freedom: Floats
    """The windows, less one for each stratum."""
    sums: Floats
    """By column."""
    sizes: Floats
    """As `sums`, but of absolute values."""
    yy: Floats
    """By two columns: the sums of centred products."""
    pages: Floats
    """By line."""
    xx: Floats
    """By block and two lines."""
    xy: Floats
    """By column, block and line."""
    by_context: NDArray[np.object_]
    """A `ByContext` for each pool that has several contexts."""

    def departures(self, members: Flags, lines: Ints, slot: Ints) -> "Signs":
        """Of one pool: what these lines have in each group beyond what all share. `members` are a group's contexts."""
        pages, xy = (members @ each[..., lines] for each in self.by_context[0][1:])
        shares = pages[:, None]
        xy = xy - shares * ratio(xy.sum(axis=2, keepdims=True), shares.sum(axis=2, keepdims=True))
        # Groups that show different lines have different means, which is no departure of any line.
        rivals = np.equal.outer(slot[lines], slot[lines]).astype(float)
        xy -= shares * ratio(xy @ rivals, shares @ rivals)
        return self._replace(xx=pages.reshape(1, len(pages), -1, 1, 1), xy=xy.reshape(1, *xy.shape[:2], -1, 1))


class _Strata:
    """The closed and open windows' strata, with each one's table, weight and means. A table is a pool and an age."""

    def __init__(self, pools: Sequence[Weighing], weights: "_Weights", ages: int) -> None:
        totals, columns = Cells.of([(each.sums.closed.totals, each.sums.open.totals) for each in pools]), ages + 1
        self._ages = ages
        heads = self._keys_of(totals)
        whole_days = _PART.cleared(heads)
        day = ranked(whole_days)[1]
        is_busy = sum_by(day, totals.values[0]) >= _BUSY_DAY
        self._keys, self.of_cell = ranked(np.where(is_busy[day], heads, whole_days))
        self.table, heads = self._keys >> _REST.bits, _REST.of(self._keys) << STAGE.shift
        self.pool, self.context = self.table // ages, CONTEXT.of(heads)
        self.weight = weights.of(self.pool, PERIOD.of(heads))

        self.taming = _taming(totals, columns, self.weight[self.of_cell] > 0, [each.tame for each in pools])
        self.cell_sums, self.cell_products = totals.values[1 : columns + 1], totals.values[columns + 1 :]
        if self.taming is not None:
            factors, (one, other) = np.ones(self.cell_sums.shape), column_pairs(columns)
            factors[-1] = self.taming[totals.pool, CLASS.of(totals.heads)]
            self.cell_sums = self.cell_sums * factors
            self.cell_products = self.cell_products * factors[one] * factors[other]
        self.windows = sum_by(self.of_cell, totals.values[0])
        self.means = np.array([np.bincount(self.of_cell, each) for each in self.cell_sums]) / self.windows

    def of(self, cells: Cells) -> Ints:
        """The stratum of each run."""
        keys = self._keys_of(cells)
        at = self._keys.searchsorted(keys)
        return np.where(self._keys.take(at, mode="clip") == keys, at, self._keys.searchsorted(_PART.cleared(keys)))

    def _keys_of(self, cells: Cells) -> Ints:
        return _tables(cells, self._ages) << _REST.bits | cells.heads >> STAGE.shift


def read_signs(pools: Sequence[Weighing]) -> Signs | None:
    """None if nothing has varied within a stratum of any of them.

    Each has some windows. They have the same window, equally many lines, and all count pairs or none does.
    """
    ages, dim = len(span_steps(pools[0].window_ms)), len(pools[0].lines)
    weights = _Weights(pools)
    strata = _Strata(pools, weights, ages)
    windows, freedom, sums, sizes, yy = _by_age(strata, len(pools), ages)
    if not yy.any():
        return None

    lines = Cells.of([(each.sums.closed.lines, each.sums.open.lines) for each in pools], CLASS)
    wanted, at = np.array([each.lines for each in pools]), strata.of(lines)
    line = places_among(wanted, lines, LINE.of(lines.keys))
    shown, xy, by_context = _by_line(strata, lines, at, line, (len(pools), ages, dim))
    if pools[0].sums.paired:
        xx = _pair_pages(pools, wanted, weights, ages)
        xx.reshape(len(pools), ages, -1)[..., :: dim + 1] = shown
        cells = (at * dim).repeat(lines.sizes) + line
        roots = sum_by(cells, lines.values[0], len(strata.table) * dim).reshape(-1, dim)
        roots *= np.sqrt(strata.weight / strata.windows)[:, None]
        take_chance_pairs(xx.reshape(-1, dim, dim), strata.table, roots)
        xx, xy = xx[:, :, None], xy[:, :, :, None]
    else:
        xx, xy = shown[..., None, None], xy[..., None]

    is_running = (strata.table % ages < ages - 1) & (strata.weight > 0)
    running = sum_by(strata.pool, strata.windows * is_running).astype(np.intp)
    are_costs = (sums[..., -1].sum(axis=1) < 0) & (yy[:, :, -1, :-1].sum(axis=2).sum(axis=1) < 0)
    return Signs(running, 1 - 2 * are_costs, windows, freedom, sums, sizes, yy, shown, xx, xy, by_context)


def _by_age(strata: _Strata, pools: int, ages: int) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """The `windows`, `freedom`, `sums`, `sizes` and `yy` of `Signs`."""

    def summed(stratum: Ints | slice, values: Floats) -> Floats:
        sums = sum_runs(strata.table[stratum], (values * strata.weight[stratum]).T, pools * ages)
        return sums.reshape(pools, ages, -1)

    (one, other), columns = column_pairs(ages + 1), ages + 1
    by_chance = strata.means[one] * strata.means[other] * strata.windows
    of_strata = summed(slice(None), np.vstack([strata.windows, strata.windows - 1, by_chance]))
    order = strata.table[strata.of_cell].argsort(kind="stable")
    by_cell = np.concatenate([strata.cell_sums, abs(strata.cell_sums), strata.cell_products])
    of_cells = summed(strata.of_cell[order], by_cell.take(order, axis=1))
    sums, sizes, products = of_cells[..., :columns], of_cells[..., columns : 2 * columns], of_cells[..., 2 * columns :]
    centred, yy = products - of_strata[..., 2:], np.zeros((*sums.shape, columns))
    # What is left of rewards that are all alike is rounding.
    yy[..., one, other] = yy[..., other, one] = centred * (abs(centred) > 1e-12 * abs(products))
    # Copies, so that they lie in memory as they would after `only`, and later sums round alike.
    return of_strata[..., 0].copy(), of_strata[..., 1].copy(), sums.copy(), sizes.copy(), yy


def _by_line(
    strata: _Strata, lines: Cells, at: Ints, line: Ints, shape: tuple[int, int, int]
) -> tuple[Floats, Floats, NDArray[np.object_]]:
    """The `pages`, `xy` and `by_context` of `Signs`. `at` is each run's stratum, and `line` each cell's line."""
    (pools, ages, dim), pages, sizes = shape, lines.values[0], lines.sizes
    contexts, context = ranked(strata.pool << CONTEXT.bits | strata.context)
    cells = ((context * ages + strata.table % ages) * dim)[at].repeat(sizes) + line
    weight = strata.weight[at].repeat(sizes)
    # A column at a time, which keeps a large pool's work within the processor's cache.
    columns = [*lines.values[1:]]
    if strata.taming is not None:
        columns[-1] = columns[-1] * strata.taming[lines.pool, CLASS.of(lines.heads)].repeat(sizes)
    means = strata.means.take(at, axis=1)
    centred = (each - pages * mean.repeat(sizes) for each, mean in zip(columns, means, strict=True))
    sums = np.empty((len(contexts), ages, 1 + len(columns), dim))
    for column, each in enumerate(chain([pages], centred)):
        sums[:, :, column] = sum_by(cells, each * weight, len(contexts) * ages * dim).reshape(-1, ages, dim)

    owners, by_context = Owners.counting(contexts >> CONTEXT.bits, pools), np.full(pools, None)
    totals = sums[owners.starts]
    for pool, own in enumerate(owners.slices):
        if own.stop - own.start > 1:
            totals[pool], apart = sums[own].sum(axis=0), np.moveaxis(sums[own], 0, 2)
            by_context[pool] = ByContext(contexts[own] - (pool << CONTEXT.bits), apart[:, 0], apart[:, 1:])
    return totals[:, :, 0].copy(), totals[:, :, 1:].copy(), by_context


def _tables(cells: Cells, ages: int) -> Ints:
    stage = STAGE.of(cells.heads)
    return cells.pool * ages + np.where(stage == FINISHED, ages - 1, np.maximum(stage - (FIRST_STEP_PARTS - 1), 0))


class _Weights:
    """Pairs are counted by the block, so all the days of a block have one weight."""

    def __init__(self, pools: Sequence[Weighing]) -> None:
        calendar = Calendar.stacked([each.sums.calendar for each in pools])
        self._days, self._exclude = calendar.days, in_eras([each.exclude for each in pools])
        known = [(each.days, each.day_weights) if len(each.days) else _UNWEIGHED for each in pools]
        self._known = in_eras([days for days, _ in known]), joined([weights for _, weights in known])
        owners = Owners.of(days for days, _ in known)
        self._first, self._last = self._known[0][owners.starts], self._known[0][owners.starts + owners.sizes - 1]
        block = number_runs(run_starts(calendar.blocks))
        kept = calendar.counts * ~calendar.left_out(self._exclude)
        self._by_day = (sum_by(block, kept * self._weigh(calendar.days)) / sum_by(block, calendar.counts))[block]

    def of(self, pool: Ints, periods: Ints) -> Floats:
        day = pool * ERA + (periods >> 1)
        weights = self._weigh(day) * ~np.isin(day, self._exclude) if len(self._exclude) else self._weigh(day)
        if not len(self._days):
            return weights
        # A merged period is named for a day that may have had no windows; its first that had some comes next.
        at = np.minimum(self._days.searchsorted(day), len(self._days) - 1)
        return np.where((periods & 1) | (self._days[at] == day), self._by_day[at], weights)

    def _weigh(self, days: Ints) -> Floats:
        pool = days // ERA
        weights: Floats = np.interp(np.minimum(np.maximum(days, self._first[pool]), self._last[pool]), *self._known)
        return weights


def _taming(totals: Cells, columns: int, kept: Flags, tame: list[bool]) -> Floats | None:
    """By pool and class of reward, the factor that brings its mean down to the ceiling. None without outliers."""
    kind = totals.pool << CLASS.bits | CLASS.of(totals.heads)
    windows, rewards = (
        sum_by(kind, totals.values[row] * kept, len(tame) << CLASS.bits).reshape(len(tame), -1) for row in (0, columns)
    )
    means, most = abs(ratio(rewards, windows)), np.full(len(tame), np.inf)

    def periods_with(pool: int, size: float) -> int:
        return len(distinct(PERIOD.of(totals.heads[kept & (totals.pool == pool) & (means.take(kind) >= size)])))

    for pool in (((means > 0).sum(axis=1) > 1) & tame).nonzero()[0].tolist():
        present = windows[pool] > 0
        most[pool] = ceiling(means[pool, present], windows[pool, present], partial(periods_with, pool))
    if most.min() == np.inf:
        return None
    factors: Floats = np.where(means > most[:, None], ratio(np.minimum(means, most[:, None]), means), 1)
    return factors


def _pair_pages(pools: Sequence[Weighing], lines: Ints, weights: _Weights, ages: int) -> Floats:
    pairs = Cells.of([(each.sums.closed.pairs, each.sums.open.pairs) for each in pools], STAGE)
    width = pair_cells(int(lines.max()) + 1)
    cells = (_tables(pairs, ages) * width).repeat(pairs.sizes) + PAIR.of(pairs.keys)
    weighed = pairs.values[0] * weights.of(pairs.pool, PERIOD.of(pairs.heads)).repeat(pairs.sizes)
    by_age = sum_by(cells, weighed, len(pools) * ages * width).reshape(-1, width)
    return pair_squares(by_age, lines, Owners([ages] * len(pools))).reshape(len(pools), ages, lines.shape[1], -1)
