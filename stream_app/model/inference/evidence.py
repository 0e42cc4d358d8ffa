"""One metric's sums, with outliers cut down and values measured from their mean."""

from functools import cached_property

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, distinct, group, ratio, sum_by
from stream_app.model.inference.outliers import ceiling, leaps
from stream_app.model.inference.strata import Strata
from stream_app.model.sums.pages import upper_triangle
from stream_app.model.sums.rows import REPETITIVE, Origins
from stream_app.model.sums.table import Sums
from stream_app.model.sums.tally import CLASS, HOLDOUT, Tally

_ROUNDING = 1e-12


class Evidence:
    """A *total* is the windows of one row that have the same class of value, and are all held out or not.

    A value counts as `base + slope * d`, where d is its distance from its class's origin. The slope is 1, or 0 for a
    class of outliers, which then count as the largest ordinary value.
    """

    def __init__(self, strata: Strata, sums: Sums, origins: Origins, cut_outliers: bool) -> None:
        self.strata, self._sums, self._known_origins = strata, sums, origins
        totals = _with_zeros(strata.table.windows, sums.totals)
        # A tally has the windows, k columns and k (k + 1) / 2 products.
        self.width = width = int((2 * len(totals.values) + 0.25) ** 0.5 - 1.5)
        self.total_row, self.total_holdout = totals.rows, HOLDOUT.of(totals.keys)
        self.total_pages, self.total_columns = totals.values[0], totals.values[1 : width + 1]
        self.total_products = totals.values[width + 1 :]
        """Of each two columns, in the order of `upper_triangle`."""
        self._classes, kind = group(CLASS.of(totals.keys), 1 << CLASS.bits)
        self._read_classes(kind, cut_outliers)

        base, slope, columns, products = self._base[kind], self._slope[kind], self.total_columns, self.total_products
        with_value = (upper_triangle(width)[1] == width - 1).nonzero()[0][:-1]
        products[with_value] = base * columns[:-1] + slope * products[with_value]
        products[-1] = self.total_pages * base**2 + slope * (2 * base * columns[-1] + products[-1])
        self.total_values = self.total_pages * self._levels[kind] + slope * columns[-1]
        """Measured from zero, unlike the last of `total_columns`."""
        columns[-1] = self.total_pages * base + slope * columns[-1]
        self.sums, self.squares = self.by_row(columns[-1]), self.by_row(products[-1])

    def _read_classes(self, kind: Ints, cut_outliers: bool) -> None:
        self._origins = np.array([self._known_origins.get(each, 0.0) for each in self._classes.tolist()])
        counts = sum_by(kind, self.total_pages)
        means = self._origins + sum_by(kind, self.total_columns[-1]) / counts

        def days_with(classes: Flags) -> int:
            return len(distinct(self.strata.day[self.total_row[classes[kind]]]))

        is_pile = self._classes >= REPETITIVE
        most = ceiling(means, counts, is_pile, days_with) if cut_outliers else np.inf
        is_ordinary, means = abs(means) <= most, np.maximum(np.minimum(means, most), -most)
        self.outliers = int(counts @ ~is_ordinary)
        self.deals = int(next((count for *_, count in leaps(means, counts, is_pile)), 0))
        """How many values are far above the ordinary ones, and believed."""
        # A mean of equal values can be off by a rounding, and would then pass for variation.
        self.centre = float(means[0] + (means - means[0]) @ counts / counts.sum()) if len(means) else 0.0
        self._levels, self._slope = np.where(is_ordinary, self._origins, means), is_ordinary * 1.0
        self._base = self._levels - self.centre
        self.total_sign = np.sign(means).astype(np.intp)[kind]

    def uncut(self) -> "Evidence":
        """With outliers at their full size."""
        return Evidence(self.strata, self._sums, self._known_origins, cut_outliers=False) if self.outliers else self

    def by_row(self, by_total: Floats) -> Floats:
        return sum_by(self.total_row, by_total, len(self.strata.pages))

    def moments(self, weights: Floats) -> tuple[float, float, float]:
        """The pages, and the mean and variance of the value, with each row weighed."""
        if not (pages := float(weights @ self.strata.pages)):
            return 0.0, 0.0, 0.0
        mean = float(weights @ self.sums) / pages
        return pages, self.centre + mean, max(float(weights @ self.squares) / pages - mean**2, 0)

    def scale(self, weights: Floats) -> float:
        return float(self.scales(weights, np.zeros(len(weights), np.intp), 1)[0])

    def scales(self, weights: Floats, groups: Ints, count: int) -> Floats:
        """Per group of rows, about half the mean distance of a value from the mean.

        Effects are sized against that. For rare conversions it is their rate, but it suits any sign or offset too.
        """
        weights, cells = weights[self.total_row], 3 * groups[self.total_row] + self.total_sign + 1
        pages, sums, squares = (
            sum_by(cells, weights * each, 3 * count).reshape(count, 3).T
            for each in (self.total_pages, self.total_columns[-1], self.total_products[-1])
        )
        total = pages.sum(axis=0)
        mean = ratio(sums.sum(axis=0), total)
        variation = squares - 2 * mean * sums + pages * mean**2
        # A root would magnify the rounding that is left where all values are alike.
        distances = np.sqrt(pages * variation * (variation > _ROUNDING * abs(squares)))
        return ratio(distances.sum(axis=0), 2 * total)

    # From here on, by cell of the strata. With y the centred value, each is a sum over the cell's pages.

    @cached_property
    def cell_weighted(self) -> list[Floats]:
        """Σ w times each column, of which the last is y."""
        _, w, *others, wd = self._sums.lines.values[: self.width + 2]
        return [*map(self._by_cell, others), self._cell_sum(self.strata.cell_weights, w, wd)]

    @property
    def cell_weighted_conversions(self) -> Floats:
        """Σ w, over the pages whose value was not zero."""
        return self._by_cell(self._sums.lines.values[1])

    @property
    def cell_sums(self) -> Floats:
        """Σ y."""
        pages, _, _, d, *_ = self._sums.lines.values
        return self._cell_sum(self.strata.cell_pages, pages, d)

    @property
    def cell_squares(self) -> Floats:
        """Σ y²."""
        pages, _, _, d, dd, *_ = self._sums.lines.values
        return self._cell_squares(self.strata.cell_pages, pages, d, dd)

    @property
    def cell_twice_weighted(self) -> tuple[Floats, Floats]:
        """Σ w²y and Σ w²y²."""
        every, (ww, wwd, wwdd) = self.strata.cell_squared_weights, self._sums.lines.values[-3:]
        return self._cell_sum(every, ww, wwd), self._cell_squares(every, ww, wwd, wwdd)

    @property
    def cell_values(self) -> Floats:
        """The values as they came, outliers in full, so that whole numbers add up exactly."""
        pages, _, _, d, *_ = self._sums.lines.values
        return self._by_cell(pages * self._origins[self._kind] + d)

    @property
    def cell_positives(self) -> Floats:
        """The pages whose value was above zero."""
        return self._by_cell(self._sums.lines.values[0] * (self._sums.lines.keys & 1))

    def _cell_sum(self, every: Floats, weight: Floats, first: Floats) -> Floats:
        """From the weights of all pages, and by class those of the pages with a value, and their products with d."""
        base, slope = self._base[self._kind], self._slope[self._kind]
        return self._by_cell(base * weight + slope * first) - self.centre * self._of_zeros(every, weight)

    def _cell_squares(self, every: Floats, weight: Floats, first: Floats, second: Floats) -> Floats:
        base, slope = self._base[self._kind], self._slope[self._kind]
        of_values = self._by_cell(base**2 * weight + slope * (2 * base * first + second))
        return of_values + self.centre**2 * self._of_zeros(every, weight)

    def _of_zeros(self, every: Floats, weight: Floats) -> Floats:
        left = every - self._by_cell(weight)
        return left * (left > 0.5)

    def _by_cell(self, by_class: Floats) -> Floats:
        return sum_by(self._cell, by_class, len(self.strata.cell_row))

    @cached_property
    def _cell(self) -> Ints:
        return self.strata.table.lines.keys.searchsorted(CLASS.set(self._sums.lines.keys, 0))

    @cached_property
    def _kind(self) -> Ints:
        return self._classes.searchsorted(CLASS.of(self._sums.lines.keys))


def _with_zeros(windows: Tally, totals: Tally) -> Tally:
    """A new tally, unsorted, that has the windows in which the metric was zero too."""
    at = windows.keys.searchsorted(CLASS.set(totals.keys, 0))
    zeros = windows.values[0] - sum_by(at, totals.values[0], len(windows.keys))
    values = np.zeros((len(totals.values), np.count_nonzero(zeros)))
    values[0] = zeros[zeros > 0]
    return Tally(windows.strata, np.append(windows.keys[zeros > 0], totals.keys), np.hstack([values, totals.values]))
