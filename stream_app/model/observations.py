"""What a pool learns from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Observations:
    """Closed windows of one pool, as columns."""

    time: NDArray[np.int64]
    """The impressions' times, in epoch milliseconds."""
    reward: NDArray[np.float64]
    holdout: NDArray[np.bool_]
    lines: NDArray[np.signedinteger[Any]]
    """A row per page: distinct indexes into `line_ids`, padded with -1."""
    line_ids: Sequence[str]
    """Sorted, and shared by the pools of one batch, so some may not be on any of these pages."""
    context: NDArray[np.signedinteger[Any]]
    """Indexes into `contexts`."""
    contexts: Sequence[Mapping[str, str]]
    """Also shared: a variate or a value may be missing, or be one that this pool does not declare."""
