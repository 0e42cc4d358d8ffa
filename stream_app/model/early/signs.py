"""The sums as evidence: centred within strata, with excluded days left out, old ones faded and outliers tamed."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain
from operator import add
from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Flags, Floats, Ints, distinct, ranked, ratio, run_lengths, starts_of, sum_by
from stream_app.model.calendar import Calendar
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
from stream_app.model.pages import pair_cells, pair_table
from stream_app.model.rewards import ceiling
from stream_app.model.tally import Tally

# Each mean costs a window, so a day with fewer than these is not divided into parts.
_BUSY_DAY = 120


class Weighing(NamedTuple):
    """How the rest of the model reads the same windows."""

    lines: Ints
    """The pool's indexes of the lines wanted, in the order wanted."""
    exclude: Ints
    days: Ints
    day_weights: Floats
    """For each of `days`, what is left of its evidence after fading and drift."""
    tame: bool
    """Whether outliers are cut down."""


class Totals(NamedTuple):
    """Those of `Signs`, summed over some ages."""

    windows: float
    freedom: float
    sizes: Floats
    yy: Floats
    xx: Floats
    xy: Floats

    def plus(self, other: "Totals") -> "Totals":
        return Totals._make(map(add, self, other)) if other.windows else self


@dataclass(frozen=True)
class Signs:
    """The first axis is the age: a place for the windows that are in each span, and a last for the finished.

    Lines come in blocks that are solved apart: one block of them all, or else a block for each.
    """

    running: int
    """The windows that have not finished, in plain count. All else is weighed."""
    windows: Floats
    freedom: Floats
    """The windows, less one for each stratum."""
    sums: Floats
    """By age and column."""
    sizes: Floats
    """As `sums`, but of absolute values."""
    yy: Floats
    """By age and two columns: the sums of centred products."""
    xx: Floats
    """By age, block and two lines."""
    xy: Floats
    """By age, column, block and line."""
    contexts: Ints
    pages_by_context: Floats
    """By age, context and line."""
    xy_by_context: Floats
    """By age, column, context and line."""

    def over(self, ages: slice) -> "Totals":
        """Of one age, or of all from some age on."""
        first, end, _ = ages.indices(len(self.windows))
        each, from_each_on = self._totals
        return (each if end == first + 1 else from_each_on)[first]

    @cached_property
    def _totals(self) -> tuple[list["Totals"], list["Totals"]]:
        columns = self.windows.tolist(), self.freedom.tolist(), self.sizes, self.yy, self.xx, self.xy
        each = list(map(Totals, *columns))
        return each, list(accumulate(reversed(each), Totals.plus))[::-1]

    def departures(self, members: Flags, lines: Ints, slot: Ints) -> "Signs":
        """What is left for these lines in each group, once what all share is taken out. `members` are its contexts."""
        pages, xy = members @ self.pages_by_context[..., lines], members @ self.xy_by_context[..., lines]
        shares = pages[:, None]
        xy = xy - shares * ratio(xy.sum(axis=2, keepdims=True), shares.sum(axis=2, keepdims=True))
        # Groups that show different lines have different means, which is no departure of any line.
        rivals = np.equal.outer(slot[lines], slot[lines]).astype(float)
        xy -= shares * ratio(xy @ rivals, shares @ rivals)
        return replace(self, xx=pages.reshape(len(pages), -1, 1, 1), xy=xy.reshape(*xy.shape[:2], -1, 1))


