"""The ledger as the settings read it: excluded days left out, old ones faded, outliers tamed."""

from functools import cached_property

import numpy as np

from stream_app.model.arrays import Floats, Ints, group, number_runs, run_starts, sum_by
from stream_app.model.calendar import fading, full_days_after, ladder, strays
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
        self._options = exclude, compared
        calendar, keys = ledger.calendar, ledger.totals.keys
        begins = run_starts(CONTEXT.heads(keys))
        self._strata = CONTEXT.heads(keys[begins])
        period, eligible = PERIOD.of(self._strata), ELIGIBLE.of(self._strata)

        self._kept_days, self._kept = ~calendar.left_out(exclude), np.ones(len(period), bool)
        if len(exclude):
            self._kept = np.isin(period, calendar.periods[self._kept_days])
        if compared:
            self._kept &= eligible != UNCOMPARED
            self._kept_days &= np.isin(calendar.periods, period[self._kept])
        self.days, self.day_counts = calendar.days[self._kept_days], calendar.counts[self._kept_days]
        periods, first = np.unique(calendar.periods[self._kept_days], return_index=True)
        self.day = first[periods.searchsorted(period[self._kept])]
        """The index in `days` of the first day of each row's period."""
        self.context, self.eligible = CONTEXT.of(self._strata[self._kept]), eligible[self._kept]
        self.part = PART.of(self._strata[self._kept]) * (self.day_counts[self.day] >= PRIORS.busy_day)
        """The part of the day, or 0 for all parts of a day that is too quiet to divide."""

        stratum = number_runs(begins)
        kept = self._kept[stratum]
        self.cell_row = number_runs(self._kept)[stratum[kept]]
        """Cells divide the rows further, by class of reward and by holdout."""
        self.cell_holdout = keys[kept] & 1
        self._read_rewards(class_in(keys[kept]), ledger.totals.values.compress(kept, axis=1), tame)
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
            return len(np.unique(self.day[self.cell_row[abs(means[at]) >= size]]))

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

    @property
    def block(self) -> Ints:
        """Numbers the days in the shortest runs that keep the counts of pairs whole."""
        return number_runs(run_starts(self._ledger.calendar.blocks[self._kept_days]))

    @cached_property
    def span(self) -> Ints:
        """Numbers the days in runs that grow with age. Whatever weighs or divides the days must keep a span whole."""
        blocks = self._ledger.calendar.blocks[self._kept_days]
        # Finer than the blocks only if weeks are excluded; coarser, so that an excluded day leaves no trace.
        return number_runs(run_starts(ladder(self.days, self.day_counts, 0, 2)) & run_starts(blocks))

    def by_span(self, weights: Floats) -> Floats:
        """Each day's weight replaced by the mean over its span's observations."""
        means = sum_by(self.span, weights * self.day_counts) / sum_by(self.span, self.day_counts)
        return means[self.span]

    def fade(self, half_life_days: float) -> Floats:
        return self.by_span(fading(self.days, self.day_counts, half_life_days))

    @cached_property
    def age(self) -> Floats:
        return full_days_after(self.day_counts)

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

    def line_pages(self, groups: Ints, count: int, weights: Floats | None = None) -> Floats:
        """Per group of rows and line, the pages that had the line. `weights` are the rows'."""
        return self._by_line(groups, count, weights, self._ledger.lines.values[:1])[0]

    def line_pages_and_sums(self, groups: Ints, count: int, weights: Floats) -> list[Floats]:
        pages, distances = self._ledger.lines.values
        classes = self._line_cells[2]
        sums = pages * self._base.take(classes) + distances * self._slope.take(classes)
        return self._by_line(groups, count, weights, [pages, sums])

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
        # Excluded rows go to one more group, which is dropped.
        offsets = np.full(len(sizes), count * self.dim)
        offsets[self._kept] = groups * self.dim
        cells = offsets.repeat(sizes) + line
        if weights is not None:
            factors = np.zeros(len(sizes))
            factors[self._kept] = weights
            values = values * factors.repeat(sizes)
        sums = (sum_by(cells, each, (count + 1) * self.dim) for each in values)
        return [each.reshape(count + 1, self.dim)[:count] for each in sums]

    def pair_pages(self, groups: Ints, count: int, weights: Floats) -> Floats:
        """Per group of rows, a square of the pages that had both of two lines, with a diagonal of zeros.

        Groups and weights must keep spans whole, and tell contexts apart only if `pairs_by_context`.
        """
        tally, blocks = self._ledger.pairs, self._ledger.calendar.blocks[self._kept_days][self.day]
        kept, row = np.unique(
            stratum_of(blocks, self.context * self.pairs_by_context, self.eligible), return_index=True
        )
        strata = tally.strata()
        at = kept.searchsorted(strata).clip(max=len(kept) - 1)
        row, sizes = row[at], tally.sizes(strata)
        width = pair_cells(int(self._lines.max(initial=0)) + 1)
        cells = CELL.of(tally.keys) + (groups[row] * width).repeat(sizes)
        sums = sum_by(cells, tally.values[0] * (weights[row] * (kept[at] == strata)).repeat(sizes), count * width)
        return sums.reshape(count, width).take(pair_table(self._lines), axis=1)
