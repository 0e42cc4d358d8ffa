"""Which rewards are too large to be believed yet."""

from collections.abc import Callable, Iterator

import numpy as np

from stream_app.arrays import Flags, Floats
from stream_app.model.priors import PRIORS


def ceiling(means: Floats, counts: Floats, is_pile: Flags, days_with: Callable[[Flags], int]) -> float:
    """The size that outliers count as, given each class's mean and count. Infinite if there are none.

    A tail that thins out step by step is honest, however long. Rewards beyond a leap need company to be believed, and
    more for a larger leap: on 2 days up to 1,000 times and on 20 at 100,000, or else 10 at 100 times and 100 at 10,000.
    A pile of small outcomes is no company, since a retry loop makes any number of them. `days_with` says how many days
    had a reward of some classes.
    """
    for ordinary, size, _ in leaps(means, counts, is_pile):
        leap, is_deal = size / ordinary, (abs(means) >= size) & ~is_pile
        if counts @ is_deal < leap**0.5 and days_with(is_deal) < 2 * max(1, leap / PRIORS.leap_of_two_days) ** 0.5:
            return ordinary
    return np.inf


def leaps(means: Floats, counts: Floats, is_pile: Flags) -> Iterator[tuple[float, float, float]]:
    """The gaps in the tail of the rewards' sizes: the sizes on either side, and how many rewards lie beyond."""
    least = np.where(is_pile, PRIORS.leap_of_a_pile, PRIORS.leap)
    classes = sorted(np.column_stack([abs(means), counts, least])[means != 0].tolist())
    total = sum(count for _, count, _ in classes)
    below, previous = 0.0, 0.0
    for size, count, leap in classes:
        if below > PRIORS.ordinary_share * (total - 1) and size > leap * previous:
            yield previous, size, total - below
        below, previous = below + count, size
