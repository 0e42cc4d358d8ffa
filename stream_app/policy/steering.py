"""A pool's policy, from the scores, least shares, picks and pins of its weights record."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from stream_app.policy.shares import WHOLE, millionths, share_out
from stream_app.policy.thompson import preferences_of
from stream_app.snapshots import ContextPolicy, Line, Policy, Weights

_PLAIN_EXPLORATION = 0.5

Rivals = tuple[NDArray[np.intp], int]
"""Some lines of one slot, by their positions in the record, and how many places they compete for."""


def policy_of(weights: Weights) -> Policy:
    lines, nothing = weights.lines, [0.0] * len(weights.lines)
    if weights.ship:
        return Policy(shares=shares_of_page(lines, weights.ship), floors=nothing, preferences=nothing)
    shares, contests = even_shares(weights)
    floors, preferences = np.zeros_like(shares), np.zeros(len(lines))
    least = np.array(millionths(line.least_share for line in lines))
    for at, places in contests:
        floors[at] = np.maximum(least[at], np.ceil(weights.uniform_share * WHOLE * max(places, 1) / len(at)))
    score, spread = np.array([_belief(line, weights) for line in lines], float).reshape(-1, 2).T

    def steer(contests: list[Rivals]) -> tuple[list[float], list[float]]:
        for at, places in contests:
            preferences[at] = preferences_of(score[at], spread[at], max(places, 1))
            shares[at] = share_out(places, floors[at].tolist(), preferences[at].tolist())
        return (shares / WHOLE).tolist(), preferences.round(2).tolist()

    policy = Policy(*steer(contests), floors=(floors / WHOLE).tolist())
    if segments := weights.segments:
        policy.variates = segments.variates
        differing = [(at, places) for at, places in contests if np.isin(at, segments.lines).any()]
        for group in segments.groups:
            score[segments.lines], spread[segments.lines] = group.score, group.spread
            policy.contexts.append(ContextPolicy(group.values, *steer(differing)))
    return policy


def even_shares(weights: Weights) -> tuple[NDArray[np.int64], list[Rivals]]:
    """Those of a uniform page, and the rivals among which scores can choose."""
    shares, contests = np.zeros(len(weights.lines), np.int64), []
    for at, places in _rivals(weights):
        shares[at] = share_out(places, [0] * len(at), [0.0] * len(at))
        # Even with no place left, since a pinned line may not be eligible.
        if places < len(at) and not weights.lines[at[0]].pinned:
            contests.append((at, places))
    return shares, contests


def shares_of_page(lines: Sequence[Line], page: Collection[str]) -> list[float]:
    return [float(line.id in page and not line.retired) for line in lines]


def _rivals(weights: Weights) -> Iterator[Rivals]:
    """Each slot's pinned lines, which take their places first, and then its other live lines."""
    live: dict[tuple[str | None, bool], list[int]] = {}
    for at, line in enumerate(weights.lines):
        if not line.retired:
            live.setdefault((line.slot, line.pinned), []).append(at)
    for slot in weights.slots:
        places = slot.pick
        for pinned in (True, False):
            if lines := live.get((slot.name, pinned)):
                yield np.array(lines), places
                places -= len(lines)


def _belief(line: Line, weights: Weights) -> tuple[float, float]:
    if line.score is not None and line.spread is not None:
        return line.score, line.spread
    # The plain model gives no measure of doubt, so it is taken from how often the line was shown.
    shown = max(line.share, 0) * weights.effective_observations
    return line.weight, _PLAIN_EXPLORATION * weights.sd_reward / (1 + shown) ** 0.5 or 1
