"""Whether the lines that win first signs go on to earn what those promised, and which of them are bait."""

from typing import Literal

import numpy as np

from stream_app.arrays import Flags, ratio
from stream_app.model.decisions.proof import log_ratio
from stream_app.model.inference.ladder import Rung
from stream_app.model.inference.lineup import Lineup, Normal
from stream_app.model.inference.matrices import applied, plus_diagonal
from stream_app.model.priors import PRIORS, Z_90

Trust = Literal["unknown", "foretells", "unrelated", "misleads"]

# Signs that foretell a cost are won by the worse lines.
_WHERE_REWARDS_ARE_COSTS: dict[Trust, Trust] = {"foretells": "misleads", "misleads": "foretells"}
_ANY_VARIANCE = 100


def judge_signs(first: Normal, ended: Rung, lineup: Lineup, are_costs: bool) -> tuple[Trust, Flags]:
    """`first` are the lines' effects on the first sign, and `ended` has the rewards of the windows that have ended."""
    gains = lineup.contrasts(first)
    if not (stands_out := abs(gains.mean) > PRIORS.clear_sign * np.sqrt(gains.variance)).any():
        return "unknown", stands_out
    trust = _trust(first, ended)
    if are_costs:
        return _WHERE_REWARDS_ARE_COSTS.get(trust, trust), np.zeros_like(stands_out)
    bait = stands_out & _falls_short(first, ended, lineup) & ended.varied
    # One piece of bait must not discredit the signs of all the other lines.
    return "foretells" if bait.any() and _trust(first, _without(ended, bait)) == "foretells" else trust, bait


def _due(ended: Rung) -> float:
    """What a gain of 1 in first signs would add to the reward, were those who gave them like any others who do."""
    return max(ended.slope, PRIORS.least_due)


def _trust(first: Normal, ended: Rung) -> Trust:
    """From the regression, over the lines, of their effects on the reward on what their first signs made due."""
    known, shown = (float((first.mean * each).sum()) for each in (applied(ended.precision, first.mean), ended.shift))
    if known < 1:
        return "unknown"
    kept, margin = (ended.slope + shown / known) / _due(ended), PRIORS.clear_sign / known**0.5 / _due(ended)
    foretells, misleads, unrelated = PRIORS.trust_bounds
    if kept > PRIORS.kept_gain:
        return "foretells" if kept - margin > foretells else "unknown"
    return "misleads" if kept + margin < misleads else "unrelated" if kept + margin < unrelated else "unknown"


def _without(ended: Rung, lines: Flags) -> Rung:
    """The evidence that is left if these lines may have any effect."""
    system = plus_diagonal(ended.precision * (_ANY_VARIANCE * lines.reshape(ended.shift.shape)[:, None]), 1.0)
    precision, shift = (np.linalg.solve(system, each) for each in (ended.precision, ended.shift[..., None]))
    return ended._replace(precision=precision, shift=shift[..., 0])


def _falls_short(first: Normal, ended: Rung, lineup: Lineup) -> Flags:
    """The lines that are proved to keep little of their gain in first signs, though the prior is that they keep all.

    People look every day, so the test is the sequential one that verdicts use.
    """
    expected = (_due(ended) - ended.slope) * first.mean
    covariance = np.linalg.inv(plus_diagonal(ended.precision, PRIORS.usual_precision))
    surprise = applied(covariance, ended.shift - applied(ended.precision, expected))
    due, (extra, variance) = _due(ended) * lineup.contrasts(first).mean, lineup.contrasts(Normal(surprise, covariance))
    proof = log_ratio(PRIORS.kept_gain * due - (due + extra), ratio(np.ones_like(variance), variance))
    # A line that earns more than its rivals is no bait, however many of its sign-ups leave.
    is_better = due + extra > Z_90 * np.sqrt(variance)
    flags: Flags = (due > 0) & (proof > np.log(PRIORS.bait_proof)) & ~is_better
    return flags
