"""How a window is divided by age into steps, each of which notes whether the visitor gave a sign of life."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from stream_app.arrays import Floats, Ints
from stream_app.times import DAY

MOST_STEPS = 32
# A window of fewer days than this is divided as if it were a fortnight, scaled down.
_FEWEST_DAYS, _FORTNIGHT = 4, 14
_SPAN_STARTS = (0, 1, 3, 7, 14, 24)
# An age says how far a window has run: to its end, into one of the pieces of its first step, or into a later span.
ENDED, _FIRST_STEP_PIECES = 0, 4


@lru_cache(maxsize=256)
def step_edges(window_ms: int) -> NDArray[np.int64]:
    """The ages that bound a window's steps, rising from 0 to the window. There are at most `MOST_STEPS` steps.

    Steps are days. Where that would make too many, those after the first fortnight grow longer.

    >>> (step_edges(7 * DAY) // DAY).tolist()
    [0, 1, 2, 3, 4, 5, 6, 7]
    >>> (step_edges(365 * DAY) // DAY)[12:].tolist()
    [12, 13, 14, 17, 20, 24, 29, 35, 42, 50, 60, 71, 86, 103, 123, 148, 177, 212, 254, 305, 365]
    >>> step_edges(28_000)[:4].tolist()
    [0, 2000, 4000, 6000]
    """
    if window_ms < _FEWEST_DAYS * DAY:
        starts = np.arange(_FORTNIGHT) * window_ms // _FORTNIGHT
    elif window_ms <= MOST_STEPS * DAY:
        starts = np.arange(0, window_ms, DAY)
    else:
        later = np.geomspace(_FORTNIGHT, window_ms / DAY, MOST_STEPS - _FORTNIGHT, endpoint=False)
        starts = np.append(np.arange(_FORTNIGHT), later.round()).astype(np.int64) * DAY
    edges: NDArray[np.int64] = np.unique(np.append(starts, window_ms))
    edges.flags.writeable = False
    return edges


@lru_cache(maxsize=256)
def span_steps(window_ms: int) -> tuple[int, ...]:
    """The steps that bound a window's spans, which are the runs of steps whose signs are counted together.

    >>> span_steps(28 * DAY), span_steps(7 * DAY)
    ((0, 1, 3, 7, 14, 28), (0, 1, 3, 7))
    """
    steps = len(step_edges(window_ms)) - 1
    return (*(start for start in _SPAN_STARTS if start <= 0.75 * steps), steps)


def ages_of_windows(elapsed_ms: Ints, window_ms: int) -> Ints:
    """The first step is in pieces, so that a line is not held to blame because its visitors have only just come."""
    ends = step_edges(window_ms)[list(span_steps(window_ms)[1:])]
    pieces = ends[0] >> 2 * np.arange(_FIRST_STEP_PIECES - 1, 0, -1)
    ages = np.append(pieces, ends[:-1]).searchsorted(elapsed_ms, "right") + 1
    ages[elapsed_ms >= window_ms] = ENDED
    return ages


def spans_reached(ages: Ints, window_ms: int) -> Ints:
    """The span that windows of these ages are in. Those that have ended are one past the last."""
    return np.where(ages == ENDED, len(span_steps(window_ms)) - 1, np.maximum(ages - _FIRST_STEP_PIECES, 0))


def active_steps(activity: Ints, window_ms: int) -> Floats:
    """By span and window, how many steps had a sign. `activity` has a bit for each step."""
    masks = np.diff(1 << np.array(span_steps(window_ms)))[:, None]
    return np.array(np.bitwise_count(activity & masks), float)
