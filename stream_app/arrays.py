"""The kinds of array that the stages and the model pass around, and small operations on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]

# Counting into an array beats sorting until the array is about this many times the size of the input.
_DENSE_RATIO = 6
# Likewise looking up in a table, against searching.
_TABLE_RATIO = 30


def sum_by(groups: Ints, values: Floats | Ints | Flags, count: int = 0) -> Floats:
    """The sum of each group's values, for at least `count` groups."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def sum_runs(groups: Ints, rows: Floats, count: int) -> Floats:
    """The sum of each group's rows, where the `groups` never fall."""
    starts, sums = starts_of(groups), np.zeros((count, rows.shape[1]))
    sums[groups[starts]] = np.add.reduceat(rows, starts)
    return sums


def ratio(above: Floats, below: Floats) -> Floats:
    """Zero where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)


def any_in_row(flags: Flags) -> Flags:
    """NumPy's own is slow along short rows, such as pages."""
    found: Flags = np.logical_or.reduce(np.ascontiguousarray(flags.T))
    return found


def cells_of(groups: Ints, pages: Ints, lines: int) -> Ints:
    """A code for each page's group with each of its lines, in a row for each place on a page.

    Each group has `lines + 1` codes, of which the first is for padding.
    """
    cells: Ints = np.add(pages.T, np.multiply(groups, lines + 1, dtype=np.intp) + 1, order="C")
    return cells


def run_starts(first: NDArray[Any], *others: NDArray[Any]) -> Flags:
    """A mask of the rows that differ from the row before in any of these columns."""
    starts = np.empty(len(first), bool)
    starts[:1] = True
    np.not_equal(first[1:], first[:-1], out=starts[1:])
    for column in others:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def number_runs(begins: Flags) -> Ints:
    """Numbers the runs from 0, given where each begins."""
    numbers: Ints = begins.cumsum() - 1
    return numbers


def starts_of(values: Ints) -> Ints:
    return run_starts(values).nonzero()[0]


def run_lengths(starts: Ints, total: int) -> Ints:
    lengths = np.empty(len(starts), np.intp)
    lengths[:-1], lengths[-1:] = starts[1:], total
    lengths -= starts
    return lengths


def distinct(values: Ints) -> Ints:
    """In order. On the short arrays of a small pool, `np.unique` spends most of its time on its options."""
    values = values.copy()
    values.sort()
    return values[run_starts(values)]


def ranked(values: Ints) -> tuple[Ints, Ints]:
    """The distinct values in order, and each value's place among them."""
    order = values.argsort()
    values, places = values[order], np.empty(len(order), np.intp)
    begins = run_starts(values)
    places[order] = number_runs(begins)
    return values[begins], places


def group(codes: Ints, bound: int) -> tuple[Ints, Ints]:
    """As `ranked`, for codes that lie in `range(bound)`."""
    if _is_sparse(codes, bound):
        return ranked(codes)
    seen = np.zeros(bound, bool)
    seen[codes] = True
    present = seen.nonzero()[0]
    return present, places_in(present, codes, bound)


def places_in(present: Ints, codes: Ints, bound: int) -> Ints:
    """Each code's place among those that are `present`, which are sorted and lie in `range(bound)`."""
    if bound > _TABLE_RATIO * codes.size + 4_096:
        return present.searchsorted(codes)
    place = np.empty(bound, np.intp)
    place[present] = np.arange(len(present))
    return place.take(codes)


def count(codes: Ints, bound: int) -> tuple[Ints, Ints]:
    """The distinct codes in order, and how often each occurs."""
    if _is_sparse(codes, bound):
        codes = np.sort(codes)
        starts = starts_of(codes)
        return codes[starts], run_lengths(starts, len(codes))
    counts = np.bincount(codes)
    present = (counts > 0).nonzero()[0]
    return present, counts[present]


def count_and_sum(codes: Ints, bound: int, terms: Sequence[Floats]) -> tuple[Ints, Floats]:
    """As `count`, with the counts as a first row, and then a row for the sums of each of the `terms`."""
    codes, weights = codes.ravel(), (None, *(each.ravel() for each in terms))
    if bound > len(codes):
        present, places = group(codes, bound)
        return present, np.array([np.bincount(places, each) for each in weights], float)
    sums = np.array([np.bincount(codes, each) for each in weights], float)
    present = (sums[0] > 0).nonzero()[0]
    return present, sums.take(present, axis=1)


def _is_sparse(codes: Ints, bound: int) -> bool:
    return bound > _DENSE_RATIO * len(codes) + 4_096


def rounded(values: Floats) -> list[Any]:
    """As lists, to five figures of the largest. That is plenty where there may be thousands of them."""
    digits = 4 - int(np.floor(np.log10(abs(values).max(initial=0) or 1)))
    lists: list[Any] = values.round(min(digits, 300)).tolist()
    return lists
