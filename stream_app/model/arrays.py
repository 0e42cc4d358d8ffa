"""The kinds of array that the model passes around, and two small operations on them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]


def sum_by(groups: Ints, values: Floats | Ints, count: int = 0) -> Floats:
    """The sum of each group's values, for at least `count` groups."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def ratio(above: Floats, below: Floats) -> Floats:
    """Zero where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)
