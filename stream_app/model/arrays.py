"""The kinds of array that the model passes around, and small operations on them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]

# Counting into an array beats sorting until the array is about this many times the size of the input.
_DENSE_RATIO = 6


def sum_by(groups: Ints, values: Floats | Ints, count: int = 0) -> Floats:
    """The sum of each group's values, for at least `count` groups."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def ratio(above: Floats, below: Floats) -> Floats:
    """Zero where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)


def run_starts(*columns: NDArray[Any]) -> Flags:
    """A mask of the rows that differ from the row before in any of these columns."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def number_runs(begins: Flags) -> Ints:
    """Numbers the runs from 0, given where each begins."""
    numbers: Ints = begins.cumsum() - 1
    return numbers


def starts_of(values: Ints) -> Ints:
    return run_starts(values).nonzero()[0]


def group(codes: Ints, bound: int) -> tuple[Ints, Ints]:
    """The distinct codes in order, and each code's place among them. Codes lie in `range(bound)`."""
    if bound > _DENSE_RATIO * len(codes) + 4_096:
        return np.unique(codes, return_inverse=True)
    seen = np.zeros(bound, bool)
    seen[codes] = True
    distinct = seen.nonzero()[0]
    place = np.empty(bound, np.intp)
    place[distinct] = np.arange(len(distinct))
    return distinct, place.take(codes)


def count(codes: Ints, bound: int) -> tuple[Ints, Ints]:
    """The distinct codes in order, and how often each occurs."""
    if bound > _DENSE_RATIO * len(codes) + 4_096:
        return np.unique(codes, return_counts=True)
    counts = np.bincount(codes)
    distinct = (counts > 0).nonzero()[0]
    return distinct, counts[distinct]


def rounded(values: Floats) -> list[Any]:
    """As lists, to five figures of the largest. That is plenty where there may be thousands of them."""
    digits = 4 - int(np.floor(np.log10(abs(values).max(initial=0) or 1)))
    lists: list[Any] = values.round(min(digits, 300)).tolist()
    return lists
