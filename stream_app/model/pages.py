"""Sums over pages, which are rows of distinct line indexes padded with -1."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from stream_app.model.arrays import Floats, Ints, sum_by

_PAIRS_AT_ONCE = 1 << 20


def line_sums(pages: Ints, weights: Floats, dim: int) -> Floats:
    """Per line, the sum of `weights` over the pages that have it."""
    return sum_by(pages.ravel() + 1, weights.repeat(pages.shape[1]), dim + 1)[1:]


def pair_sums(pages: Ints, weights: Floats, dim: int) -> Floats:
    """Per pair of lines, the sum of `weights` over the pages that have both."""
    sums = np.zeros(pair_cells(dim))
    for rows, cells in pairs_on(pages):
        sums += sum_by(cells.ravel(), np.tile(weights[rows], len(cells)), len(sums))
    sums[0] = 0
    square = sums.take(pair_table(np.arange(dim)))
    np.fill_diagonal(square, line_sums(pages, weights, dim))
    return square


def pair_cells(dim: int) -> int:
    """Each pair of lines has a cell, which stays the same as lines are added. Cell 0 stands for no pair."""
    return dim * (dim - 1) // 2 + 1


def pair_table(lines: Ints) -> Ints:
    """The cell of each of these lines with each other."""
    table = _cell(lines[:, None], lines)
    np.fill_diagonal(table, 0)
    return table


def pairs_on(pages: Ints) -> Iterator[tuple[slice, Ints]]:
    """The cells of the pairs on these pages, some pages at a time, with a column per page."""
    first, second = _positions(pages.shape[1])
    if len(first):
        step = _PAIRS_AT_ONCE // len(first) + 1
        for start in range(0, len(pages), step):
            columns = np.ascontiguousarray(pages[start : start + step].T)
            yield slice(start, start + step), _cell(columns[first], columns[second])


def _cell(one: Ints, other: Ints) -> Ints:
    low, high = np.minimum(one, other), np.maximum(one, other, dtype=np.int32)
    cells: Ints = ((high * (high - 1) >> 1) + low + 1) * (low >= 0)
    return cells


@cache
def _positions(width: int) -> tuple[Ints, Ints]:
    return np.triu_indices(width, 1)
