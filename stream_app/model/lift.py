"""How much better the sampled pages did than the holdout's, compared within periods."""

from typing import Any

import numpy as np

from stream_app.model.arrays import Floats, run_starts, sum_by
from stream_app.model.evidence import Evidence
from stream_app.model.priors import Z_90

# Periods run on until the holdout has about this many observations in them.
_RUN_HOLDOUT = 5
_FEWEST_OBSERVATIONS = 30
# The normal interval needs this many conversions, or the like, to be expected in the smaller group.
_FEWEST_CONVERSIONS = 8


def measure_lift(evidence: Evidence, since_day: int) -> dict[str, Any]:
    """The snapshot's `lift`, less the name of its baseline. Nothing fades: it is the gain since `since_day`."""
    day = evidence.day[evidence.cell_row]
    counted = evidence.days[day] >= since_day
    cell = (2 * day + evidence.cell_holdout)[counted]
    by_day = np.array(
        [
            sum_by(cell, each[counted], 2 * len(evidence.days)).reshape(-1, 2)
            for each in (evidence.cell_pages, evidence.cell_sums, evidence.cell_squares)
        ],
        float,
    )
    others, held = by_day[0].sum(axis=0)
    lift: dict[str, Any] = {"status": "too_early", "observations": int(others), "holdout_observations": int(held)}
    # A period with one group alone, such as the history from before there was a holdout, says nothing of the gap.
    by_day = by_day[:, (by_day[0].min(axis=1) > 0) | (by_day[0].sum(axis=1) < _run_length(by_day[0]))]
    if not by_day.size:
        return lift
    before = by_day[0].sum(axis=1).cumsum() - by_day[0].sum(axis=1)
    runs = np.add.reduceat(by_day, run_starts((before // _run_length(by_day[0])).astype(np.intp)).nonzero()[0], axis=1)
    pages, sums, squares = runs[:, runs[0].min(axis=1) > 0]
    fewest = pages.sum(axis=0).min()
    if fewest < _FEWEST_OBSERVATIONS or fewest * _telling_share(evidence) < _FEWEST_CONVERSIONS:
        return lift

    share = pages.sum(axis=1) / pages.sum()
    sampled, baseline = (share @ (sums / pages) + evidence.centre).tolist()
    variation = (squares - sums**2 / pages).clip(0)
    # With few conversions, a group that did badly by chance also seems to vary little. The pooled variance does not.
    pooled = (squares.sum(axis=1) - sums.sum(axis=1) ** 2 / pages.sum(axis=1)).clip(0) / (pages.sum(axis=1) - 1)
    reach = share[:, None] ** 2 / pages
    own = (reach * variation / (pages - 1).clip(1)).sum(axis=0)
    sampled_variance, baseline_variance = np.maximum(own, pooled @ reach).tolist()
    margin = Z_90 * (sampled_variance + baseline_variance) ** 0.5
    difference = sampled - baseline
    return lift | {
        "status": "measured",
        "baseline_reward": baseline,
        "difference": difference,
        "interval": [difference - margin, difference + margin],
        **_relative(sampled, baseline, sampled_variance, baseline_variance),
    }


def _telling_share(evidence: Evidence) -> float:
    """The share of rewards that stand out: those not of the commonest sign, or all if they have one sign and vary."""
    signs = sum_by(evidence.cell_sign + 1, evidence.cell_pages)
    return float(1 - signs.max() / signs.sum() or evidence.squares.any())


def _run_length(pages: Floats) -> float:
    """How many observations a period needs for the smaller group to expect `_RUN_HOLDOUT` of them."""
    return float(_RUN_HOLDOUT * max(pages.sum(), 1) / max(pages.sum(axis=0).min(), 1))


def _relative(sampled: float, baseline: float, sampled_variance: float, baseline_variance: float) -> dict[str, Any]:
    """The ratio less 1, with Fieller's interval. It has a meaning only if the baseline is surely above zero."""
    sure = baseline**2 - Z_90**2 * baseline_variance
    if baseline <= 0 or sure <= 0:
        return {"relative": None, "relative_interval": None}
    middle = sampled * baseline / sure
    margin = Z_90 * (sampled**2 * baseline_variance + sure * sampled_variance) ** 0.5 / sure
    return {"relative": sampled / baseline - 1, "relative_interval": [middle - margin - 1, middle + margin - 1]}
