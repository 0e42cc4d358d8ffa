"""The likelihood of the lines' weights, by epoch and context, with base rates taken out.

Pages are compared only with others of their run: their eligible set, their context, and three hours or a few days.
So a base rate that moves, or differs by context, is not credited to whichever line was popular then or there.
Giving each run its own intercept is the same as centring lines and rewards within it (Frisch-Waugh-Lovell):

    xx = sum over pages of fade (x - mean x)(x - mean x)' scale^2 / variance
    xr = sum over pages of fade (x - mean x)(r - mean r) scale / variance

where x has a 1 for each line of the page, r is its reward, and the variance is that of r within runs.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints, number_runs, ratio, run_starts, starts_of, sum_by, sum_runs
from stream_app.model.calendar import sum_after
from stream_app.model.evidence import Evidence
from stream_app.model.pages import take_chance_pairs
from stream_app.model.priors import PRIORS
from stream_app.model.stacks import Owners
from stream_app.model.tally import PART, UNCOMPARED

_ROUNDING, _NEGLIGIBLE = 1e-12, 1e-9
_TABLE_CELLS = 6_000_000


class Conversion(NamedTuple):
    """The part of the reward that says only whether there was any. The rest says how much."""

    xr: Floats
    """By epoch and line."""
    noise: float
    """Its share of the reward's variance."""


class Likelihood(NamedTuple):
    """The likelihood of weights w, in units of `scale`, is exp(xr w - w xx w / 2). Epochs come oldest first."""

    scale: float
    precision: float
    """Of one reward, in units of the scale."""
    contexts: Ints
    epoch: Ints
    """By day of the evidence."""
    pages: Floats
    """By epoch, faded."""
    fade: Floats
    """By epoch, the weight that its observations have been given."""
    xx: Floats
    """By epoch, context, line and line. In a large pool, all contexts share one table."""
    xr: Floats
    """By epoch, context and line."""
    diagonal: Floats
    """That of `xx`, but always by context."""
    level: Floats
    """By epoch and context, as `xx`: how large effects are there, against the usual."""
    conversion: Conversion | None
    """None unless both parts of the reward vary."""

    def parts(self) -> list[tuple[Floats, float, float]]:
        """For each part of the reward: its `xr` by epoch, its share of the noise, and the size of its effects.

        Whether a visitor converts is far less noisy than by how much, so the two are fitted apart.
        """
        xr = self.xr.sum(axis=1)
        if not (part := self.conversion):
            return [(xr, 1.0, 1.0)]
        return [(part.xr, part.noise, 1.0), (xr - part.xr, 1 - part.noise, PRIORS.amount_size)]

    def residuals(self, weights: Floats) -> Floats:
        """What `weights` leave unexplained of `xr`."""
        explained = self.xx @ weights
        if explained.shape != self.xr.shape:
            explained = explained * ratio(self.diagonal, self.diagonal.sum(axis=1, keepdims=True))
        return self.xr - explained

    def pooled_xx(self, memory: Floats) -> Floats:
        """Over all contexts, with each epoch weighed by `memory`, or by each of its rows."""
        dim = self.xr.shape[-1]
        xx = memory.repeat(self.xx.shape[1], axis=-1) @ self.xx.reshape(-1, dim * dim)
        return xx.reshape(*memory.shape[:-1], dim, dim)


