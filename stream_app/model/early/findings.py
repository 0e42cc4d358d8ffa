"""What the signs say to people: how far they can be trusted here, which lines are bait, and who is still active."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_app.arrays import Flags, Floats, ratio
from stream_app.model.early.ladder import Part, Rung, finished_rewards, fit_rungs, start, units_of
from stream_app.model.early.signs import Signs
from stream_app.model.early.steps import span_steps, step_edges
from stream_app.model.effects import Effects, Normal, Slots
from stream_app.model.matrices import applied, diagonal_of, plus_diagonal
from stream_app.model.priors import PRIORS, Z_90
from stream_app.model.sequential import log_ratio
from stream_app.model.stacks import only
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


class Findings(NamedTuple):
    pool: PoolEarly
    by_line: list[NDArray[Any]]
    """The fields of `LineEarly`."""

    def lines(self) -> list[LineEarly]:
        return [*map(LineEarly, *(each.tolist() for each in self.by_line))]


def describe(signs: Signs, effects: Effects, slots: Slots, window_ms: int) -> list[Findings]:
    """For each pool of a stack. `effects` are on the reward."""
    sign_ups, first_steps = signs.sums.sum(axis=1).T[:2]
    nearly_all = first_steps > _NEARLY_ALL * signs.windows.sum(axis=1)
    by_sign_up = (sign_ups > 0) & ((2 * sign_ups >= first_steps) | nearly_all)
    sign = Part(slice(None), np.eye(signs.sums.shape[2])[1 - by_sign_up])
    reward = finished_rewards(signs, sign.y)
    by_sign, finished = fit_rungs(signs, [sign], [reward])
    first = start(by_sign)[0]
    gains = slots.contrasts(first)
    stands_out = abs(gains.mean) > _CLEAR * np.sqrt(gains.variance)
    trust, bait = np.full(len(stands_out), "unknown", object), np.zeros_like(stands_out)
    if (some := np.count_nonzero(stands_out, axis=1) > 0).any():
        trust[some], bait[some] = _judge(
            only(some, first), only(some, finished), signs.direction[some] < 0, stands_out[some], only(some, slots)
        )

    weight, variance = slots.contrasts(Normal(effects.mean[..., None], effects.variance[..., None, None]))
    margin, (unit, sign_unit) = Z_90 * np.sqrt(variance), _of_the_mean(signs, reward, sign)
    interval = np.stack([weight - margin, weight + margin], axis=-1) * unit[..., None]
    figures = weight * unit, interval, gains.mean * sign_unit
    by_line = *(each.round(4) + 0.0 for each in figures), bait, _active(signs, slots, window_ms)
    edges = step_edges(window_ms).tolist()
    ages = [edges[step] for step in span_steps(window_ms)]
    return [
        Findings(PoolEarly(running, "sign_up" if signs_up else "activity", trusted, edges[1], ages), own)
        for running, signs_up, trusted, *own in zip(signs.running.tolist(), by_sign_up, trust, *by_line, strict=True)
    ]


def _of_the_mean(signs: Signs, *parts: Part) -> Iterator[Floats]:
    """For each part, an effect of 1 as a share of y's mean size."""
    for (ages, y, *_), unit in zip(parts, abs(units_of(signs, *parts)).T, strict=True):
        windows, size = signs.windows[:, ages].sum(axis=1), np.vecdot(signs.sizes[:, ages].sum(axis=1), y)
        yield np.where(unit, ratio(unit * windows, size), 1.0)[:, None]


def _judge(
    first: Normal, finished: Rung, are_costs: Flags, stands_out: Flags, slots: Slots
) -> tuple[list[Trust], Flags]:
    """What the finished windows say of the first sign, and which of the lines that stand out in it are bait."""
    trust = _trust(first, finished)
    bait = stands_out & _falls_short(first, finished, slots) & (finished.varied & ~are_costs)[:, None]
    # One piece of bait must not discredit the signs of all the other lines.
    others = _trust(first, _without(finished, bait)) if bait.any() else trust
    return [
        _WHERE_REWARDS_ARE_COSTS[own] if is_cost else "foretells" if rest == "foretells" else own
        for own, rest, is_cost in zip(trust, others, are_costs, strict=True)
    ], bait


