"""Sharing out a slot's places, as docs/reference/policy.md specifies.

Shares are whole millionths. So they add up exactly, are short to log, and come out the same in every language.
"""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from math import exp

WHOLE = 1_000_000
# A line that is on every page could not be compared with its rivals any more.
_CEILING = 998_000
_TOP_WEIGHT = 10_000


def millionths(shares: Iterable[float]) -> list[int]:
    return [round(share * WHOLE) for share in shares]


def share_out(places: int, floors: list[int], preferences: list[float]) -> list[int]:
    """Each line gets its floor, and what is left goes by `exp(preference)`."""
    if not 0 < places < len(floors):
        return [WHOLE if places > 0 else 0] * len(floors)
    shares = [min(floor or 1, _CEILING) for floor in floors]
    if sum(shares) > places * WHOLE:
        return [1 + part for part in _divided(places * WHOLE - len(shares), shares)]
    wanted = dict(enumerate(preferences))
    while left := places * WHOLE - sum(shares):
        wanted = {at: preference for at, preference in wanted.items() if shares[at] < _CEILING}
        top = max(wanted.values())
        weights = [round(_TOP_WEIGHT * exp(preference - top)) for preference in wanted.values()]
        for at, part in zip(wanted, _divided(left, weights), strict=True):
            shares[at] = min(shares[at] + part, _CEILING)
    return shares


def _divided(amount: int, weights: list[int]) -> list[int]:
    """In proportion, and with nothing left over, since it is the running totals that are rounded."""
    total = sum(weights)
    ends = [amount * weight // total for weight in accumulate(weights, initial=0)]
    return [end - start for start, end in pairwise(ends)]
