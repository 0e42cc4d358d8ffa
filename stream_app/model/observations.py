"""What a pool learns from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Observations:
    """Windows of one pool, as columns. The rewards of an open window are as they stand so far."""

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
    eligible: NDArray[np.signedinteger[Any]] | None = None
    """Indexes into `eligible_sets`, or -1 where the draw was not limited."""
    eligible_sets: Sequence[Sequence[str]] | None = None
    """Also shared. Each is a sorted tuple of line ids."""
    propensities: NDArray[np.floating[Any]] | None = None
    """Like `lines`: the chance that each had of being drawn. NaN where none was logged, and 0 where it was junk."""
    has_returned: NDArray[np.bool_] | None = None
    """The visitor has had a window before. They draw much the same page again, and good pages bring more back."""
    activity: NDArray[np.uint32] | None = None
    """Bit i is set if there was a sign of life at an age in step i of `step_edges`."""
    signed_up: NDArray[np.bool_] | None = None
    """Whether the visitor was first linked inside the window."""
    repetitive: NDArray[np.uint16] | None = None
    """Bit 0 is set if the reward is a pile of many small outcomes, and the later bits say so of `watch`."""
    watch: NDArray[np.float64] | None = None
    """A column for each metric of the settings' `watch`, in their order. NaN where a window did not measure it."""
