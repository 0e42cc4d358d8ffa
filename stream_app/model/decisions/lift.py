"""How much better the sampled pages did than the holdout's, compared within periods."""

from typing import Literal

import numpy as np

from stream_app.arrays import Flags, Floats, starts_of, sum_by
from stream_app.model.decisions.sequential import Looks
from stream_app.model.inference.evidence import Evidence
from stream_app.model.priors import PRIORS, Z_90
from stream_app.snapshots import Lift

# Periods run on until the holdout has about this many observations in them.
_RUN_HOLDOUT = 5
_FEWEST_OBSERVATIONS = 30
# The normal interval needs this many conversions, or the like, to be expected in the smaller group.
_FEWEST_CONVERSIONS = 8


def measure_lift(evidence: Evidence, days: Flags, baseline: Literal["control", "uniform"]) -> Lift:
    """Nothing fades: it is the gain on these `days`, as the mean of each period's difference, by its pages."""
    held = evidence.strata.held_by_day @ days
    others = evidence.strata.pages_by_day @ days - held
    lift = Lift(
        baseline=baseline, status="too_early", observations=int(others), holdout_observations=int(held), verdict=None
    )
    if min(others, held) < _FEWEST_OBSERVATIONS:
        return lift
    pages, sums, squares = _runs(_by_day(evidence, days))
    fewest = pages.sum(axis=0).min()
    if fewest < _FEWEST_OBSERVATIONS or fewest * _telling_share(evidence) < _FEWEST_CONVERSIONS:
        return lift

    share = pages.sum(axis=1) / pages.sum()
    sampled, held_out = (share @ (sums / pages) + evidence.centre).tolist()
    variation = (squares - sums**2 / pages).clip(0)
    # With few conversions, a group that did badly by chance also seems to vary little. The pooled variance does not.
    pooled = (squares.sum(axis=1) - sums.sum(axis=1) ** 2 / pages.sum(axis=1)).clip(0) / (pages.sum(axis=1) - 1)
    reach = share[:, None] ** 2 / pages
    own = (reach * variation / (pages - 1).clip(1)).sum(axis=0)
    variances = np.maximum(own, pooled @ reach)
    difference, sd = sampled - held_out, float(variances.sum()) ** 0.5
    lift.status, lift.baseline_reward, lift.difference = "measured", held_out, difference
    lift.interval = [difference - Z_90 * sd, difference + Z_90 * sd]
    lift.relative, lift.relative_interval = relative(sampled, held_out, np.diag(variances))

    sign, scale = np.sign(difference), evidence.scale(np.ones(len(evidence.sums)))
    if scale > 0 and sign == np.sign(_uncut(evidence, days, difference)):
        means, sizes = sign * sums / pages / scale, pages.T[:, :, None]
        gaps = means[:, :1] - means[:, 1:]
        looks = Looks.of(sizes[0], sizes[1], gaps, pooled / scale / scale, np.arange(len(pages)), len(pages))
        if looks.is_proved(PRIORS.proof)[0]:
            lift.verdict = "gain" if sign > 0 else "loss"
    return lift


def _by_day(evidence: Evidence, days: Flags) -> Floats:
    """Pages, sums and squares, by day, outside the holdout and in it."""
    day = evidence.strata.day[evidence.total_row]
    counted = days[day]
    cell = (2 * day + evidence.total_holdout)[counted]
    columns = evidence.total_pages, evidence.total_columns[-1], evidence.total_products[-1]
    return np.array([sum_by(cell, each[counted], 2 * len(days)).reshape(-1, 2) for each in columns], float)


def _runs(by_day: Floats) -> Floats:
    """The same by run of days that has both groups."""
    # A period with one group alone, such as the history from before there was a holdout, says nothing of the gap.
    by_day = by_day[:, (by_day[0].min(axis=1) > 0) | (by_day[0].sum(axis=1) < _run_length(by_day[0]))]
    before = by_day[0].sum(axis=1).cumsum() - by_day[0].sum(axis=1)
    runs = np.add.reduceat(by_day, starts_of((before // _run_length(by_day[0])).astype(np.intp)), axis=1)
    return runs[:, runs[0].min(axis=1) > 0]


def _uncut(evidence: Evidence, days: Flags, difference: float) -> float:
    """The difference with outliers at their full size."""
    if not evidence.outliers:
        return difference
    pages, sums, _ = _runs(_by_day(evidence.uncut(), days))
    return float(pages.sum(axis=1) @ (sums / pages) @ [1, -1])


def _telling_share(evidence: Evidence) -> float:
    """The share of rewards that stand out: those not of the commonest sign, or all if they have one sign and vary."""
    signs = sum_by(evidence.total_sign + 1, evidence.total_pages)
    return float(1 - signs.max() / signs.sum() or evidence.squares.any())


def _run_length(pages: Floats) -> float:
    """How many observations a period needs for the smaller group to expect `_RUN_HOLDOUT` of them."""
    return float(_RUN_HOLDOUT * max(pages.sum(), 1) / max(pages.sum(axis=0).min(), 1))


def relative(mean: float, baseline: float, covariance: Floats) -> tuple[float | None, list[float] | None]:
    """The ratio less 1, with Fieller's interval. It has a meaning only if the baseline is surely above zero."""
    (own, both), (_, of_baseline) = (Z_90**2 * covariance).tolist()
    sure = baseline**2 - of_baseline
    if baseline <= 0 or sure <= 0:
        return None, None
    middle = (mean * baseline - both) / sure
    margin = max(middle**2 - (mean**2 - own) / sure, 0) ** 0.5
    return mean / baseline - 1, [middle - margin - 1, middle + margin - 1]
