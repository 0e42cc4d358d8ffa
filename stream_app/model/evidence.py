"""The ledger as the settings read it: excluded days left out, old ones faded, outliers tamed."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.model.arrays import Flags, Floats, Ints, distinct, group, number_runs, ranked, run_starts, sum_by
from stream_app.model.calendar import Calendar, fading, full_days_after, ladder, strays
from stream_app.model.ledger import LINE_MASK, Ledger, class_in
from stream_app.model.pages import pair_cells, pair_table
from stream_app.model.priors import PRIORS
from stream_app.model.rewards import CLASSES, ceiling, leaps
from stream_app.model.tally import CELL, CONTEXT, ELIGIBLE, PART, PERIOD, UNCOMPARED, stratum_of


class Evidence:
    """A row for each stratum that has observations.

    Rewards are measured from `centre`. `lines` are the ledger's indexes of the lines wanted, in the order wanted.
    With `compared`, it leaves out the pages of the eligible sets that the pool had no room for.
    """

    def __init__(self, ledger: Ledger, lines: Ints, exclude: Ints, tame: bool = True, compared: bool = False) -> None:
        self._ledger, self._lines, self.dim = ledger, lines, len(lines)
        self.pairs_by_context, self.variates = ledger.pairs_by_context, ledger.variates
        self.has_pairs = bool(len(ledger.pairs.keys))
        self._options, self._fades = (exclude, compared), dict[float, Floats]()
        calendar, keys = ledger.calendar, ledger.totals.keys
        heads = CONTEXT.heads(keys)
        begins = run_starts(heads)
        strata = self._strata = heads[begins]
        values, self.cell_row = ledger.totals.values, number_runs(begins)
        """Cells divide the rows further, by class of reward and by holdout."""

        self._kept: Flags | None = None
        """Which strata have rows, unless all do."""
        if len(exclude) or compared:
            calendar, self._kept = _without(calendar, strata, exclude, compared)
            kept = self._kept[self.cell_row]
            self.cell_row = number_runs(self._kept)[self.cell_row[kept]]
            strata, keys, values = strata[self._kept], keys[kept], values.compress(kept, axis=1)

        self.days, self.day_counts, self._blocks = calendar.days, calendar.counts, calendar.blocks
        self.day = calendar.periods.searchsorted(PERIOD.of(strata))
        """The index in `days` of the first day of each row's period."""
        self.context, self.eligible = CONTEXT.of(strata), ELIGIBLE.of(strata)
        self.part = PART.of(strata) * (self.day_counts[self.day] >= PRIORS.busy_day)
        """The part of the day, or 0 for all parts of a day that is too quiet to divide."""
        self.cell_holdout = keys & 1
        self._read_rewards(class_in(keys), values, tame)
        self.pages, self.sums, self.squares = (
            sum_by(self.cell_row, each, len(self.day)) for each in (self.cell_pages, self.cell_sums, self.cell_squares)
        )

    def _read_rewards(self, classes: Ints, values: Floats, tame: bool) -> None:
        pages, distances, squares = values
        present, at = group(classes, CLASSES)
        origins = np.array([self._ledger.origins[each] for each in present.tolist()])
        counts = sum_by(at, pages)
        means = origins + sum_by(at, distances) / counts

        def periods_with(size: float) -> int:
            return len(distinct(self.day[self.cell_row[abs(means[at]) >= size]]))

        most = ceiling(means, counts, periods_with) if tame else np.inf
        ordinary = abs(means) <= most
        self.outliers = int(counts[~ordinary].sum())
        means = means.clip(-most, most)
        self.deals = int(next((count for *_, count in leaps(means, counts)), 0))
        """How many rewards are far above the ordinary ones, and believed."""
        # A mean of equal rewards can be off by a rounding, and would then pass for variation.
        self.centre = float(means[0] + (means - means[0]) @ counts / counts.sum()) if len(means) else 0.0
        self._base, self._slope = np.zeros((2, CLASSES))
        self._base[present], self._slope[present] = np.where(ordinary, origins, means) - self.centre, ordinary
        base, slope = self._base[classes], self._slope[classes]
        self.cell_sign = np.sign(means)[at].astype(np.intp)
        self.cell_pages, self.cell_sums = pages, pages * base + slope * distances
        self.cell_squares = pages * base**2 + slope * (2 * base * distances + squares)

    def uncut(self) -> "Evidence":
        """The same rows, with outliers at their full size."""
        exclude, compared = self._options
        return Evidence(self._ledger, self._lines, exclude, False, compared) if self.outliers else self

    def totals(self, weights: Floats) -> tuple[float, float, float]:
        """Pages, rewards and their squares, with each row weighed."""
        return float(weights @ self.pages), float(weights @ self.sums), float(weights @ self.squares)

    def mean(self, fade: Floats) -> float:
        """`fade` is by day."""
        pages, sums, _ = self.totals(fade[self.day])
        return self.centre + (sums / pages if pages else 0)

    @cached_property
    def contexts(self) -> tuple[Ints, Ints]:
        """The contexts that have rows, and each row's place among them."""
        return ranked(self.context) if self.variates else (self.context[:1], self.context)

    @cached_property
    def block(self) -> Ints:
        """Numbers the days in the shortest runs that keep the counts of pairs whole."""
        return number_runs(run_starts(self._blocks))

    @cached_property
    def span(self) -> Ints:
        """Numbers the days in runs that grow with age. Whatever weighs or divides the days must keep a span whole."""
        # Finer than the blocks only if weeks are excluded; coarser, so that an excluded day leaves no trace.
        return number_runs(run_starts(ladder(self.days, self.age, 0, 2)) & run_starts(self._blocks))

    def by_span(self, weights: Floats) -> Floats:
        """Each day's weight replaced by the mean over its span's observations."""
        means = sum_by(self.span, weights * self.day_counts) / sum_by(self.span, self.day_counts)
        return means[self.span]

    def fade(self, half_life_days: float) -> Floats:
        if half_life_days not in self._fades:
            self._fades[half_life_days] = self.by_span(fading(self.days, self.day_counts, half_life_days))
        return self._fades[half_life_days]

    @cached_property
    def age(self) -> Floats:
        return full_days_after(self.days, self.day_counts)

    @cached_property
    def dated(self) -> Floats:
        """1 for the rows whose dates are believable, else 0."""
        return 1.0 - strays(self.days, self.day_counts)[self.day]

    @cached_property
    def _line_cells(self) -> tuple[Ints, Ints, Ints]:
        """Each stratum's number of cells, and each cell's line and class."""
        tally = self._ledger.lines
        place = np.zeros(LINE_MASK + 1, np.intp)
        place[self._lines] = np.arange(self.dim)
        return tally.sizes(self._strata), place.take(tally.keys & LINE_MASK), class_in(tally.keys)

    @cached_property
    def _line_sums(self) -> Floats:
        """Each cell's rewards."""
        (pages, distances), classes = self._ledger.lines.values, self._line_cells[2]
        sums: Floats = pages * self._base.take(classes) + distances * self._slope.take(classes)
        return sums

    @cached_property
    def shown(self) -> Floats:
        """Pages by day and line. Those of a period are on its first day."""
        return self.line_pages(self.day, len(self.days))

    def line_pages(self, groups: Ints, count: int, weights: Floats | None = None) -> Floats:
        """Per group of rows and line, the pages that had the line. `weights` are the rows'."""
        return self._by_line(groups, count, weights, self._ledger.lines.values[:1])[0]

    def line_pages_and_sums(self, groups: Ints, count: int, weights: Floats) -> list[Floats]:
        return self._by_line(groups, count, weights, [self._ledger.lines.values[0], self._line_sums])

    def line_pages_and_rewards(self, groups: Ints, count: int) -> list[Floats]:
        """With rewards measured from zero, and outliers in full, so that whole numbers add up exactly."""
        pages, distances = self._ledger.lines.values
        origins = np.zeros(CLASSES)
        origins[list(self._ledger.origins)] = list(self._ledger.origins.values())
        return self._by_line(groups, count, None, [pages, pages * origins.take(self._line_cells[2]) + distances])

    def line_conversions(self, groups: Ints, count: int, weights: Floats) -> Floats:
        """As `line_pages`, for the pages whose reward was not zero."""
        return self._by_line(groups, count, weights, self._ledger.lines.values[:1] * (self._line_cells[2] > 0))[0]

    def line_pages_by_outcome(self, groups: Ints, count: int) -> Floats:
        """As `line_pages`, with a last axis for rewards that were not above zero, and those that were."""
        pages = self._ledger.lines.values[0]
        some = pages * (self._line_cells[2] & 1)
        return np.stack(self._by_line(groups, count, None, [pages - some, some]), axis=-1)

    def _by_line(self, groups: Ints, count: int, weights: Floats | None, values: Floats | list[Floats]) -> list[Floats]:
        sizes, line, _ = self._line_cells
        offsets = groups * self.dim
        if weights is not None and (weights == 1).all():
            weights = None
        if self._kept is not None:
            # Excluded rows go to one more group, which is dropped.
            offsets = _spread(offsets, self._kept, count * self.dim)
            weights = None if weights is None else _spread(weights, self._kept, 0)
        cells = offsets.repeat(sizes)
        cells += line
        if weights is not None:
            factors = weights.repeat(sizes)
            values = [each * factors for each in values]
        sums = (sum_by(cells, each, (count + 1) * self.dim) for each in values)
        return [each.reshape(count + 1, self.dim)[:count] for each in sums]

    def pair_pages(self, groups: Ints, count: int, weights: Floats) -> Floats:
        """Per group of rows, a square of the pages that had both of two lines, with a diagonal of zeros.

        Groups and weights must keep spans whole, and tell contexts apart only if `pairs_by_context`.
        """
        if not self.has_pairs:
            return np.zeros((count, self.dim, self.dim))
        tally, (sizes, row, is_kept) = self._ledger.pairs, self._pair_strata
        width = pair_cells(int(self._lines.max(initial=0)) + 1)
        cells, factors = CELL.of(tally.keys), (weights[row] * is_kept).repeat(sizes)
        if count > 1:
            cells += (groups[row] * width).repeat(sizes)
        factors *= tally.values[0]
        return sum_by(cells, factors, count * width).reshape(count, width).take(pair_table(self._lines), axis=1)

    @cached_property
    def _pair_strata(self) -> tuple[Ints, Ints, Flags]:
        """For each stratum of the pairs: its number of cells, a row that lies in it, and whether there is one."""
        own = stratum_of(self._blocks[self.day], self.context * self.pairs_by_context, self.eligible)
        order, strata = own.argsort(kind="stable"), self._ledger.pairs.strata()
        row = order.take(own[order].searchsorted(strata), mode="clip")
        return self._ledger.pairs.sizes(strata), row, own[row] == strata


def _without(calendar: Calendar, strata: Ints, exclude: Ints, compared: bool) -> tuple[Calendar, Flags]:
    """The days that are left, and which of the strata are."""
    period, days = PERIOD.of(strata), ~calendar.left_out(exclude)
    kept = np.isin(period, calendar.periods[days])
    if compared:
        kept &= ELIGIBLE.of(strata) != UNCOMPARED
        days &= np.isin(calendar.periods, period[kept])
    return Calendar(calendar.days[days], calendar.counts[days], calendar.periods[days], calendar.blocks[days]), kept


def _spread(values: NDArray[Any], places: Flags, otherwise: int) -> NDArray[Any]:
    spread = np.full(len(places), otherwise, values.dtype)
    spread[places] = values
    return spread
