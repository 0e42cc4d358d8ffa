"""Ledgers as the settings read them: excluded days left out, old ones faded, outliers tamed."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from stream_app.arrays import (
    Flags,
    Floats,
    Ints,
    distinct,
    group,
    number_runs,
    places_in,
    ratio,
    run_starts,
    sum_by,
)
from stream_app.model.calendar import ERA, Calendar, fading, full_days_after, in_eras, ladder, strays
from stream_app.model.ledger import CLASS, LINE_MASK, Ledger
from stream_app.model.pages import pair_cells, pair_squares, places_among
from stream_app.model.priors import PRIORS
from stream_app.model.rewards import ceiling, leaps
from stream_app.model.stacks import Owners, Shape
from stream_app.model.tally import CELL, CONTEXT, ELIGIBLE, PART, PERIOD, UNCOMPARED, Cells, in_stack, stratum_of


class Source(NamedTuple):
    """One pool's ledger, and how to read it."""

    ledger: Ledger
    lines: Ints
    """The ledger's indexes of the lines wanted, in the order wanted."""
    exclude: Ints
    half_life_days: float = np.inf
    tame: bool = False
    compared: bool = False
    """Whether to leave out the pages of the eligible sets that the pool had no room for."""

    def shape(self) -> Shape:
        return len(self.lines), self.ledger.pairs_by_context


class _LineCells(NamedTuple):
    """In runs that share a row and a class of reward."""

    row: Ints
    kind: Ints
    sizes: Ints
    line: Ints
    """From here on, by cell."""
    pages: Floats
    distances: Floats


