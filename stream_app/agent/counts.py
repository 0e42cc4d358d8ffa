"""Sparse counts. A cell is known by its position among all joint values, the last variate varying fastest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
# Machine integers where they suffice, else Python's own, which numpy sorts and searches just the same.
Positions = NDArray[Any]

_WORD = 2**63 - 1


def position_type(cells: int) -> type:
    return np.int64 if cells < _WORD else object


def positions_of(columns: Sequence[NDArray[Any]], sizes: Sequence[int], length: int) -> Positions:
    """The position of each row, from one column of value indexes per variate."""
    positions: Positions = np.zeros(length, position_type(math.prod(sizes)))
    for run in _runs(sizes):
        word = np.zeros(length, np.int64)
        for variate in run:
            word *= sizes[variate]
            word += columns[variate]
        positions = positions * math.prod(sizes[variate] for variate in run) + word.astype(positions.dtype, copy=False)
    return positions


def columns_of(positions: Positions, sizes: Sequence[int]) -> list[NDArray[Any]]:
    """The inverse of `positions_of`, each column in the smallest type that holds it."""
    columns = []
    for run in reversed(list(_runs(sizes))):
        size = math.prod(sizes[variate] for variate in run) or 1
        positions, word = positions // size, (positions % size).astype(np.int64)
        for variate in reversed(run):
            word, column = np.divmod(word, sizes[variate])
            columns.append(column.astype(np.min_scalar_type(sizes[variate])))
    return columns[::-1]


def _runs(sizes: Sequence[int]) -> Iterator[range]:
    """Splits the variates into runs whose joint values fit a machine word, so that slow arithmetic is rare."""
    start, product = 0, 1
    for variate, size in enumerate(sizes):
        if product * size >= _WORD:
            yield range(start, variate)
            start, product = variate, 1
        product *= size
    yield range(start, len(sizes))


def _order(positions: Positions) -> NDArray[np.intp]:
    """`argsort`. Python's integers are slow to compare, so they are first sorted by their leading bits."""
    if positions.dtype != object or not len(positions):
        return np.argsort(positions)
    shift = max(0, int(positions.max()).bit_length() - 63)
    rough = np.argsort((positions >> shift).astype(np.int64), kind="stable")
    return rough[np.argsort(positions[rough], kind="stable")]


@dataclass(frozen=True, slots=True)
class Counts:
    """The cells that hold rows, by rising position."""

    positions: Positions
    counts: Ints

    @classmethod
    def gather(cls, positions: Positions, counts: Ints) -> Self:
        """Adds up the counts of equal positions, and leaves out empty cells."""
        held = np.flatnonzero(counts)
        order = held[_order(positions[held])]
        positions, counts = positions[order], counts[order]
        if not len(positions):
            return cls(positions, counts)
        starts = np.flatnonzero(np.append(True, positions[1:] != positions[:-1]))
        return cls(positions[starts], np.add.reduceat(counts, starts))

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        return cls.gather(
            np.concatenate([part.positions for part in parts]), np.concatenate([part.counts for part in parts])
        )

    def block(self, number: int, width: int) -> Floats:
        """The dense counts of positions `number * width` up to `(number + 1) * width`."""
        start = number * width
        low, high = self.positions.searchsorted(np.array((start, start + width), self.positions.dtype)).tolist()
        dense = np.zeros(width)
        dense[(self.positions[low:high] - start).astype(np.intp, copy=False)] = self.counts[low:high]
        return dense

    def blocks(self, numbers: Positions, width: int) -> Floats:
        """`block` for many numbers at once, a row each."""
        starts = numbers.astype(self.positions.dtype, copy=False) * width
        order = _order(starts)
        low, high = np.empty((2, len(starts)), np.intp)
        # Searching in order stays in the processor's cache.
        in_order = starts[order]
        low[order], high[order] = self.positions.searchsorted(in_order), self.positions.searchsorted(in_order + width)
        lengths = high - low
        rows = np.repeat(np.arange(len(starts)), lengths)
        cells = np.arange(len(rows)) + (low - np.cumsum(lengths) + lengths)[rows]
        dense = np.zeros((len(starts), width))
        dense[rows, (self.positions[cells] - starts[rows]).astype(np.intp, copy=False)] = self.counts[cells]
        return dense
