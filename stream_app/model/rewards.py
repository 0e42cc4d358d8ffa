"""Rewards in classes by sign and size. Sums are kept by class, so an outlier can be tamed long after it arrived."""

import numpy as np

from stream_app.model.arrays import Floats, Ints
from stream_app.model.priors import PRIORS

CLASSES = 2_048


def class_of(rewards: Floats) -> Ints:
    """0 for zero, else a class for each power of 4: odd if the reward is positive, even if negative."""
    size = np.clip(np.frexp(rewards)[1] + 1_073 >> 1, 1, CLASSES // 2 - 1)
    classes: Ints = (2 * size + (rewards > 0)) * (rewards != 0)
    return classes


def ceiling(means: Floats, counts: Floats) -> float:
    """The size that outliers count as, given each class's mean and count. Infinite if there are none.

    A tail that thins out step by step is honest, however long. Outliers are a few rewards beyond a leap,
    where the larger the leap, the more of them it takes to be believed: 10 at 100 times, 100 at 10,000.
    """
    classes = sorted((abs(mean), count) for mean, count in zip(means.tolist(), counts.tolist(), strict=True) if mean)
    total = sum(count for _, count in classes)
    below, previous = 0.0, 0.0
    for size, count in classes:
        in_tail = below > PRIORS.ordinary_share * (total - 1)
        if in_tail and size > PRIORS.leap * previous and total - below < (size / previous) ** 0.5:
            return float(previous)
        below, previous = below + count, size
    return np.inf
