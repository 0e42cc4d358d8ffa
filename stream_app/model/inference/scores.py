"""What traffic follows: the estimate, steered by early signs if there are any.

It is Thompson sampling with a narrowed posterior: a line is drawn as often as its `score + spread * noise` would be
among the highest of its slot.
"""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, rounded
from stream_app.model.inference.estimate import Estimate
from stream_app.model.inference.ladder import climb
from stream_app.model.inference.lineup import Effects, Lineup, Normal
from stream_app.model.inference.signs import Signs
from stream_app.model.inference.steering import Groups, Outlook, steer
from stream_app.model.priors import PRIORS
from stream_app.model.sums.variates import Variates, context_named
from stream_app.snapshots import Segment, Segments


class Scores(NamedTuple):
    score: Floats
    spread: Floats
    segments: Segments | None = None
    by_signs: Effects | None = None
    """Where signs steer: the lines' effects, relative to the reward's size."""
    steered: Effects | None = None
    """Likewise what is behind the scores, in units of the estimate's scale."""


def scores_of(found: Estimate | None, signs: Signs | None, lineup: Lineup, variates: Variates) -> Scores:
    known = _outlook_of(found) if found else None
    if signs and (ladder := climb(signs)):
        outlook = steer(signs, ladder, known, lineup, [*map(len, variates.values())])
        by_signs = outlook.shared
        if found and known and 0 < found.evidence.deals < PRIORS.few_deals:
            # The estimate then tells of the large deals alone, and the signs of the ordinary rewards, so they add up.
            deals = known.in_units(outlook.scale)
            outlook = deals._replace(shared=Effects(deals.shared.mean + by_signs.mean, deals.shared.variance))
        learned = np.maximum(1 - outlook.shared.variance * PRIORS.usual_precision, 0)
        steered = outlook.in_units(known.scale).shared if known else None
        return _narrowed(outlook, learned, lineup, variates)._replace(by_signs=by_signs, steered=steered)
    if found and known:
        return _narrowed(known, found.precision / (found.precision + PRIORS.usual_precision), lineup, variates)
    return Scores(np.zeros(len(lineup.ids)), np.ones(len(lineup.ids)))


def _narrowed(outlook: Outlook, learned: Floats, lineup: Lineup, variates: Variates) -> Scores:
    """`learned` is the share of each line's prior doubt that is gone."""
    # A line that is newer than its rivals uses more of its spread, so that it gets tried.
    boldness = PRIORS.exploration * (1 + np.maximum(lineup.slot_mean(learned, lineup.members) - learned, 0))
    (scale, (mean, variance), groups), segments = outlook, None
    if groups:
        contexts = [context_named(variates, groups.variates, values) for values in groups.values]
        score = scale * (mean[groups.lines] + groups.departure)
        spread = scale * boldness[groups.lines] * np.sqrt(groups.variance)
        rows = map(Segment, ([*each.values()] for each in contexts), rounded(score), rounded(spread))
        segments = Segments(groups.chance, list(contexts[0]), groups.lines.tolist(), list(rows))
    return Scores(scale * mean, scale * boldness * np.sqrt(variance), segments)


def _outlook_of(found: Estimate) -> Outlook:
    groups, (mean, covariance, ridge) = None, found.posterior
    if (division := found.division) and division.matters:
        own = found.lineup.only(division.lines)
        by_group = zip(division.mean, division.covariance, division.precision, strict=True)
        variance = np.array([_independent(own, *each) for each in by_group])
        departure = division.mean - mean[division.lines]
        groups = Groups(division.chance, division.variates, division.values, division.lines, departure, variance)
    variance = _independent(found.lineup, mean, covariance, found.precision + ridge)
    return Outlook(found.scale, Effects(found.contrasts.mean, variance), groups)


def _independent(lineup: Lineup, mean: Floats, covariance: Floats, precision: Floats) -> Floats:
    return lineup.independent(Normal(mean[None], covariance[None]), precision, 1 / precision).variance