class Runs:
    """The sets of pages that are compared with each other, and their weighted sums. No run crosses a table."""

    def __init__(self, evidence: Evidence, table: Ints, weights: Floats) -> None:
        """`table` and `weights` are by row of the evidence. Runs are in the order of the tables."""
        self._evidence, self._weights = evidence, weights
        # The parts of a busy day each have runs of their own. Those of a quiet day are in one run.
        kind, day = (table * (UNCOMPARED + 1) + evidence.eligible << PART.bits) + evidence.part, evidence.day
        order = np.lexsort((day, kind))
        table, kind, pages = table[order], kind[order], evidence.pages[order]
        before, begins = pages.cumsum() - pages, run_starts(kind)
        before -= np.maximum.accumulate(before * begins)
        new_day = run_starts(kind, day[order])
        begins[new_day] |= run_starts((before[new_day] // PRIORS.run_observations).astype(np.intp))
        self.of_row = np.empty(len(order), np.intp)
        self.of_row[order] = number_runs(begins)
        self.table, self.pool = table[begins], evidence.pool[order[begins]]
        self.pages, self.sums, self.squares = map(self.total, (evidence.pages, evidence.sums, evidence.squares))
        self.freedom = self.pages - self.total(weights * evidence.pages) / self.pages
        """Each run's degrees of freedom: its pages, less the one that its mean takes."""
        self.variation = self.squares - self.sums**2 / self.pages

    def total(self, by_row: Floats) -> Floats:
        return sum_by(self.of_row, self._weights * by_row)

    def by_pool(self, by_run: Floats) -> Floats:
        return sum_by(self.pool, by_run, self._evidence.pools)

    @cached_property
    def lines(self) -> "LineSums":
        pages, sums = self._evidence.line_pages_and_sums(self.of_row, len(self.pages), self._weights)
        shares = pages / self.pages[:, None]
        return LineSums(pages, shares, pages * (1 - shares).clip(0), sums - shares * self.sums[:, None])


class LineSums(NamedTuple):
    """By run and line."""

    pages: Floats
    shares: Floats
    xx: Floats
    """The centred sum of squares of the line's indicator."""
    xr: Floats
    """The centred sum of its products with the reward."""


def likelihoods_of(evidence: Evidence, by_day: Ints | None = None) -> list[Likelihood | None]:
    """For each pool of a stack. None until rewards have varied in a run.

    A timeline gives its own epochs `by_day`. Nothing in it is faded or levelled.
    """
    if not (evidence.dim and len(evidence.day)):
        return [None] * evidence.pools
    dim, is_timeline = evidence.dim, by_day is not None
    weights = np.ones(len(evidence.day)) if is_timeline else evidence.fade[evidence.day]
    tables = _Tables(evidence, _epochs(evidence, most_epochs(evidence)) if by_day is None else by_day)
    faded, faded_twice = (sum_by(tables.by_day[evidence.day], each * evidence.pages) for each in (weights, weights**2))
    weights, runs = _compared_runs(evidence, tables.of_row, weights)
    freedom, variation = runs.by_pool(runs.freedom), runs.by_pool(runs.variation)
    # Less variation than this is rounding, or too small a number to square again.
    varies = (freedom >= 0.5) & (variation > np.maximum(_ROUNDING * runs.by_pool(runs.squares), 1e-200))
    if not varies.any():
        return [None] * evidence.pools
    variation, scale = np.where(varies, variation, np.inf), scale_of(evidence, weights)
    precision = scale**2 * freedom / variation
    gain = ratio(precision, scale)

    squares = tables.squares
    level: Floats = np.ones(len(squares.pool))
    if not is_timeline:
        level = _levels(evidence, weights, runs, tables.square[tables.of_row], squares, precision, scale)
    xr, diagonal = (sum_runs(runs.table, each, len(tables.square)) for each in (runs.lines.xr, runs.lines.xx))
    xr *= gain[tables.owners.pool, None]
    factor = precision[squares.pool] * level
    diagonal *= factor[tables.square, None]
    # Off the diagonal, centring takes from the counts of pairs what chance would give.
    xx = evidence.pair_pages(tables.square[tables.of_row], squares, weights)
    take_chance_pairs(xx, tables.square[runs.table], runs.lines.pages / np.sqrt(runs.pages)[:, None])
    xx *= factor[:, None, None]
    xx.reshape(len(xx), -1)[:, :: dim + 1] = sum_runs(tables.square, diagonal, len(xx))
    conversions = _conversions(evidence, weights, runs, tables, variation, gain)

    found: list[Likelihood | None] = [None] * evidence.pools
    fade, scales, precisions = faded_twice / faded, scale.tolist(), precision.tolist()
    for pool in varies.nonzero()[0].tolist():
        epochs, own, its_squares = (each.slices[pool] for each in (tables.epochs, tables.owners, squares))
        count = epochs.stop - epochs.start
        found[pool] = Likelihood(
            scales[pool],
            precisions[pool],
            evidence.contexts[0][evidence.context_owners.slices[pool]],
            tables.by_day[evidence.day_owners.slices[pool]] - epochs.start,
            faded[epochs],
            fade[epochs],
            xx[its_squares].reshape(count, -1, dim, dim),
            xr[own].reshape(count, -1, dim),
            diagonal[own].reshape(count, -1, dim),
            level[its_squares].reshape(count, -1),
            conversions.get(pool),
        )
    return found


class _Tables:
    """There is a table for each epoch and context of each pool, and a square of pairs for each table or each epoch."""

    def __init__(self, evidence: Evidence, by_day: Ints) -> None:
        self.by_day, contexts = by_day, evidence.context_owners
        self.epochs = Owners.counting(evidence.day_owners.pool[run_starts(by_day)], evidence.pools)
        self.owners, widths = Owners((self.epochs.sizes * contexts.sizes).tolist()), contexts.sizes[self.epochs.pool]
        self.of_row = (widths.cumsum() - widths - contexts.starts[self.epochs.pool])[by_day[evidence.day]]
        self.of_row += evidence.contexts[1]
        self.epoch = np.arange(len(widths)).repeat(widths)
        """Of each table."""
        self.square, self.squares = (
            (np.arange(len(self.epoch)), self.owners) if evidence.pairs_by_context else (self.epoch, self.epochs)
        )


def most_epochs(evidence: Evidence) -> Ints:
    """By pool, as many as the tables have room for."""
    dim, contexts = evidence.dim, np.maximum(evidence.context_owners.sizes, 1)
    cells = dim * (dim * contexts if evidence.pairs_by_context else np.maximum(dim, contexts))
    most: Ints = np.maximum(2, _TABLE_CELLS // cells)
    return most


def scale_of(evidence: Evidence, weights: Floats) -> Floats:
    """By pool."""
    return _scales(evidence, weights, evidence.pool, evidence.pools)


def _compared_runs(evidence: Evidence, table: Ints, weights: Floats) -> tuple[Floats, Runs]:
    """Days on which everyone saw one page, as after shipping it, must not move the scale that the weights are in."""
    runs, block = Runs(evidence, table, weights), evidence.block[evidence.day]
    compared = sum_by(block, (runs.lines.xx.sum(axis=1) > _NEGLIGIBLE * runs.pages)[runs.of_row])
    alike = ((compared == 0) & (sum_by(block, evidence.pages) > PRIORS.run_observations))[block]
    if alike.any() and (alike := alike & (evidence.total(1.0 - alike) > 0)[evidence.pool]).any():
        weights = np.where(alike, _NEGLIGIBLE * weights, weights)
        runs = Runs(evidence, table, weights)
    return weights, runs


def _conversions(
    evidence: Evidence, weights: Floats, runs: Runs, tables: _Tables, variation: Floats, gain: Floats
) -> dict[int, Conversion]:
    """By pool: `xr` again, for a reward that is the mean amount wherever the real one is not zero."""
    converted = runs.total(sum_by(evidence.cell_row, evidence.cell_pages * abs(evidence.cell_sign)))
    amount = ratio(runs.by_pool(runs.sums) + evidence.centre * runs.by_pool(runs.pages), runs.by_pool(converted))
    noise = amount**2 * runs.by_pool(converted - converted**2 / runs.pages) / variation
    if not (pools := ((PRIORS.least_part < noise) & (noise < 1 - PRIORS.least_part)).nonzero()[0].tolist()):
        return {}
    xr = evidence.line_conversions(runs.of_row, len(runs.pages), weights) - runs.lines.shares * converted[:, None]
    xr = sum_runs(tables.epoch[runs.table], xr, len(tables.epochs.pool)) * (amount * gain)[tables.epochs.pool, None]
    return {pool: Conversion(xr[tables.epochs.slices[pool]], float(noise[pool])) for pool in pools}


def _epochs(evidence: Evidence, most: Ints) -> Ints:
    """Numbers each pool's days in at most `most` runs of spans. The latest are short, so a change is seen soon."""
    if evidence.day_owners.total(evidence.day_counts).max() < PRIORS.epoch_observations:
        return number_runs(run_starts(evidence.day_owners.pool))
    first = starts_of(evidence.span)
    pool = evidence.day_owners.pool[first]
    doublings = np.log2(1 + evidence.age[np.append(first[1:], len(evidence.span)) - 1])
    oldest = np.maximum(doublings[pool.searchsorted(pool)], 1)
    begins = run_starts(
        (doublings * np.minimum(PRIORS.epochs_per_doubling, (most[pool] - 0.1) / oldest)).astype(np.intp), pool
    )
    # An epoch with few observations joins the one before it.
    fills = (evidence.day_counts + sum_after(evidence.days, evidence.day_counts))[
        first[begins]
    ] // PRIORS.epoch_observations
    is_first = run_starts(pool[begins])
    begins[begins] = is_first | (fills > np.append((fills * ~is_first)[1:], 0))
    return number_runs(begins)[evidence.span]


def _levels(
    evidence: Evidence, weights: Floats, runs: Runs, groups: Ints, owners: Owners, precision: Floats, scale: Floats
) -> Floats:
    """Each group's scale against its pool's usual one. Where conversions are commoner, effects and noise grow too.

    If both are `level` times the usual, a group's `xx` is multiplied by `level`, and its `xr` stays as it is.
    A row counts by the information in a page of it, and a group of few pages is pulled toward a level of 1.
    """
    count, known = len(owners.pool), sum_runs(runs.pool, runs.lines.xx, evidence.pools)
    information = np.vecdot(runs.lines.xx, 1 / (known + 1)[runs.pool]) / runs.pages
    pages, usual = sum_by(groups, weights * evidence.pages, count), scale
    if owners.sizes.max() > 1:
        mean = ratio(owners.total(pages * _scales(evidence, weights, groups, count)), owners.total(pages))
        usual = np.where(owners.sizes > 1, mean, scale)
    own = _scales(evidence, weights * information[runs.of_row], groups, count)
    prior_pages = ratio(np.full(evidence.pools, PRIORS.level_conversions), precision)[owners.pool]
    return ratio(ratio(pages * own, usual[owners.pool]) + prior_pages, pages + prior_pages)


def _scales(evidence: Evidence, weights: Floats, groups: Ints, count: int) -> Floats:
    """Per group of rows, about half the mean distance of a reward from the mean.

    Effects are sized against that. For rare conversions it is their rate, but it suits any sign or offset too.
    """
    weights, cells = weights[evidence.cell_row], 3 * groups[evidence.cell_row] + evidence.cell_sign + 1
    pages, sums, squares = (
        sum_by(cells, weights * each, 3 * count).reshape(count, 3).T
        for each in (evidence.cell_pages, evidence.cell_sums, evidence.cell_squares)
    )
    total = pages.sum(axis=0)
    mean = ratio(sums.sum(axis=0), total)
    variation = squares - 2 * mean * sums + pages * mean**2
    # A root would magnify the rounding that is left where all rewards are alike.
    distances = np.sqrt(pages * variation * (variation > _ROUNDING * abs(squares)))
    return ratio(distances.sum(axis=0), 2 * total)
