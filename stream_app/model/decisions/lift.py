"""How much better the sampled pages did than the holdout's, compared on the same days."""

from typing import Literal

import numpy as np

from stream_app.arrays import Flags, Floats, number_runs, run_starts, starts_of, sum_by
from stream_app.model.decisions.proof import Arms, Looks
from stream_app.model.inference.evidence import Evidence
from stream_app.model.priors import PRIORS, Z_90
from stream_app.snapshots import Lift


def measure_lift(evidence: Evidence, days: Flags, baseline: Literal["control", "uniform"]) -> Lift:
    """Nothing fades: it is the gain on these `days`, as the mean of each matched set's difference, by its pages."""
    held = evidence.strata.held_by_day @ days
    others = evidence.strata.pages_by_day @ days - held
    lift = Lift(
        baseline=baseline, status="too_early", observations=int(others), holdout_observations=int(held), verdict=None
    )
    if min(others, held) < PRIORS.lift_windows:
        return lift
    pages, sums, squares = _matched(_by_day(evidence, days))
    fewest = pages.sum(axis=0).min()
    if fewest < PRIORS.lift_windows or fewest * _telling_share(evidence) < PRIORS.lift_conversions:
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
        # The holdout is drawn at random too, with the same odds for all of a set's visitors.
        level, sets = (sums.sum(axis=1) / pages.sum(axis=1))[:, None], np.arange(len(pages))
        own = (squares - 2 * level * sums + pages * level**2) / (pages * scale) ** 2
        noise = np.column_stack([pooled, pooled]) / scale / scale
        arms = Arms(sets, 0 * sets, sets < 0, pages, pages, sign * sums / pages / scale, own, noise)
        if Looks.of(arms, np.array([0]), np.array([1])).reaches(PRIORS.proof * PRIORS.other_claims, False).any():
            lift.verdict = "gain" if sign > 0 else "loss"
    return lift


def _by_day(evidence: Evidence, days: Flags) -> Floats:
    """Pages, sums and squares, by day, outside the holdout and in it."""
    day = evidence.strata.day[evidence.total_row]
    counted = days[day]
    cell = (2 * day + evidence.total_holdout)[counted]
    columns = evidence.total_pages, evidence.total_columns[-1], evidence.total_products[-1]
    return np.array([sum_by(cell, each[counted], 2 * len(days)).reshape(-1, 2) for each in columns], float)


def _matched(by_day: Floats) -> Floats:
    """The same by matched set of days that has both groups."""
    # A time with one group alone, as before there was a holdout or after a page was shipped, says nothing of the gap.
    pages, is_lone = by_day[0].sum(axis=1), by_day[0].min(axis=1) == 0
    run = number_runs(run_starts(is_lone))
    is_between = (run > 0) & (run < run[-1])
    by_day = by_day[:, ~is_lone | (is_between & (sum_by(run, pages)[run] < _set_size(by_day[0])))]
    before = by_day[0].sum(axis=1).cumsum() - by_day[0].sum(axis=1)
    runs = np.add.reduceat(by_day, starts_of((before // _set_size(by_day[0])).astype(np.intp)), axis=1)
    return runs[:, runs[0].min(axis=1) > 0]


def _uncut(evidence: Evidence, days: Flags, difference: float) -> float:
    """The difference with outliers at their full size."""
    if not evidence.outliers:
        return difference
    pages, sums, _ = _matched(_by_day(evidence.uncut(), days))
    return float(pages.sum(axis=1) @ (sums / pages) @ [1, -1])


def _telling_share(evidence: Evidence) -> float:
    """The share of rewards that stand out: those not of the commonest sign, or all if they have one sign and vary."""
    signs = sum_by(evidence.total_sign + 1, evidence.total_pages)
    return float(1 - signs.max() / signs.sum() or evidence.squares.any())


def _set_size(pages: Floats) -> float:
    """How many observations a set needs for the smaller group to expect enough of them."""
    return float(PRIORS.matched_holdout * max(pages.sum(), 1) / max(pages.sum(axis=0).min(), 1))


def relative(mean: float, baseline: float, covariance: Floats) -> tuple[float | None, list[float] | None]:
    """The ratio less 1, with Fieller's interval. It has a meaning only if the baseline is surely above zero."""
    (own, both), (_, of_baseline) = (Z_90**2 * covariance).tolist()
    sure = baseline**2 - of_baseline
    if baseline <= 0 or sure <= 0:
        return None, None
    middle = (mean * baseline - both) / sure
    margin = max(middle**2 - (mean**2 - own) / sure, 0) ** 0.5
    return mean / baseline - 1, [middle - margin - 1, middle + margin - 1]
