"""Sums over pages, which are rows of distinct line indexes padded with -1."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.arrays import Floats, Ints, sum_by

_PAIRS_AT_ONCE = 1 << 20
_SHORT = 4
# The highest line whose square fits.
_MOST_IN_16_BITS = 181


def line_sums(pages: Ints, weights: Floats, dim: int) -> Floats:
    """Per line, the sum of `weights` over the pages that have it."""
    return sum_by(np.add(pages.ravel(), 1, dtype=np.intp), weights.repeat(pages.shape[1]), dim + 1)[1:]


def pair_sums(pages: Ints, weights: Floats, dim: int) -> Floats:
    """Per pair of lines, the sum of `weights` over the pages that have both."""
    sums = np.zeros(pair_cells(dim))
    for cells, own in pairs_on(pages, weights):
        sums += sum_by(cells.ravel(), np.tile(own, len(cells)), len(sums))
    square = sums.take(pair_table(np.arange(dim)))
    np.fill_diagonal(square, line_sums(pages, weights, dim))
    return square


def pair_cells(dim: int) -> int:
    """Each pair of lines has a cell, which stays the same as lines are added. Cell 0 stands for no pair."""
    return dim * (dim - 1) // 2 + 1


def pair_table(lines: Ints) -> Ints:
    """The cell of each of these lines with each other."""
    size = 1 << int(lines.max(initial=0)).bit_length()
    return _pair_table(size).take(lines, axis=0).take(lines, axis=1)


def pairs_on(pages: Ints, values: NDArray[Any]) -> Iterator[tuple[Ints, NDArray[Any]]]:
    """Some pages at a time: the cells of their pairs, with a column per page, and those pages' `values`."""
    for rows, columns in _by_length(pages):
        first, second = upper_triangle(len(columns), 1)
        if len(first):
            step, own = _PAIRS_AT_ONCE // len(first) + 1, values[rows]
            for start in range(0, len(own), step):
                some = columns[:, start : start + step]
                yield _cell(some[first], some[second]), own[start : start + step]


upper_triangle = cache(np.triu_indices)


@cache
def _pair_table(size: int) -> Ints:
    lines = np.arange(size, dtype=np.int16)
    table = _cell(lines[:, None], lines)
    np.fill_diagonal(table, 0)
    return table


def _by_length(pages: Ints) -> Iterator[tuple[Ints | slice, Ints]]:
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
