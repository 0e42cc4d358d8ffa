"""Works on many pools at once.

A small pool's solve is mostly the overhead of its calls, so pools of one shape form a *stack* and share those calls.
Arrays that have the same size in each pool get a first axis, with a place for each. Others lie end to end, and have
`Owners`. One pool is a stack of one. No sum depends on another pool, so each gets the very same numbers in any company.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_app.arrays import Flags, Floats, Ints, sum_by, sum_runs

# A stack of matrices with more numbers than this would gain nothing, and take memory.
_MOST_CELLS = 100_000

Shape = tuple[int, *tuple[Hashable, ...]]
"""A number of lines, and whatever else the pools of a stack must share."""
Problem = TypeVar("Problem")
Answer = TypeVar("Answer")
_Array = TypeVar("_Array", bound=NDArray[Any])
_Columns = TypeVar("_Columns", bound=tuple[Any, ...])


def stacks_of(problems: Iterable[Problem], shape: Callable[[Problem], Shape]) -> Iterator[list[Problem]]:
    by_shape = defaultdict[Shape, list[Problem]](list)
    for problem in problems:
        by_shape[shape(problem)].append(problem)
    for (lines, *_), alike in by_shape.items():
        most = _MOST_CELLS // max(lines, 1) ** 2 + 1
        yield from (alike[start : start + most] for start in range(0, len(alike), most))


def in_stacks(
    solve: Callable[[list[Problem]], Iterable[Answer | None]],
    problems: Mapping[int, Problem],
    shape: Callable[[Problem], Shape],
) -> dict[int, Answer]:
    """The answers of those that have one."""
    return {
        key: answer
        for keys in stacks_of(problems, lambda key: shape(problems[key]))
        for key, answer in zip(keys, solve([problems[key] for key in keys]), strict=True)
        if answer is not None
    }


def only(pools: Flags, stack: _Columns) -> _Columns:
    """Some pools of a named tuple whose fields are all by pool."""
    return stack if pools.all() else type(stack)(*(each[pools] for each in stack))


def joined(parts: Sequence[_Array]) -> _Array:
    """End to end, along the last axis."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)  # type: ignore[return-value]


class Owners:
    """Which pool each entry belongs to, where those of a stack lie end to end."""

    def __init__(self, sizes: list[int]) -> None:
        self.pools, self.sizes = len(sizes), np.array(sizes)
        self.slices = [slice(start, end) for start, end in pairwise([0, *accumulate(sizes)])]
        self.pool: Ints = np.arange(len(sizes)).repeat(self.sizes)

    @classmethod
    def of(cls, parts: Iterable[NDArray[Any]]) -> "Owners":
        return cls([*map(len, parts)])

    @classmethod
    def counting(cls, pool: Ints, pools: int) -> "Owners":
        return cls(np.bincount(pool, minlength=pools).tolist())

    @property
    def starts(self) -> Ints:
        starts: Ints = self.sizes.cumsum() - self.sizes
        return starts

    def split(self, values: _Array) -> list[_Array]:
        return [values[own] for own in self.slices]  # type: ignore[misc]

    def total(self, values: Floats | Ints | Flags) -> Floats:
        return sum_by(self.pool, values, self.pools)

    def total_rows(self, values: Floats) -> Floats:
        """As `total`, where an entry has a row of values."""
        return sum_runs(self.pool, values, self.pools)
