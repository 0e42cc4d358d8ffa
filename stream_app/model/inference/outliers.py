"""Which rewards are too large to be believed yet."""

from collections.abc import Callable, Iterator

import numpy as np

from stream_app.arrays import Floats
from stream_app.model.priors import PRIORS


def ceiling(means: Floats, counts: Floats, deals_of: Callable[[float], tuple[float, int]]) -> float:
    """The size that outliers count as, given each class's mean and count. Infinite if there are none.

    A tail that thins out step by step is honest, however long. Rewards beyond a leap need company to be believed, and
    more for a larger leap: on 2 days up to 1,000 times and on 20 at 100,000, or else 10 at 100 times and 100 at 10,000.
    `deals_of` says how many large deals had at least some size, and on how many days. A pile of small outcomes is none:
    a retry loop makes any number of them.
    """
    for ordinary, size, _ in leaps(means, counts):
        leap, (deals, days) = size / ordinary, deals_of(size)
        if deals < leap**0.5 and days < 2 * max(1, leap / PRIORS.leap_of_two_days) ** 0.5:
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
