"""Sharing out a slot's places, as docs/reference/policy.md specifies.

Shares are whole millionths. So they add up exactly, are short to log, and come out the same in every language.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Millionths = NDArray[np.int64]

WHOLE = 1_000_000
# A line that is on every page could not be compared with its rivals any more.
_CEILING = 998_000
_TOP_WEIGHT = 10_000


def millionths(shares: Floats | list[float]) -> Millionths:
    return np.rint(np.multiply(shares, WHOLE)).astype(np.int64)


def share_out(places: int, floors: Millionths, preferences: Floats) -> Millionths:
    """Each line gets its floor, and what is left goes by `exp(preference)`."""
    if not 0 < places < len(floors):
        return np.full(len(floors), WHOLE if places > 0 else 0)
    shares = np.minimum(np.maximum(floors, 1), _CEILING)
    if (left := places * WHOLE - int(shares.sum())) < 0:
        return 1 + _divided(places * WHOLE - len(shares), shares)
    while left:
        wanted = np.where(shares < _CEILING, preferences, -np.inf)
        shares += _divided(left, np.rint(_TOP_WEIGHT * np.exp(wanted - wanted.max())).astype(np.int64))
        shares = np.minimum(shares, _CEILING)
        left = places * WHOLE - int(shares.sum())
    return shares


def _divided(amount: int, weights: Millionths) -> Millionths:
    """In proportion, and with nothing left over, since it is the running totals that are rounded."""
    totals = weights.cumsum()
    parts: Millionths = amount * totals // totals[-1]
    parts[1:] -= parts[:-1].copy()
    return parts
