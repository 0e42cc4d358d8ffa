"""Sums over pages, which are rows of distinct line indexes padded with -1."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.arrays import Floats, Ints, count, places_in, starts_of, sum_by
from stream_app.model.stacks import Owners, joined
from stream_app.model.tally import Cells, Keys, Tally

_PAIRS_AT_ONCE = 1 << 20
_SHORT = 4
# The highest line whose square fits.
_MOST_IN_16_BITS = 181


def line_sums(pages: Ints, weights: Floats, dim: int) -> Floats:
    """Per line, the sum of `weights` over the pages that have it."""
    sums = np.zeros(dim + 1)
    for rows, columns in by_length(pages):
        sums += sum_by(np.add(columns.ravel(), 1, dtype=np.intp), np.tile(weights[rows], len(columns)), dim + 1)
    return sums[1:]


def pair_sums(pages: Ints, weights: Floats, dim: int) -> Floats:
    """Per pair of lines, the sum of `weights` over the pages that have both."""
    sums = np.zeros(pair_cells(dim))
    for cells, own in pairs_on(pages, weights):
        sums += sum_by(cells.ravel(), np.tile(own, len(cells)), len(sums))
    sums[0] = 0
    square = sums.take(pair_table(np.arange(dim)))
    np.fill_diagonal(square, line_sums(pages, weights, dim))
    return square


def sum_by_line(heads: Keys, head: Ints, pages: Ints, dim: int, some: Ints, columns: Floats) -> tuple[Keys, Floats]:
    """The keys that are a head plus a line, and for each its pages and the sum of each column.

    `head` is each page's place among the `heads`. The `columns` are of `some` pages, and 0 for the rest.
    """
    bits = dim.bit_length()
    bound, offsets = len(heads.keys) << bits, (head << bits) + 1
    cells, counts = count(joined([(offsets[rows] + part).ravel() for rows, part in by_length(pages)]), bound)
    sums = np.zeros((1 + len(columns), len(cells)))
    sums[0], offsets = counts, offsets[some]
    for rows, part in by_length(pages.take(some, axis=0)) if len(some) and pages.size else ():
        at = places_in(cells, (offsets[rows] + part).ravel(), bound)
        for total, values in zip(sums[1:], np.concatenate([columns[:, rows]] * len(part), axis=1), strict=True):
            total += np.bincount(at, values, len(cells))
    line = (cells & (1 << bits) - 1) - 1
    if line.min(initial=0) < 0:
        cells, sums, line = cells[line >= 0], sums.compress(line >= 0, axis=1), line[line >= 0]
    return heads.cells(cells >> bits, line), sums


def sum_by_pair(heads: Keys, head: Ints, pages: Ints, dim: int) -> tuple[Keys, Floats]:
    """Likewise the keys that are a head plus a pair of lines, and for each its pages."""
    width, found = pair_cells(dim), Tally.empty(1)
    for cells, offsets in pairs_on(pages, head * width):
        codes, counts = count((offsets + cells).ravel(), len(heads.keys) * width)
        found.add(codes, counts.astype(float)[None])
    at = found.keys // width
    cell = found.keys - at * width
    if cell.min(initial=1) == 0:
        found.keep(cell > 0)
        at, cell = at[cell > 0], cell[cell > 0]
    return heads.cells(at, cell), found.values


def pair_cells(dim: int) -> int:
    """Each pair of lines has a cell, which stays the same as lines are added. Cell 0 stands for no pair."""
    return dim * (dim - 1) // 2 + 1


def pair_table(lines: Ints) -> Ints:
    """The cell of each of these lines with each other."""
    size = 1 << int(lines.max(initial=0)).bit_length()
    return _pair_table(size).take(lines, axis=0).take(lines, axis=1)


def pair_squares(sums: Floats, lines: Ints, owners: Owners) -> Floats:
    """From rows of sums by cell to squares by line. `lines` has a row for each of the `owners` of those rows."""
    squares = np.empty((len(sums), lines.shape[1], lines.shape[1]))
    for own, wanted in zip(owners.slices, lines, strict=True):
        sums[own].take(pair_table(wanted), axis=1, out=squares[own], mode="clip")
    return squares


def places_among(wanted: Ints, cells: Cells, lines: Ints) -> Ints:
    """The place of each cell's line among those of its pool. `wanted` has a row for each pool."""
    place = np.zeros((len(wanted), wanted.max(initial=0) + 1), np.intp)
    place[np.arange(len(wanted))[:, None], wanted] = np.arange(wanted.shape[1])
    places: Ints = place.take(lines + (cells.pool * place.shape[1]).repeat(cells.sizes) if len(wanted) > 1 else lines)
    return places


def take_chance_pairs(squares: Floats, square: Ints, roots: Floats) -> None:
    """Takes n_i n_j / n of each set of pages from its square, in place. `roots` has a row of n_i / sqrt(n) for each.

    Those are the pages that two lines would share if they were independent. The sets are in the order of `square`.
    """
    starts = starts_of(square)
    for at, (start, end) in zip(square[starts].tolist(), pairwise([*starts.tolist(), len(square)]), strict=True):
        # The product of a matrix with its own transpose takes half of the time.
        own = roots[start:end]
        squares[at] -= own.T @ own


@cache
def _pair_table(size: int) -> Ints:
    lines = np.arange(size, dtype=np.int16)
    table = _cell(lines[:, None], lines)
    np.fill_diagonal(table, 0)
    return table


def by_length(pages: Ints) -> Iterator[tuple[Ints | slice, Ints]]:
    """Which pages have about the same length, and those pages as columns, so that a long one does not slow the rest."""
    if pages.shape[1] <= _SHORT or pages[:, -1].min(initial=0) >= 0:
        yield slice(None), np.ascontiguousarray(pages.T)
        return
    rows, width = np.arange(len(pages)), _SHORT
    while len(rows):
        longer = pages[:, width:].max(axis=1, initial=-1) >= 0
        if not longer.all():
            yield rows[~longer], np.ascontiguousarray(pages[~longer, :width].T)
        rows, pages, width = rows[longer], pages[longer], 2 * width


def pairs_on(pages: Ints, values: NDArray[Any]) -> Iterator[tuple[Ints, NDArray[Any]]]:
    """Some pages at a time: the cells of their pairs, with a column per page, and those pages' `values`."""
    for rows, columns in by_length(pages):
        first, second = _positions(len(columns))
        if len(first):
            step, own = _PAIRS_AT_ONCE // len(first) + 1, values[rows]
            for start in range(0, len(own), step):
                some = columns[:, start : start + step]
                yield _cell(some[first], some[second]), own[start : start + step]


def _cell(one: Ints, other: Ints) -> Ints:
    low, high = np.minimum(one, other), np.maximum(one, other)
    high = high.astype(np.int32 if high.max(initial=0) > _MOST_IN_16_BITS else np.int16, copy=False)
    cells: Ints = high - 1
    cells *= high
    cells >>= 1
    cells += low
    cells += 1
    if low.min(initial=0) < 0:
        cells *= low >= 0
    return cells


@cache
def _positions(width: int) -> tuple[Ints, Ints]:
    return np.triu_indices(width, 1)