class _Strata:
    """The closed and open windows' strata, with each one's age, weight and means."""

    def __init__(self, totals: Tally, weights: "_Weights", tame: bool, ages: int) -> None:
        heads, columns = STAGE.heads(totals.keys), ages + 1
        whole_days = PART.cleared(heads)
        day = ranked(whole_days)[1]
        is_busy = sum_by(day, totals.values[0]) >= _BUSY_DAY
        self.keys, self.of_cell = ranked(np.where(is_busy[day], heads, whole_days))
        self.age, self.weight = _ages(self.keys, ages), weights.of(PERIOD.of(self.keys))
        self.by_age = (np.arange(ages)[:, None] == self.age) * self.weight
        """Sums a value of each stratum, weighed, to one for each age."""

        self.taming = _taming(totals, columns, self.weight[self.of_cell] > 0) if tame else None
        self.cell_sums, self.cell_products = totals.values[1 : columns + 1], totals.values[columns + 1 :]
        if self.taming is not None:
            factors, (one, other) = np.ones(self.cell_sums.shape), column_pairs(columns)
            factors[-1] = self.taming[CLASS.of(totals.keys)]
            self.cell_sums = self.cell_sums * factors
            self.cell_products = self.cell_products * factors[one] * factors[other]
        self.windows = sum_by(self.of_cell, totals.values[0])
        self.means = np.array([np.bincount(self.of_cell, each) for each in self.cell_sums]) / self.windows

    def of(self, keys: Ints) -> Ints:
        heads = STAGE.heads(keys)
        at = self.keys.searchsorted(heads)
        return np.where(self.keys.take(at, mode="clip") == heads, at, self.keys.searchsorted(PART.cleared(heads)))


def read_signs(sums: EarlySums, weighing: Weighing, window_ms: int) -> Signs | None:
    """None while there are no windows."""
    totals, lines = _both(sums.closed.totals, sums.open.totals), _both(sums.closed.lines, sums.open.lines)
    if not len(lines.keys) or not len(weighing.lines):
        return None
    ages, dim = len(span_steps(window_ms)), len(weighing.lines)
    weights = _Weights(sums.calendar, weighing)
    strata = _Strata(totals, weights, weighing.tame, ages)
    place = np.zeros(1 << LINE.bits, np.intp)
    place[weighing.lines] = np.arange(dim)
    line, pages = place.take(LINE.of(lines.keys)), lines.values[0]
    heads, sizes = _runs(CLASS.heads(lines.keys))
    at = strata.of(heads)

    contexts, context = ranked(CONTEXT.of(strata.keys))
    cells = ((strata.age * len(contexts) + context) * dim)[at].repeat(sizes) + line
    weight = strata.weight[at].repeat(sizes)
    # A column at a time, which keeps a large pool's work within the processor's cache.
    columns = [*lines.values[1:]]
    if strata.taming is not None:
        columns[-1] = columns[-1] * strata.taming[CLASS.of(heads)].repeat(sizes)
    centred = (each - pages * means.repeat(sizes) for each, means in zip(columns, strata.means[:, at], strict=True))
    pages_by_context, *by_column = (
        sum_by(cells, each * weight, ages * len(contexts) * dim).reshape(ages, -1, dim)
        for each in chain([pages], centred)
    )
    xy_by_context = np.stack(by_column, axis=1)
    shown, xy = pages_by_context.sum(axis=1), xy_by_context.sum(axis=2)
    if sums.paired:
        by_stratum = sum_by((at * dim).repeat(sizes) + line, pages, len(strata.keys) * dim).reshape(-1, dim)
        xx = _pair_pages(sums, weights, weighing.lines, ages)
        xx.reshape(ages, -1)[:, :: dim + 1] = shown
        _take_chance_pairs(xx, strata, by_stratum)
        xx, xy = xx[:, None], xy[:, :, None]
    else:
        xx, xy = shown[..., None, None], xy[..., None]
    by_cell = strata.by_age[:, strata.of_cell]
    return Signs(
        running=int(strata.windows @ ((strata.age < ages - 1) & (strata.weight > 0))),
        windows=strata.by_age @ strata.windows,
        freedom=strata.by_age @ (strata.windows - 1),
        sums=by_cell @ strata.cell_sums.T,
        sizes=by_cell @ abs(strata.cell_sums).T,
        yy=_centred_products(strata, by_cell @ strata.cell_products.T),
        xx=xx,
        xy=xy,
        contexts=contexts,
        pages_by_context=pages_by_context,
        xy_by_context=xy_by_context,
    )


