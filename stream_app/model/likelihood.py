"""The likelihood of the lines' weights, by epoch and context, with base rates taken out.

Pages are compared only with others of their run: their eligible set, their context, and three hours or a few days.
So a base rate that moves, or differs by context, is not credited to whichever line was popular then or there.
Giving each run its own intercept is the same as centring lines and rewards within it (Frisch-Waugh-Lovell):

    xx = sum over pages of fade (x - mean x)(x - mean x)' scale^2 / variance
    xr = sum over pages of fade (x - mean x)(r - mean r) scale / variance

where x has a 1 for each line of the page, r is its reward, and the variance is that of r within runs.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Floats, Ints, number_runs, ratio, run_starts, starts_of, sum_by
from stream_app.model.evidence import Evidence
from stream_app.model.pages import take_chance_pairs
from stream_app.model.priors import PRIORS
from stream_app.model.tally import PART, UNCOMPARED

_ROUNDING, _NEGLIGIBLE = 1e-12, 1e-9
_TABLE_CELLS = 6_000_000


class Conversion(NamedTuple):
    """The part of the reward that says only whether there was any. The rest says how much."""

    xr: Floats
    """By epoch and line."""
    noise: float
    """Its share of the reward's variance."""


@dataclass(frozen=True)
class Likelihood:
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
        self.table = table[begins]
        self.pages, self.sums, self.squares = map(self.total, (evidence.pages, evidence.sums, evidence.squares))
        self.freedom = self.pages - self.total(weights * evidence.pages) / self.pages
        """Each run's degrees of freedom: its pages, less the one that its mean takes."""
        self.variation = self.squares - self.sums**2 / self.pages

    def total(self, by_row: Floats) -> Floats:
        return sum_by(self.of_row, self._weights * by_row)

    @property
    def vary(self) -> bool:
        """Less variation than this is rounding, or too small a number to square again."""
        return bool(self.freedom.sum() >= 0.5 and self.variation.sum() > max(_ROUNDING * self.squares.sum(), 1e-200))

    @cached_property
    def lines(self) -> "LineSums":
        pages, sums = self._evidence.line_pages_and_sums(self.of_row, len(self.pages), self._weights)
        shares = pages / self.pages[:, None]
        return LineSums(pages, shares, pages * (1 - shares).clip(0), sums - shares * self.sums[:, None])

    def by_table(self, values: Floats, tables: int) -> Floats:
        starts, sums = starts_of(self.table), np.zeros((tables, values.shape[1]))
        sums[self.table[starts]] = np.add.reduceat(values, starts)
        return sums


class LineSums(NamedTuple):
    """By run and line."""

    pages: Floats
    shares: Floats
    xx: Floats
    """The centred sum of squares of the line's indicator."""
    xr: Floats
    """The centred sum of its products with the reward."""


