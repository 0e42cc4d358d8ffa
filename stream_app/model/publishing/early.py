"""What the early signs say to people: how far they can be trusted here, and who is still active."""

from typing import Any

import numpy as np

from stream_app.arrays import Floats, ratio
from stream_app.model.decisions.bait import judge_signs
from stream_app.model.inference.estimate import interval_of
from stream_app.model.inference.ladder import Sample, ended_rewards, fit_rungs, start, units_of
from stream_app.model.inference.lineup import Effects, Lineup, Normal
from stream_app.model.inference.matrices import plus_diagonal
from stream_app.model.inference.signs import Signs
from stream_app.model.priors import PRIORS
from stream_app.model.sums.steps import span_steps, step_edges
from stream_app.snapshots import LineEarly, PoolEarly


def describe_signs(
    signs: Signs, effects: Effects, lineup: Lineup, window_ms: int, running: int
) -> tuple[PoolEarly, list[LineEarly]]:
    """`effects` are on the reward."""
    sign_ups, first_steps = signs.sums.sum(axis=0)[:2].tolist()
    # The first sign is a sign-up, unless many more are active at once, and not nearly all.
    by_sign_up = sign_ups > 0 and (2 * sign_ups >= first_steps or first_steps > PRIORS.nearly_all * signs.windows.sum())
    sign = Sample(slice(None), np.eye(signs.sums.shape[1])[0 if by_sign_up else 1])
    reward = ended_rewards(signs, sign.y)
    by_sign, ended = fit_rungs(signs, [sign], [reward])
    first = start(by_sign, PRIORS.first_sign)[0]
    trust, bait = judge_signs(first, ended, lineup, are_costs=signs.direction < 0)

    weight, variance = lineup.contrasts(Normal(effects.mean[:, None], effects.variance[:, None, None]))
    unit, sign_unit = _of_the_mean(signs, reward, sign)
    figures = weight * unit, interval_of(weight, variance) * unit, lineup.contrasts(first).mean * sign_unit
    by_line = *((each.round(4) + 0.0).tolist() for each in figures), bait.tolist(), _active(signs, lineup, window_ms)
    edges = step_edges(window_ms).tolist()
    ages = [edges[step] for step in span_steps(window_ms)]
    pool = PoolEarly(running, "sign_up" if by_sign_up else "activity", trust, edges[1], ages)
    return pool, [*map(LineEarly, *by_line)]


def _of_the_mean(signs: Signs, *samples: Sample) -> list[float]:
    """For each sample, an effect of 1 as a share of y's mean size."""
    return [
        abs(unit) * signs.windows[spans].sum() / (signs.sizes[spans].sum(axis=0) @ y) if unit else 1.0
        for (spans, y, *_), unit in zip(samples, units_of(signs, *samples).tolist(), strict=True)
    ]


def _active(signs: Signs, lineup: Lineup, window_ms: int) -> list[Any]:
    """By line and span: the share of active visitors, where enough windows have had the line and are past it."""
    steps = np.diff(span_steps(window_ms))
    past = np.less.outer(np.arange(len(steps)), np.arange(len(steps) + 1)).astype(float)
    pages = past @ signs.pages
    is_known, shares = pages >= PRIORS.tried_windows, np.full(pages.shape, None)
    if is_known.any():
        shares[is_known] = (_active_steps(signs, lineup, past, pages) / steps[:, None]).clip(0, 1).round(4)[is_known]
    by_line: list[Any] = shares.T.tolist()
    return by_line


def _active_steps(signs: Signs, lineup: Lineup, past: Floats, pages: Floats) -> Floats:
    """By span and line: the pool's mean, plus the line's effect on it by least squares.

    Plain means would flatter the lines that were shown late, when the rest of the page had become better.
    """
    usual = ratio((past @ signs.sums[:, 1:-1]).diagonal(), past @ signs.windows)
    xx, xy = np.tensordot(past, signs.xx, 1), np.einsum("sa,asbl->sbl", past, signs.xy[:, 1:-1])
    effects = np.linalg.solve(plus_diagonal(xx, 1), xy[..., None]).reshape(pages.shape)
    steps: Floats = usual[:, None] + effects - np.array([*map(lineup.slot_mean, effects, pages)])
    return steps
