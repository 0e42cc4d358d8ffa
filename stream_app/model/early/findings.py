"""What the signs say to people: how far they can be trusted here, which lines are bait, and who is still active."""

from typing import Literal

import numpy as np

from stream_app.model.arrays import Flags, Floats, ratio
from stream_app.model.early.effects import Effects, Slots
from stream_app.model.early.ladder import (
    Belief,
    Part,
    Rung,
    direction,
    no_evidence,
    reward_rung,
    rung_of,
    start,
    unit_of,
)
from stream_app.model.early.signs import Signs
from stream_app.model.early.steps import span_steps, step_edges
from stream_app.model.matrices import plus_diagonal
from stream_app.model.priors import PRIORS, Z_90
from stream_app.model.sequential import log_ratio
from stream_app.snapshots import LineEarly, PoolEarly

Trust = Literal["unknown", "foretells", "unrelated", "misleads"]

# In standard deviations. A finding is put in words only when it is this clear.
_CLEAR = 2.5
# Signs foretell where over this share of a line's gain in them shows in the reward.
_KEPT, _LEAST_DUE = 0.4, 0.05
# The likelihood ratio that proves bait. It is below a verdict's, as the prior and the choice of lines guard too.
_BAIT_PROOF = 5
# Signs that foretell a cost are won by the worse lines.
_WHERE_REWARDS_ARE_COSTS: dict[Trust, Trust] = {
    "foretells": "misleads",
    "misleads": "foretells",
    "unrelated": "unrelated",
    "unknown": "unknown",
}
_NEARLY_ALL = 0.9
_ANY_VARIANCE = 100
_FEWEST_FOR_A_SHARE = 20


def describe(signs: Signs, effects: Effects, slots: Slots, window_ms: int) -> tuple[list[LineEarly], PoolEarly]:
    """`effects` are on the reward."""
    sign_ups, first_steps = signs.sums[:, :2].sum(axis=0)
    by_sign_up = sign_ups > 0 and (2 * sign_ups >= first_steps or first_steps > _NEARLY_ALL * signs.windows.sum())
    sign, reward = np.eye(signs.sums.shape[1])[[0 if by_sign_up else 1, -1]]
    first = start(rung_of(signs, [Part(slice(None), sign, 0 * sign)]) or no_evidence(signs))[0]
    gains = slots.contrasts(first)
    stands_out = abs(gains.mean) > _CLEAR * np.sqrt(gains.variance)
    finished = reward_rung(signs, sign) if stands_out.any() else None
    trust: Trust = "unknown"
    bait = np.zeros(len(slots.slot), bool)
    if finished and direction(signs) < 0:
        trust = _WHERE_REWARDS_ARE_COSTS[_trust(first, finished)]
    elif finished:
        trust, bait = _trust(first, finished), stands_out & _falls_short(first, finished, slots)
    # One piece of bait must not discredit the signs of all the other lines.
    if finished and bait.any() and _trust(first, _without(finished, bait)) == "foretells":
        trust = "foretells"

    weight, variance = slots.contrasts(Belief(effects.mean[:, None], effects.variance[:, None, None]))
    margin = Z_90 * np.sqrt(variance)
    figures = np.array([weight, weight - margin, weight + margin]) * _of_the_mean(signs, slice(-1, None), reward)
    figures = np.vstack([figures, gains.mean * _of_the_mean(signs, slice(None), sign)]).round(4) + 0.0
    lines = [
        LineEarly(weight, [low, high], gain, is_bait, active)
        for (weight, low, high, gain), is_bait, active in zip(
            figures.T.tolist(), bait.tolist(), _active(signs, slots, window_ms), strict=True
        )
    ]
    edges = step_edges(window_ms)
    return lines, PoolEarly(
        open=signs.running,
        first_sign="sign_up" if by_sign_up else "activity",
        trust=trust,
        step_ms=int(edges[1]),
        ages_ms=edges[list(span_steps(window_ms))].tolist(),
    )