class Evidence:
    """A row for each stratum that has observations, in a stack of pools. Rewards are measured from each one's `centre`.

    Cells divide the rows further, by class of reward and by holdout. A *kind* is a class of reward in one pool.
    """

    def __init__(self, *sources: Source) -> None:
        self.sources, self.pools, self.dim = sources, len(sources), len(sources[0].lines)
        self.pairs_by_context = sources[0].ledger.pairs_by_context
        self._alone: dict[int, Evidence] = {}
        calendar = Calendar.stacked([each.ledger.calendar for each in sources])
        totals, exclude = (
            Cells.of([[each.ledger.totals] for each in sources], CONTEXT),
            in_eras([each.exclude for each in sources]),
        )
        self._has_all = not (len(exclude) or any(each.compared for each in sources))
        if not self._has_all:
            calendar, totals = _without(calendar, totals, exclude, np.array([each.compared for each in sources]))

        self.days, self.day_counts, self._blocks = calendar.days, calendar.counts, calendar.blocks
        """Each pool's days are in its era."""
        self.pool, strata = totals.pool, totals.heads
        self._keys = in_stack(self.pool, strata, CONTEXT)
        self.day = calendar.periods.searchsorted(_periods(totals))
        """The index in `days` of the first day of each row's period."""
        self.context, self.eligible = CONTEXT.of(strata), ELIGIBLE.of(strata)
        self.part = PART.of(strata) * (self.day_counts[self.day] >= PRIORS.busy_day)
        """The part of the day, or 0 for all parts of a day that is too quiet to divide."""
        self.cell_row, self.cell_holdout = np.arange(len(strata)).repeat(totals.sizes), totals.keys & 1
        self._read_rewards(self.pool[self.cell_row] << CLASS.bits | CLASS.of(totals.keys), totals.values)
        self.pages, self.sums, self.squares = (
            sum_by(self.cell_row, each, len(self.day)) for each in (self.cell_pages, self.cell_sums, self.cell_squares)
        )

    def _read_rewards(self, kinds: Ints, values: Floats) -> None:
        pages, distances, squares = values
        self._kinds, kind = group(kinds, self.pools << CLASS.bits)
        pool, classes = np.divmod(self._kinds, 1 << CLASS.bits)
        owners, known = Owners.counting(pool, self.pools), [each.ledger.origins for each in self.sources]
        self._origins = np.array([known[at][each] for at, each in zip(pool.tolist(), classes.tolist(), strict=True)])
        counts = sum_by(kind, pages)
        means = self._origins + sum_by(kind, distances) / counts

        def periods_with(at: int, size: float) -> int:
            return len(distinct(self.day[self.cell_row[((pool == at) & (abs(means) >= size))[kind]]]))

        ordinary = np.ones(len(means), bool)
        self.deals = [0] * self.pools
        """How many rewards are far above the ordinary ones, and believed."""
        for at in (owners.total(classes > 0) > 1).nonzero()[0].tolist():
            own = owners.slices[at]
            most = ceiling(means[own], counts[own], partial(periods_with, at)) if self.sources[at].tame else np.inf
            ordinary[own], means[own] = abs(means[own]) <= most, means[own].clip(-most, most)
            self.deals[at] = int(next((count for *_, count in leaps(means[own], counts[own])), 0))
        self.outliers = owners.total(counts * ~ordinary).astype(np.intp)
        # A mean of equal rewards can be off by a rounding, and would then pass for variation.
        first = owners.total(means * run_starts(pool))
        self.centre = first + ratio(owners.total((means - first[pool]) * counts), owners.total(counts))
        self._base, self._slope = np.where(ordinary, self._origins, means) - self.centre[pool], ordinary * 1.0
        base, slope = self._base[kind], self._slope[kind]
        self.cell_sign = np.sign(means).astype(np.intp)[kind]
        self.cell_pages, self.cell_sums = pages, pages * base + slope * distances
        self.cell_squares = pages * base**2 + slope * (2 * base * distances + squares)

    def alone(self, pool: int) -> "Evidence":
        """A stack of one, for what only some pools need."""
        if self.pools > 1 and pool not in self._alone:
            self._alone[pool] = Evidence(self.sources[pool])
        return self._alone.get(pool, self)

    def uncut(self) -> "Evidence":
        """The same rows, with outliers at their full size."""
        return Evidence(*(each._replace(tame=False) for each in self.sources)) if self.outliers.any() else self

    def total(self, by_row: Floats) -> Floats:
        """By pool."""
        return sum_by(self.pool, by_row, self.pools)

    def totals(self, weights: Floats) -> Floats:
        """Pages, rewards and their squares, by pool, with each row weighed."""
        return np.array([self.total(weights * each) for each in (self.pages, self.sums, self.squares)])

    @cached_property
    def day_owners(self) -> Owners:
        return Owners.counting(self.days // ERA, self.pools)

    @cached_property
    def contexts(self) -> tuple[Ints, Ints]:
        """Each pool's contexts that have rows, and each row's place among them all."""
        width = int(self.context.max(initial=0)) + 1
        present, places = group(self.pool * width + self.context, self.pools * width)
        return present % width, places

    @cached_property
    def context_owners(self) -> Owners:
        pool = np.empty(len(self.contexts[0]), np.intp)
        pool[self.contexts[1]] = self.pool
        return Owners.counting(pool, self.pools)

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

    @cached_property
    def fade(self) -> Floats:
        """By day."""
        half_life_days = np.array([each.half_life_days for each in self.sources])[self.days // ERA]
        return self.by_span(fading(self.days, self.is_stray, half_life_days))

    @cached_property
    def age(self) -> Floats:
        return full_days_after(self.days, self.day_counts)

    @cached_property
    def is_stray(self) -> Flags:
        """The days whose dates are not believable."""
        return strays(self.days, self.day_counts)

    @cached_property
    def pages_by_day(self) -> Floats:
        """Those of a period are on its first day."""
        return sum_by(self.day, self.pages, len(self.days))

    @cached_property
    def held_by_day(self) -> Floats:
        """Likewise, those of the holdout."""
        return sum_by(self.day[self.cell_row], self.cell_pages * self.cell_holdout, len(self.days))

    @cached_property
    def shown(self) -> Floats:
        """Likewise, pages by day and line."""
        return self.line_pages(self.day, len(self.days))

    @cached_property
    def by_outcome(self) -> Floats:
        """Pages by each of the `contexts`, by line, and by whether the reward was above zero."""
        (contexts, context), cells = self.contexts, self._line_cells
        sums = self._by_line(
            2 * context[cells.row] + (self._kinds[cells.kind] & 1), 2 * len(contexts), None, cells.pages
        )
        return sums[0].reshape(len(contexts), 2, self.dim).mT

    def line_pages(self, groups: Ints, count: int, weights: Floats | None = None) -> Floats:
        """Per group of rows and line, the pages that had the line. `weights` are the rows'."""
        cells = self._line_cells
        return self._by_line(groups[cells.row], count, None if weights is None else weights[cells.row], cells.pages)[0]

    def line_pages_and_sums(self, groups: Ints, count: int, weights: Floats) -> list[Floats]:
        cells = self._line_cells
        return self._by_line(groups[cells.row], count, weights[cells.row], cells.pages, self._line_sums)

    def line_pages_and_rewards(self, groups: Ints, count: int) -> list[Floats]:
        """With rewards measured from zero, and outliers in full, so that whole numbers add up exactly."""
        cells = self._line_cells
        rewards = cells.pages * self._origins[cells.kind].repeat(cells.sizes) + cells.distances
        return self._by_line(groups[cells.row], count, None, cells.pages, rewards)

    def line_conversions(self, groups: Ints, count: int, weights: Floats) -> Floats:
        """As `line_pages`, for the pages whose reward was not zero."""
        cells = self._line_cells
        converted = self._kinds[cells.kind] % (1 << CLASS.bits) > 0
        return self._by_line(groups[cells.row], count, weights[cells.row] * converted, cells.pages)[0]

    @cached_property
    def _lines(self) -> Ints:
        return np.array([each.lines for each in self.sources])

    @cached_property
    def _line_cells(self) -> _LineCells:
        cells = Cells.of([[each.ledger.lines] for each in self.sources], CLASS)
        if not self._has_all:
            cells = cells.only(np.isin(in_stack(cells.pool, cells.heads, CONTEXT), self._keys))
        row = self._keys.searchsorted(in_stack(cells.pool, cells.heads, CONTEXT))
        kind = places_in(self._kinds, cells.pool << CLASS.bits | CLASS.of(cells.heads), self.pools << CLASS.bits)
        line = places_among(self._lines, cells, cells.keys & LINE_MASK)
        return _LineCells(row, kind, cells.sizes, line, *cells.values)

    @cached_property
    def _line_sums(self) -> Floats:
        """Each cell's rewards."""
        cells = self._line_cells
        base, slope = (each[cells.kind].repeat(cells.sizes) for each in (self._base, self._slope))
        return cells.pages * base + cells.distances * slope

    def _by_line(self, groups: Ints, count: int, weights: Floats | None, *values: Floats) -> list[Floats]:
        """`groups` and `weights` are by run of `_line_cells`."""
        sizes = self._line_cells.sizes
        cells = (groups * self.dim).repeat(sizes)
        cells += self._line_cells.line
        if weights is not None and (weights != 1).any():
            factors = weights.repeat(sizes)
            values = tuple(each * factors for each in values)
        return [sum_by(cells, each, count * self.dim).reshape(count, self.dim) for each in values]

    @property
    def has_pairs(self) -> bool:
        return any(len(each.ledger.pairs.keys) for each in self.sources)

    def pair_pages(self, groups: Ints, owners: Owners, weights: Floats) -> Floats:
        """Per group of rows, a square of the pages that had both of two lines, with a diagonal of zeros.

        Groups and weights must keep spans whole, and tell contexts apart only if `pairs_by_context`.
        `owners` are those of the groups.
        """
        count = len(owners.pool)
        if not self.has_pairs:
            return np.zeros((count, self.dim, self.dim))
        (pairs, cells, row, is_kept), width = self._pair_strata, pair_cells(int(self._lines.max(initial=0)) + 1)
        if count > 1:
            cells = (groups[row] * width).repeat(pairs.sizes) + cells
        pages, weights = pairs.values[0], weights[row] * is_kept
        if (weights != 1).any():
            pages = weights.repeat(pairs.sizes) * pages
        return pair_squares(sum_by(cells, pages, count * width).reshape(count, width), self._lines, owners)

    @cached_property
    def _pair_strata(self) -> tuple[Cells, Ints, Ints, Flags]:
        """The pairs by stratum and their cells; for each stratum a row that lies in it, and whether there is one."""
        pairs = Cells.of([[each.ledger.pairs] for each in self.sources], CONTEXT)
        own = stratum_of(self._blocks[self.day] % (2 * ERA), self.context * self.pairs_by_context, self.eligible)
        own, strata = in_stack(self.pool, own, CONTEXT), in_stack(pairs.pool, pairs.heads, CONTEXT)
        order = own.argsort(kind="stable")
        row = order.take(own[order].searchsorted(strata), mode="clip")
        return pairs, CELL.of(pairs.keys), row, own[row] == strata


def _periods(totals: Cells) -> Ints:
    return 2 * ERA * totals.pool + PERIOD.of(totals.heads)


def _without(calendar: Calendar, totals: Cells, exclude: Ints, compared: Flags) -> tuple[Calendar, Cells]:
    """The days and the strata that are left. `compared` is by pool."""
    period, days = _periods(totals), ~calendar.left_out(exclude)
    kept = np.isin(period, calendar.periods[days])
    if compared.any():
        kept &= ~compared[totals.pool] | (ELIGIBLE.of(totals.heads) != UNCOMPARED)
        days &= np.isin(calendar.periods, period[kept])
    columns = calendar.days, calendar.counts, calendar.periods, calendar.blocks
    return Calendar(*(each[days] for each in columns)), totals.only(kept)
