"""A context as one number: its place among all combinations of the variates' values."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from stream_app.arrays import Ints
from stream_app.settings.pool import OTHER

Variates = dict[str, tuple[str, ...]]


def context_code(variates: Variates, context: Mapping[str, str]) -> int:
    """The last variate varies fastest. A value that is missing or not declared is `other`."""
    code = 0
    for name, values in variates.items():
        value = context.get(name)
        code = code * len(values) + values.index(value if value in values else OTHER)
    return code


def combinations(variates: Variates) -> int:
    return context_code(variates, {}) + 1


def are_same(one: Variates, other: Variates) -> bool:
    """Their order counts too, since it gives the codes."""
    return list(one.items()) == list(other.items())


def context_recoding(old: Variates, new: Variates) -> Ints:
    """The new code of each old one."""
    return np.array([context_code(new, dict(zip(old, values, strict=True))) for values in product(*old.values())])


def context_named(variates: Variates, chosen: Sequence[int], values: Ints) -> dict[str, str]:
    """`chosen` are places among the variates, and `values` a place among the values of each."""
    named = list(variates.items())
    return {named[at][0]: named[at][1][value] for at, value in zip(chosen, values.tolist(), strict=True)}
