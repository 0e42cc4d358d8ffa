"""The sums as evidence: centred within strata, with excluded days left out, old ones faded and outliers tamed."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Flags, Floats, Ints, ratio, starts_of, sum_by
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

    def __init__(self, sums: EarlySums, totals: Tally, weighing: Weighing, ages: int) -> None:
        heads, columns = STAGE.heads(totals.keys), ages + 1
        days, day = np.unique(PART.cleared(heads), return_inverse=True)
        is_busy = sum_by(day, totals.values[0]) >= _BUSY_DAY
        self.keys, self.of_cell = np.unique(np.where(is_busy[day], heads, days[day]), return_inverse=True)
        self.age, self.weight = _ages(self.keys, ages), _weights(PERIOD.of(self.keys), sums, weighing)
        self.by_age = np.equal.outer(np.arange(ages), self.age) * self.weight
        """Sums a value of each stratum, weighed, to one for each age."""

        self.taming: Floats = np.ones(1 << CLASS.bits)
        if weighing.tame:
            self.taming = _taming(totals, columns, self.weight[self.of_cell] > 0)
        self.factors = np.ones((columns, len(heads)))
        self.factors[-1] = self.taming[CLASS.of(totals.keys)]
        self.cell_sums = totals.values[1 : columns + 1] * self.factors
        self.windows = sum_by(self.of_cell, totals.values[0])
        self.means = np.array([sum_by(self.of_cell, each) for each in self.cell_sums]) / self.windows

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
    strata = _Strata(sums, totals, weighing, ages)
    place = np.zeros(1 << LINE.bits, np.intp)
    place[weighing.lines] = np.arange(dim)
    line, at, pages = place.take(LINE.of(lines.keys)), strata.of(lines.keys), lines.values[0]
    lines.values[-1] *= strata.taming.take(CLASS.of(lines.keys))

    contexts, context = np.unique(CONTEXT.of(strata.keys), return_inverse=True)
    cells, weights = ((strata.age * len(contexts) + context) * dim).take(at) + line, strata.weight.take(at)
    pages_by_context, *by_column = (
        sum_by(cells, each * weights, ages * len(contexts) * dim).reshape(ages, -1, dim)
        for each in (pages, *(lines.values[1:] - pages * strata.means.take(at, axis=1)))
    )
    xy_by_context = np.stack(by_column, axis=1)
    shown, xy = pages_by_context.sum(axis=1), xy_by_context.sum(axis=2)
    if sums.paired:
        by_stratum = sum_by(at * dim + line, pages, len(strata.keys) * dim).reshape(-1, dim)
        xx = _pair_pages(sums, weighing, ages) + shown[:, None] * np.eye(dim) - _pairs_by_chance(strata, by_stratum)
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
        yy=_centred_products(strata, totals),
        xx=xx,
        xy=xy,
        contexts=contexts,
        pages_by_context=pages_by_context,
        xy_by_context=xy_by_context,
    )


def _centred_products(strata: _Strata, totals: Tally) -> Floats:
    columns, factors, means = len(strata.means), strata.factors, strata.means
    one, other = np.triu_indices(columns)
    products = strata.by_age[:, strata.of_cell] @ (totals.values[columns + 1 :] * factors[one] * factors[other]).T
    centred = products - strata.by_age @ (means[one] * means[other] * strata.windows).T
    yy = np.zeros((len(centred), columns, columns))
    # What is left of rewards that are all alike is rounding.
    yy[:, one, other] = yy[:, other, one] = centred * (abs(centred) > 1e-12 * abs(products))
    return yy


def _pairs_by_chance(strata: _Strata, shown: Floats) -> Floats:
    """By age, the pages that two lines would share if they were independent within each stratum."""
    weighed = shown * (strata.weight / strata.windows)[:, None]
    return np.array([weighed[strata.age == age].T @ shown[strata.age == age] for age in range(len(strata.by_age))])


def _both(closed: Tally, open: Tally) -> Tally:
    """A copy, whose keys are neither sorted nor distinct."""
    filled = [each for each in (closed, open) if len(each.keys)] or [closed]
    return Tally(np.concatenate([each.keys for each in filled]), np.hstack([each.values for each in filled]))


def _ages(keys: Ints, ages: int) -> Ints:
    stage = STAGE.of(keys)
    return np.where(stage == FINISHED, ages - 1, (stage - (FIRST_STEP_PARTS - 1)).clip(0))


def _weights(periods: Ints, sums: EarlySums, weighing: Weighing) -> Floats:
    """Pairs are counted by the block, so all the days of a block have one weight."""
    calendar, day = sums.calendar, periods >> 1

    def weigh(days: Ints) -> Floats:
        return np.interp(days, weighing.days, weighing.day_weights) if len(weighing.days) else np.ones(len(days))

    weights = weigh(day) * ~np.isin(day, weighing.exclude)
    if len(calendar.days):
        block = np.unique(calendar.blocks, return_inverse=True)[1]
        kept = calendar.counts * ~calendar.left_out(weighing.exclude)
        by_day = (sum_by(block, kept * weigh(calendar.days)) / sum_by(block, calendar.counts))[block]
        # A merged period is named for a day that may have had no windows; its first that had some comes next.
        at = calendar.days.searchsorted(day).clip(max=len(block) - 1)
        weights = np.where((periods & 1) | (calendar.days[at] == day), by_day[at], weights)
    return weights


def _taming(totals: Tally, columns: int, kept: Flags) -> Floats:
    """For each class of reward, the factor that brings its mean down to the ceiling."""
    classes = CLASS.of(totals.keys)
    windows, rewards = (sum_by(classes, totals.values[row] * kept, 1 << CLASS.bits) for row in (0, columns))
    means = abs(ratio(rewards, windows))

    def periods_with(size: float) -> int:
        return len(np.unique(PERIOD.of(totals.keys[kept & (means[classes] >= size)])))

    return ratio(np.minimum(means, ceiling(means[windows > 0], windows[windows > 0], periods_with)), means)


def _pair_pages(sums: EarlySums, weighing: Weighing, ages: int) -> Floats:
    pairs, width = _both(sums.closed.pairs, sums.open.pairs), pair_cells(int(weighing.lines.max()) + 1)
    heads = STAGE.heads(pairs.keys)
    starts = starts_of(heads)
    heads, sizes = heads[starts], np.diff(starts, append=len(heads))
    weights = _weights(PERIOD.of(heads), sums, weighing).repeat(sizes)
    cells = (_ages(heads, ages) * width).repeat(sizes) + PAIR.of(pairs.keys)
    by_age = sum_by(cells, pairs.values[0] * weights, ages * width).reshape(ages, width)
    return by_age.take(pair_table(weighing.lines), axis=1)