def likelihood_of(
    evidence: Evidence, fade: Floats, by_day: Ints | None = None, levelled: bool = True
) -> Likelihood | None:
    """`fade` is each day's weight, and `by_day` its epoch if not the usual. None until rewards have varied in a run."""
    dim, weights = evidence.dim, fade[evidence.day]
    contexts, context = evidence.contexts
    kept_apart = len(contexts) if evidence.pairs_by_context else 1
    if by_day is None:
        by_day = _epochs(evidence, most_epochs(evidence))
    epoch = by_day[evidence.day]
    epochs = int(epoch.max()) + 1
    # There is a table for each epoch and context. Where contexts share their counts of pairs, so many share a square.
    table, tables, sharing = epoch * len(contexts) + context, epochs * len(contexts), len(contexts) // kept_apart
    faded, faded_twice = (sum_by(epoch, each * evidence.pages) for each in (weights, weights**2))
    runs = Runs(evidence, table, weights)
    # Days on which everyone saw one page, as after shipping it, must not move the scale that the weights are in.
    block = evidence.block[evidence.day]
    compared = sum_by(block, (runs.lines.xx.sum(axis=1) > _NEGLIGIBLE * runs.pages)[runs.of_row] * 1.0)
    alike = ((compared == 0) & (sum_by(block, evidence.pages) > PRIORS.run_observations))[block]
    if alike.any() and not alike.all():
        weights = np.where(alike, _NEGLIGIBLE * weights, weights)
        runs = Runs(evidence, table, weights)
    if not runs.vary:
        return None
    scale = scale_of(evidence, weights)
    precision = scale**2 * runs.freedom.sum() / runs.variation.sum()

    level: Floats = np.ones(tables // sharing)
    if levelled:
        level = _levels(evidence, weights, runs, table // sharing, len(level), precision, scale)
    xr = runs.by_table(runs.lines.xr, tables) * (precision / scale)
    diagonal = runs.by_table(runs.lines.xx, tables) * precision * level.repeat(sharing)[:, None]
    xx = evidence.pair_pages(table // sharing, len(level), weights)
    take_chance_pairs(xx, runs.table // sharing, runs.lines.pages / np.sqrt(runs.pages)[:, None])
    xx *= precision * level[:, None, None]
    xx.reshape(len(xx), -1)[:, :: dim + 1] = diagonal.reshape(len(xx), sharing, dim).sum(axis=1)
    return Likelihood(
        scale,
        precision,
        contexts,
        by_day,
        faded,
        faded_twice / faded,
        xx.reshape(epochs, kept_apart, dim, dim),
        xr.reshape(epochs, -1, dim),
        diagonal.reshape(epochs, -1, dim),
        level.reshape(epochs, -1),
        _conversion(evidence, weights, runs, runs.table // len(contexts), precision, scale),
    )


def most_epochs(evidence: Evidence) -> int:
    """As many as the tables have room for."""
    dim, contexts = evidence.dim, len(evidence.contexts[0])
    return max(2, _TABLE_CELLS // (dim * max(dim * (contexts if evidence.pairs_by_context else 1), contexts)))


def scale_of(evidence: Evidence, weights: Floats) -> float:
    return float(_scales(evidence, weights, np.zeros_like(evidence.day), 1)[0])


def _conversion(
    evidence: Evidence, weights: Floats, runs: Runs, epoch: Ints, precision: float, scale: float
) -> Conversion | None:
    """`xr` again, for a reward that is the mean amount wherever the real one is not zero. `epoch` is by run."""
    converted = runs.total(sum_by(evidence.cell_row, evidence.cell_pages * abs(evidence.cell_sign)))
    amount = (runs.sums.sum() + evidence.centre * runs.pages.sum()) / (converted.sum() or 1)
    noise = float(amount**2 * (converted - converted**2 / runs.pages).sum() / runs.variation.sum())
    if not PRIORS.least_part < noise < 1 - PRIORS.least_part:
        return None
    xr = evidence.line_conversions(runs.of_row, len(runs.pages), weights) - runs.lines.shares * converted[:, None]
    return Conversion(np.add.reduceat(xr, starts_of(epoch)) * (amount * precision / scale), noise)


def _epochs(evidence: Evidence, most: int) -> Ints:
    """Numbers the days in at most `most` runs of spans. The latest are short, so a change is seen soon."""
    if evidence.day_counts.sum() < PRIORS.epoch_observations:
        return np.zeros(len(evidence.days), np.intp)
    first = starts_of(evidence.span)
    doublings = np.log2(1 + evidence.age[np.append(first[1:], len(evidence.span)) - 1])
    begins = run_starts(
        (doublings * min(PRIORS.epochs_per_doubling, (most - 0.1) / max(doublings[0], 1))).astype(np.intp)
    )
    # An epoch with few observations joins the one before it.
    fills = evidence.day_counts[::-1].cumsum()[::-1][first[begins]] // PRIORS.epoch_observations
    begins[begins] = fills > np.append(fills[1:], 0)
    begins[0] = True
    return number_runs(begins)[evidence.span]


def _levels(
    evidence: Evidence, weights: Floats, runs: Runs, groups: Ints, count: int, precision: float, scale: float
) -> Floats:
    """Each group's scale against the usual one. Where conversions are commoner, effects and noise grow with them.

    If both are `level` times the usual, a group's `xx` is multiplied by `level`, and its `xr` stays as it is.
    A row counts by the information in a page of it, and a group of few pages is pulled toward a level of 1.
    """
    information = runs.lines.xx @ ratio(np.ones(evidence.dim), runs.lines.xx.sum(axis=0) + 1) / runs.pages
    pages, prior_pages = sum_by(groups, weights * evidence.pages, count), PRIORS.level_conversions / precision
    usual = pages @ _scales(evidence, weights, groups, count) / pages.sum() if count > 1 else scale
    own = _scales(evidence, weights * information[runs.of_row], groups, count)
    return ratio(pages * own / usual + prior_pages, pages + prior_pages)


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