def _of_the_mean(signs: Signs, ages: slice, y: Floats) -> float:
    """An effect of 1, as a share of y's mean size."""
    unit = abs(unit_of(signs, ages, y))
    return float(unit * signs.windows[ages].sum() / (signs.sizes[ages].sum(axis=0) @ y)) if unit else 1.0


def _due(finished: Rung) -> float:
    """What a gain of 1 in first signs would add to the reward, were those who gave them like any others who do."""
    return max(finished.slope, _LEAST_DUE)


def _trust(first: Belief, finished: Rung) -> Trust:
    """From the regression, over the lines, of their effects on the reward on what their first signs made due."""
    known = float(np.einsum("bi,bij,bj->", first.mean, finished.precision, first.mean))
    if known < 1:
        return "unknown"
    kept = (finished.slope + (first.mean * finished.shift).sum() / known) / _due(finished)
    margin = _CLEAR / known**0.5 / _due(finished)
    if kept > _KEPT:
        return "foretells" if kept - margin > _KEPT / 2 else "unknown"
    if kept + margin < -_KEPT / 4:
        return "misleads"
    return "unrelated" if kept + margin < 1.5 * _KEPT else "unknown"


def _without(finished: Rung, lines: Flags) -> Rung:
    """The evidence that is left if these lines may have any effect."""
    free = _ANY_VARIANCE * lines.reshape(len(finished.shift), 1, -1)
    system = np.eye(free.shape[-1]) + finished.precision * free
    precision, shift = (np.linalg.solve(system, each) for each in (finished.precision, finished.shift[..., None]))
    return Rung(precision, shift[..., 0], finished.slope)


def _falls_short(first: Belief, finished: Rung, slots: Slots) -> Flags:
    """The lines that are proved to keep little of their gain in first signs, though the prior is that they keep all.

    People look every day, so the test is the sequential one that verdicts use.
    """
    expected = (_due(finished) - finished.slope) * first.mean[..., None]
    covariance = np.linalg.inv(finished.precision + np.eye(first.mean.shape[1]) * PRIORS.usual_precision)
    surprise = covariance @ (finished.shift[..., None] - finished.precision @ expected)
    due = _due(finished) * slots.contrasts(first).mean
    extra, variance = slots.contrasts(Belief(surprise[..., 0], covariance))
    shortfall = _KEPT * due - (due + extra)
    proof = log_ratio(shortfall, ratio(np.ones_like(variance), variance))
    # A line that earns more than its rivals is no bait, however many of its sign-ups leave.
    is_better = due + extra > Z_90 * np.sqrt(variance)
    flags: Flags = (due > 0) & (proof > np.log(_BAIT_PROOF)) & ~is_better
    return flags


def _active(signs: Signs, slots: Slots, window_ms: int) -> list[list[float | None]]:
    """By line and span: the pool's share of active visitors, plus the line's effect on it by least squares.

    Plain shares would flatter the lines that were shown late, when the rest of the page had become better.
    """
    steps = np.diff(span_steps(window_ms))
    past = np.less.outer(np.arange(len(steps)), np.arange(len(steps) + 1)).astype(float)
    pages = past @ signs.pages_by_context.sum(axis=1)
    if pages.max() < _FEWEST_FOR_A_SHARE:
        return [[None] * len(steps) for _ in slots.slot]
    usual = ratio(np.einsum("sa,as->s", past, signs.sums[:, 1:-1]), past @ signs.windows)
    xx = plus_diagonal((past @ signs.xx.reshape(len(signs.xx), -1)).reshape(-1, *signs.xx.shape[1:]), 1)
    effects = np.linalg.solve(xx, np.einsum("sa,asbl->sbl", past, signs.xy[:, 1:-1])[..., None]).reshape(pages.shape)
    apart = [each - slots.mean(each, shown) for each, shown in zip(effects, pages, strict=True)]
    shares = ((usual[:, None] + apart) / steps[:, None]).clip(0, 1).round(4)
    active: list[list[float | None]] = np.where(pages < _FEWEST_FOR_A_SHARE, np.array(None), shares).T.tolist()
    return active
