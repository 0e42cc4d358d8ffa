"""Which rewards are too large to be believed yet."""

from collections.abc import Callable, Iterator

import numpy as np

from stream_app.arrays import Floats
from stream_app.model.priors import PRIORS


def ceiling(means: Floats, counts: Floats, days_with: Callable[[float], int]) -> float:
    """The size that outliers count as, given each class's mean and count. Infinite if there are none.

    A tail that thins out step by step is honest, however long. Rewards beyond a leap need company to be believed, and
    more for a larger leap: on 2 days up to 1,000 times and on 20 at 100,000, or else 10 at 100 times and 100 at 10,000.
    `days_with` says how many days had a large deal of at least some size. A pile of small outcomes is none: a retry
    loop makes one every day.
    """
    for ordinary, size, count in leaps(means, counts):
        leap = size / ordinary
        if count < leap**0.5 and days_with(size) < 2 * max(1, leap / PRIORS.leap_of_two_days) ** 0.5:
            return ordinary
    return np.inf


def leaps(means: Floats, counts: Floats) -> Iterator[tuple[float, float, float]]:
    """The gaps in the tail of the rewards' sizes: the sizes on either side, and how many rewards lie beyond."""
    classes = sorted((abs(mean), count) for mean, count in zip(means.tolist(), counts.tolist(), strict=True) if mean)
    total = sum(count for _, count in classes)
    below, previous = 0.0, 0.0
    for size, count in classes:
        if below > PRIORS.ordinary_share * (total - 1) and size > PRIORS.leap * previous:
            yield previous, size, total - below
        below, previous = below + count, size