def _centred_products(strata: _Strata, products: Floats) -> Floats:
    columns, means = len(strata.means), strata.means
    one, other = column_pairs(columns)
    centred = products - strata.by_age @ (means[one] * means[other] * strata.windows).T
    yy = np.zeros((len(centred), columns, columns))
    # What is left of rewards that are all alike is rounding.
    yy[:, one, other] = yy[:, other, one] = centred * (abs(centred) > 1e-12 * abs(products))
    return yy


def _take_chance_pairs(xx: Floats, strata: _Strata, shown: Floats) -> None:
    """Takes from each age the pages that two lines would share if they were independent within each stratum."""
    weighed = shown * (strata.weight / strata.windows)[:, None]
    for age in set(strata.age.tolist()):
        own = strata.age == age
        xx[age] -= weighed[own].T @ shown[own]


def _both(closed: Tally, open: Tally) -> Tally:
    """Only to be read. Its keys are neither sorted nor distinct."""
    if not (len(closed.keys) and len(open.keys)):
        return open if len(open.keys) else closed
    return Tally(np.concatenate([closed.keys, open.keys]), np.concatenate([closed.values, open.values], axis=1))


def _runs(heads: Ints) -> tuple[Ints, Ints]:
    """Each run's head, and its length."""
    starts = starts_of(heads)
    return heads[starts], run_lengths(starts, len(heads))


def _ages(keys: Ints, ages: int) -> Ints:
    stage = STAGE.of(keys)
    return np.where(stage == FINISHED, ages - 1, np.maximum(stage - (FIRST_STEP_PARTS - 1), 0))


class _Weights:
    """Pairs are counted by the block, so all the days of a block have one weight."""

    def __init__(self, calendar: Calendar, weighing: Weighing) -> None:
        self._days, self._weighing = calendar.days, weighing
        block = ranked(calendar.blocks)[1]
        kept = calendar.counts * ~calendar.left_out(weighing.exclude)
        self._by_day = (sum_by(block, kept * self._weigh(calendar.days)) / sum_by(block, calendar.counts))[block]

    def of(self, periods: Ints) -> Floats:
        day, exclude = periods >> 1, self._weighing.exclude
        weights = self._weigh(day) * ~np.isin(day, exclude) if len(exclude) else self._weigh(day)
        if not len(self._days):
            return weights
        # A merged period is named for a day that may have had no windows; its first that had some comes next.
        at = np.minimum(self._days.searchsorted(day), len(self._days) - 1)
        return np.where((periods & 1) | (self._days[at] == day), self._by_day[at], weights)

    def _weigh(self, days: Ints) -> Floats:
        known = self._weighing
        return np.interp(days, known.days, known.day_weights) if len(known.days) else np.ones(len(days))


def _taming(totals: Tally, columns: int, kept: Flags) -> Floats | None:
    """For each class of reward, the factor that brings its mean down to the ceiling. None if there are no outliers."""
    classes = CLASS.of(totals.keys)
    windows, rewards = (sum_by(classes, totals.values[row] * kept, 1 << CLASS.bits) for row in (0, columns))
    means, present = abs(ratio(rewards, windows)), windows > 0

    def periods_with(size: float) -> int:
        return len(distinct(PERIOD.of(totals.keys[kept & (means[classes] >= size)])))

    most = ceiling(means[present], windows[present], periods_with)
    return None if most == np.inf else ratio(np.minimum(means, most), means)


def _pair_pages(sums: EarlySums, weights: _Weights, lines: Ints, ages: int) -> Floats:
    pairs, width = _both(sums.closed.pairs, sums.open.pairs), pair_cells(int(lines.max()) + 1)
    heads, sizes = _runs(STAGE.heads(pairs.keys))
    cells = (_ages(heads, ages) * width).repeat(sizes) + PAIR.of(pairs.keys)
    by_age = sum_by(cells, pairs.values[0] * weights.of(PERIOD.of(heads)).repeat(sizes), ages * width)
    return by_age.reshape(ages, width).take(pair_table(lines), axis=1)