def _due(finished: Rung) -> Floats:
    """What a gain of 1 in first signs would add to the reward, were those who gave them like any others who do."""
    return np.maximum(finished.slope, _LEAST_DUE)


def _trust(first: Normal, finished: Rung) -> list[Trust]:
    """From the regression, over the lines, of their effects on the reward on what their first signs made due."""
    known, shown = (
        np.vecdot(first.mean, each).sum(axis=1) for each in (applied(finished.precision, first.mean), finished.shift)
    )
    return [*map(_trust_in, known, shown, finished.slope, _due(finished))]


def _trust_in(known: float, shown: float, slope: float, due: float) -> Trust:
    if known < 1:
        return "unknown"
    kept, margin = (slope + shown / known) / due, _CLEAR / known**0.5 / due
    if kept > _KEPT:
        return "foretells" if kept - margin > _KEPT / 2 else "unknown"
    if kept + margin < -_KEPT / 4:
        return "misleads"
    return "unrelated" if kept + margin < 1.5 * _KEPT else "unknown"


def _without(finished: Rung, lines: Flags) -> Rung:
    """The evidence that is left if these lines may have any effect."""
    free = _ANY_VARIANCE * lines.reshape(finished.shift.shape)[:, :, None]
    system = plus_diagonal(finished.precision * free, 1.0)
    precision, shift = (np.linalg.solve(system, each) for each in (finished.precision, finished.shift[..., None]))
    return finished._replace(precision=precision, shift=shift[..., 0])


def _falls_short(first: Normal, finished: Rung, slots: Slots) -> Flags:
    """The lines that are proved to keep little of their gain in first signs, though the prior is that they keep all.

    People look every day, so the test is the sequential one that verdicts use.
    """
    expected = (_due(finished) - finished.slope)[:, None, None] * first.mean
    covariance = np.linalg.inv(plus_diagonal(finished.precision, PRIORS.usual_precision))
    surprise = applied(covariance, finished.shift - applied(finished.precision, expected))
    due = _due(finished)[:, None] * slots.contrasts(first).mean
    extra, variance = slots.contrasts(Normal(surprise, covariance))
    shortfall = _KEPT * due - (due + extra)
    proof = log_ratio(shortfall, ratio(np.ones_like(variance), variance))
    # A line that earns more than its rivals is no bait, however many of its sign-ups leave.
    is_better = due + extra > Z_90 * np.sqrt(variance)
    flags: Flags = (due > 0) & (proof > np.log(_BAIT_PROOF)) & ~is_better
    return flags


def _active(signs: Signs, slots: Slots, window_ms: int) -> NDArray[np.object_]:
    """By pool, line and span: the share of active visitors, where enough windows have had the line and are past it."""
    steps = np.diff(span_steps(window_ms))
    past = np.less.outer(np.arange(len(steps)), np.arange(len(steps) + 1)).astype(float)
    pages = past @ signs.pages
    is_known, shares = pages >= _FEWEST_FOR_A_SHARE, np.full(pages.shape, None)
    if (some := is_known.any(axis=(1, 2))).any():
        found = _active_steps(only(some, signs), only(some, slots), past, pages[some]) / steps[:, None]
        shares[is_known] = found.clip(0, 1).round(4)[is_known[some]]
    return shares.mT


def _active_steps(signs: Signs, slots: Slots, past: Floats, pages: Floats) -> Floats:
    """By span and line: the pool's mean, plus the line's effect on it by least squares. `past` is by span and age.

    Plain means would flatter the lines that were shown late, when the rest of the page had become better.
    """
    pools, ages, _, blocks, lines = signs.xy.shape
    usual = ratio(diagonal_of(past @ signs.sums[..., 1:-1]), applied(past, signs.windows))
    xx = plus_diagonal((past @ signs.xx.reshape(pools, ages, -1)).reshape(pools, -1, blocks, lines, lines), 1)
    xy = (signs.xy[:, :, 1:-1] * past.T[:, :, None, None]).sum(axis=1)
    effects = np.linalg.solve(xx, xy[..., None]).reshape(pages.shape)
    level = np.stack([slots.mean(effects[:, span], pages[:, span]) for span in range(len(past))], axis=1)
    steps: Floats = usual[..., None] + (effects - level)
    return steps
