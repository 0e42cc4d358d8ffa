"""Centred sums of lines and rewards, by epoch and context, as precisions.

Pages are compared only with others of their period and context. So a base rate that moves, or differs by
context, is not credited to whichever line was popular then or there.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Floats, Ints, ratio, sum_by
from stream_app.model.evidence import Evidence
from stream_app.model.tally import changes, number_runs, starts_of

# A period runs on until it has about this many observations, since each period's mean costs one of them.
_RUN_OBSERVATIONS = 40
_EPOCH_OBSERVATIONS = 300
_EPOCHS_PER_DOUBLING = 2.5
# With this many conversions, or the like, a table's own level counts for as much as the pool's.
_LEVEL_CONVERSIONS = 20
# A part of the reward with less than this share of its variance is not fitted apart.
_LEAST_PART = 0.03
_ROUNDING = 1e-12
_TABLE_CELLS = 6_000_000


class Conversion(NamedTuple):
    """The part of the reward that says only whether there was any. The rest says how much."""

    xr: Floats
    """By epoch and line."""
    noise: float
    """Its share of the reward's variance."""


@dataclass(frozen=True)
class Tables:
    """The likelihood of weights w, in units of `scale`, is exp(xr w - w xx w / 2). Epochs come oldest first."""

    scale: float
    contexts: Ints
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
    conversion: Conversion | None
    """None unless both parts of the reward vary."""

    def residuals(self, weights: Floats) -> Floats:
        """What `weights` leave unexplained of `xr`."""
        explained = self.xx @ weights
        if explained.shape != self.xr.shape:
            explained = explained * ratio(self.diagonal, self.diagonal.sum(axis=1, keepdims=True))
        return self.xr - explained

    def pooled(self, memory: Floats) -> tuple[Floats, Floats]:
        """`xx` and `xr` over all contexts, with each epoch weighed by `memory`."""
        dim = self.xr.shape[-1]
        xx = memory.repeat(self.xx.shape[1]) @ self.xx.reshape(-1, dim * dim)
        return xx.reshape(dim, dim), memory @ self.xr.sum(axis=1)


def tabulate(evidence: Evidence, fade: Floats) -> Tables | None:
    """`fade` is each day's weight. None until rewards have varied within a period."""
    dim, weights = evidence.dim, fade[evidence.day]
    contexts, context = np.unique(evidence.context, return_inverse=True)
    kept_apart = len(contexts) if evidence.pairs_by_context else 1
    epoch = _epochs(evidence, max(2, _TABLE_CELLS // (dim * max(dim * kept_apart, len(contexts)))))[evidence.day]
    epochs = int(epoch[-1]) + 1
    table = epoch * len(contexts) + context
    run, run_table = _runs(table, evidence.pages)

    pages, sums, squares, spent = (
        sum_by(run, weights * each)
        for each in (evidence.pages, evidence.sums, evidence.squares, weights * evidence.pages)
    )
    freedom = (pages - spent / pages).sum()
    variation = (squares - sums**2 / pages).sum()
    # Less than this is rounding, or too small a number to square again.
    if freedom < 0.5 or variation <= max(_ROUNDING * squares.sum(), 1e-200):
        return None
    scale = float(_scales(evidence, weights, np.zeros_like(table), 1)[0])
    precision = scale**2 * freedom / variation

    line_pages, line_sums = evidence.line_pages_and_sums(run, len(pages), weights)
    shares = line_pages / pages[:, None]
    spreads = line_pages * (1 - shares).clip(0)
    starts = starts_of(run_table)
    xr, diagonal = np.zeros((2, epochs * len(contexts), dim))
    xr[run_table[starts]] = np.add.reduceat(line_sums - shares * sums[:, None], starts) * (precision / scale)
    diagonal[run_table[starts]] = np.add.reduceat(spreads, starts) * precision

    together = len(contexts) // kept_apart
    teaching = (spreads @ ratio(np.ones(dim), spreads.sum(axis=0) + 1) / pages)[run]
    level = _levels(evidence, weights, teaching, table // together, epochs * kept_apart, _LEVEL_CONVERSIONS / precision)
    diagonal *= level.repeat(together)[:, None]

    conversion = None
    converted = sum_by(run, weights * sum_by(evidence.cell_row, evidence.cell_pages * abs(evidence.cell_sign)))
    amount = (sums.sum() + evidence.centre * pages.sum()) / (converted.sum() or 1)
    noise = float(amount**2 * (converted - converted**2 / pages).sum() / variation)
    if _LEAST_PART < noise < 1 - _LEAST_PART:
        by_run = evidence.line_conversions(run, len(pages), weights) - shares * converted[:, None]
        by_epoch = np.add.reduceat(by_run, starts_of(run_table // len(contexts)))
        conversion = Conversion(by_epoch * (amount * precision / scale), noise)

    xx = evidence.pair_pages(table // together, epochs * kept_apart, weights)
    square = run_table // together
    for start, end in pairwise([*starts_of(square).tolist(), len(square)]):
        xx[square[start]] -= shares[start:end].T @ line_pages[start:end]
    xx *= precision * level[:, None, None]
    xx.reshape(len(xx), -1)[:, :: dim + 1] = diagonal.reshape(len(xx), together, dim).sum(axis=1)
    faded = sum_by(epoch, weights * evidence.pages)
    return Tables(
        scale,
        contexts,
        faded,
        sum_by(epoch, weights**2 * evidence.pages) / faded,
        xx.reshape(epochs, kept_apart, dim, dim),
        xr.reshape(epochs, -1, dim),
        diagonal.reshape(epochs, -1, dim),
        conversion,
    )


def _epochs(evidence: Evidence, most: int) -> Ints:
    """Numbers the days in at most `most` runs of spans. The latest are short, so a change is seen soon."""
    first = starts_of(evidence.span)
    doublings = np.log2(1 + evidence.age[np.append(first[1:], len(evidence.span)) - 1])
    begins = changes((doublings * min(_EPOCHS_PER_DOUBLING, (most - 0.1) / max(doublings[0], 1))).astype(np.intp))
    # An epoch with few observations joins the one before it.
    fills = evidence.day_counts[::-1].cumsum()[::-1][first[begins]] // _EPOCH_OBSERVATIONS
    begins[begins] = fills > np.append(fills[1:], 0)
    begins[0] = True
    return number_runs(begins)[evidence.span]


def _runs(table: Ints, pages: Floats) -> tuple[Ints, Ints]:
    """Each row's run of periods, and each run's table. Runs are in the order of the tables."""
    order = table.argsort(kind="stable")
    table, pages = table[order], pages[order]
    before, begins = pages.cumsum() - pages, changes(table)
    before -= np.maximum.accumulate(before * begins)
    begins |= changes((before // _RUN_OBSERVATIONS).astype(np.intp))
    run = np.empty(len(order), np.intp)
    run[order] = number_runs(begins)
    return run, table[begins]


def _levels(evidence: Evidence, weights: Floats, teaching: Floats, groups: Ints, count: int, doubt: float) -> Floats:
    """Each group's scale against the usual one. Where conversions are commoner, effects and noise grow with them.

    A row counts by how much a page of it teaches. A group needs `doubt` pages to be half believed.
    """
    pages = sum_by(groups, weights * evidence.pages, count)
    usual = pages @ _scales(evidence, weights, groups, count) / pages.sum()
    own = _scales(evidence, weights * teaching, groups, count)
    return ratio(pages * own / usual + doubt, pages + doubt)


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
