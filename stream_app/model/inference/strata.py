"""A table's strata as rows, with the days that they fall on and the lines that they had. No metric is read here."""

from functools import cached_property

import numpy as np

from stream_app.arrays import Flags, Floats, Ints, group, number_runs, ratio, run_starts, sum_by
from stream_app.model.priors import PRIORS
from stream_app.model.sums.calendar import ages_of, merge_by_age, sum_after
from stream_app.model.sums.pages import pair_cells, pair_table
from stream_app.model.sums.table import Table
from stream_app.model.sums.tally import AGE, CONTEXT, DRAW, ELIGIBLE, HOLDOUT, HOURS, LINE, PAIR, PERIOD


class Strata:
    """A *cell* is the pages of one row that had one line, drawn in one way."""

    def __init__(self, table: Table, lines: Ints, slot: Ints, half_life_days: float = np.inf) -> None:
        """`lines` are the table's indexes of the lines, in the order wanted, and `slot` has the slot of each."""
        self.table, self.dim, self.slot = table, len(lines), slot
        self._lines, self._half_life_days, codes = lines, half_life_days, table.windows.strata
        self.days, self.day_counts = table.calendar.days, table.calendar.counts
        self.day = table.calendar.periods.searchsorted(PERIOD.of(codes))
        """For each row, the place in `days` of the first day of its period."""
        self.context, self.eligible, self.age = CONTEXT.of(codes), ELIGIBLE.of(codes), AGE.of(codes)
        self.hours = HOURS.of(codes) * (self.day_counts[self.day] >= PRIORS.busy_day)
        """0 throughout a day that is too quiet to divide."""
        self.pages = sum_by(table.windows.rows, table.windows.values[0], len(codes))

        place = np.zeros(lines.max(initial=0) + 1, np.intp)
        place[lines] = np.arange(len(lines))
        self.cell_row, self.cell_line = table.lines.rows, place.take(LINE.of(table.lines.keys))
        self.cell_pages, self.cell_weights, self.cell_squared_weights = table.lines.values

    @cached_property
    def cell_draw(self) -> Ints:
        return DRAW.of(self.table.lines.keys)

    @cached_property
    def cell_worth(self) -> Floats:
        """Kish's effective sample size, (Σw)² / Σw². It is the cell's pages if they all had the same propensity."""
        return ratio(self.cell_weights**2, self.cell_squared_weights)

    @cached_property
    def in_slot(self) -> Floats:
        """A row per line, with a 1 in the column of its slot."""
        return np.equal.outer(self.slot, np.arange(self.slot.max(initial=0) + 1)).astype(float)

    def slot_total(self, by_line: Floats) -> Floats:
        """For each line, the sum over its slot, along the last axis."""
        return (by_line @ self.in_slot).take(self.slot, axis=-1)

    def by_line(self, values: Floats, groups: Ints, count: int, weights: Floats | Flags | None = None) -> Floats:
        """Sums the cells' `values` by group of rows and by line. `groups` and `weights` are by row."""
        values = values if weights is None else values * weights.take(self.cell_row)
        cells = (groups * self.dim).take(self.cell_row) + self.cell_line
        return sum_by(cells, values, count * self.dim).reshape(count, self.dim)

    def by_pair(self, groups: Ints, count: int, weights: Floats) -> Floats:
        """Per group of rows, a square of the pages that had both of two lines, with a diagonal of zeros.

        Groups and weights must keep `age_band`s whole, and tell contexts apart only if the table's pairs do.
        """
        if not self.has_pairs:
            return np.zeros((count, self.dim, self.dim))
        pairs, width = self.table.pairs, pair_cells(int(self._lines.max()) + 1)
        row, of_cell = self._row_of_pairs, pairs.rows
        cells = (groups[row] * width).take(of_cell) + PAIR.of(pairs.keys)
        sums = sum_by(cells, pairs.values[0] * weights[row].take(of_cell), count * width)
        return sums.reshape(count, width).take(pair_table(self._lines), axis=1)

    @property
    def has_pairs(self) -> bool:
        return bool(len(self.table.pairs.keys))

    @cached_property
    def contexts(self) -> tuple[Ints, Ints]:
        """The contexts that have rows, and each row's place among them."""
        return group(self.context, 1 << CONTEXT.bits)

    @cached_property
    def pair_period(self) -> Ints:
        """Numbers the days in the shortest runs that keep the counts of pairs whole."""
        return number_runs(run_starts(self.table.calendar.pair_periods))

    @cached_property
    def day_ages(self) -> Floats:
        return ages_of(self.day_counts)

    @cached_property
    def age_band(self) -> Ints:
        """Numbers the days in runs that grow with age. Whatever weighs or divides the days must keep a band whole."""
        # Pairs' periods are the wider only if weeks are excluded. An excluded day then still leaves no trace.
        return number_runs(run_starts(merge_by_age(self.days, self.day_ages, 0, 2)) & run_starts(self.pair_period))

    def banded(self, weights: Floats) -> Floats:
        """Each day's weight replaced by the mean over its band's observations."""
        means = sum_by(self.age_band, weights * self.day_counts) / sum_by(self.age_band, self.day_counts)
        return means[self.age_band]

    @cached_property
    def is_stray(self) -> Flags:
        return self.table.calendar.strays()

    @cached_property
    def fade(self) -> Floats:
        """Each day's weight, 2^(-age / half_life), which is 1 for the latest."""
        half_lives = np.zeros(len(self.days))
        half_lives[1:] = (self.days[1:] - self.days[:-1]) * ~self.is_stray[1:] / self._half_life_days
        # Many misdated observations could pass for the present, so no gap may take all the rest away.
        ages = sum_after(np.minimum(half_lives, PRIORS.longest_gap))
        return self.banded(0.5 ** np.minimum(ages, 100))

    @cached_property
    def pages_by_day(self) -> Floats:
        """Those of a period are on its first day."""
        return sum_by(self.day, self.pages, len(self.days))

    @cached_property
    def held_by_day(self) -> Floats:
        """Likewise, those of the holdout."""
        windows = self.table.windows
        return sum_by(self.day[windows.rows], windows.values[0] * HOLDOUT.of(windows.keys), len(self.days))

    @cached_property
    def shown(self) -> Floats:
        """Likewise, pages by day and line."""
        return self.by_line(self.cell_pages, self.day, len(self.days))

    @cached_property
    def is_tried(self) -> Flags:
        flags: Flags = self.shown.sum(axis=0) >= PRIORS.tried_windows
        return flags

    @cached_property
    def _row_of_pairs(self) -> Ints:
        """For each stratum of the pairs, a row that lies in it."""
        table = self.table
        own = PERIOD.set(HOURS.set(table.windows.strata, 0), table.calendar.pair_periods[self.day])
        own = own if table.pairs_by_context else CONTEXT.set(own, 0)
        order = own.argsort(kind="stable")
        return order.take(own[order].searchsorted(table.pairs.strata), mode="clip")
