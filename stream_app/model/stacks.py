"""Solves many pools' problems together.

A small pool's solve is mostly the overhead of its calls. So problems of one shape are stacked along a first axis, and
share those calls. No sum runs along that axis, so a pool gets the very same numbers in any company.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import Protocol, TypeVar

# A stack of matrices with more numbers than this would gain nothing, and take memory.
_MOST_CELLS = 100_000


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]:
        """That of its matrices."""


Problem = TypeVar("Problem", bound=Shaped)
Answer = TypeVar("Answer")


def in_stacks(solve: Callable[[list[Problem]], Iterable[Answer]], problems: Mapping[int, Problem]) -> dict[int, Answer]:
    by_shape, answers = defaultdict[tuple[int, ...], list[int]](list), dict[int, Answer]()
    for key, problem in problems.items():
        by_shape[problem.shape].append(key)
    for shape, keys in by_shape.items():
        most = _MOST_CELLS // prod(shape) + 1
        for start in range(0, len(keys), most):
            stack = keys[start : start + most]
            answers.update(zip(stack, solve([problems[key] for key in stack]), strict=True))
    return answers
