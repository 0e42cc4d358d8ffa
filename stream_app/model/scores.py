"""What a sampler draws from: the estimate, steered by early signs if there are any.

It is Thompson sampling with a narrowed posterior: a slot takes its lines with the highest `score + spread * noise`.
"""

from typing import NamedTuple

import numpy as np

from stream_app.model.adaptive import Estimate
from stream_app.model.arrays import Flags, Floats, Ints, rounded
from stream_app.model.early.effects import Effects, Slots
from stream_app.model.early.steering import Groups, Standing, Steering, steer
from stream_app.model.ledger import context_named
from stream_app.model.lineup import contrast_variance
from stream_app.model.priors import PRIORS
from stream_app.model.reading import Reading
from stream_app.snapshots import Segment, Segments


class Scores(NamedTuple):
    score: Floats
    spread: Floats
    segments: Segments | None = None
    steering: Steering | None = None
    steered: Effects | None = None
    """What is behind the scores where signs steer them, in units of the estimate's scale."""


def scores_of(reading: Reading) -> Scores:
    found, lineup = reading.goal.estimate, reading.lineup
    known = _standing(found) if found else None
    steering = _steered(reading, known)
    if steering:
        standing = steering.standing
        if found and known and 0 < found.evidence.deals < PRIORS.few_deals:
            standing = _with_deals(standing, known.in_units(standing.scale))
        learned = (1 - standing.shared.variance * PRIORS.usual_precision).clip(0)
    elif found and known:
        standing, learned = known, found.precision / (found.precision + PRIORS.usual_precision)
    else:
        return Scores(np.zeros(len(lineup.ids)), np.ones(len(lineup.ids)))

    # A line that is newer than its rivals uses more of its spread, so that it gets tried.
    boldness = PRIORS.exploration * (1 + ((learned @ lineup.average)[lineup.slot] - learned).clip(0))
    scale, (mean, variance), segments = standing.scale, standing.shared, None
    if groups := standing.groups:
        at = groups.lines
        contexts = [context_named(reading.settings.variates, groups.variates, values) for values in groups.values]
        score, spread = scale * (mean[at] + groups.departure), scale * boldness[at] * np.sqrt(groups.variance)
        rows = map(Segment, ([*each.values()] for each in contexts), rounded(score), rounded(spread))
        segments = Segments(groups.chance, list(contexts[0]), at.tolist(), list(rows))
    steered = standing.in_units(found.scale).shared if steering and found else None
    return Scores(scale * mean, scale * boldness * np.sqrt(variance), segments, steering, steered)


def _standing(found: Estimate) -> Standing:
    posterior, same_slot, slot, groups = found.posterior, found.lineup.same_slot, found.lineup.slot, None
    if (division := found.division) and division.matters:
        at = division.lines
        variance = _independent(division.covariance, division.precision, same_slot[at], slot[at])
        departure = division.mean - posterior.mean[at]
        groups = Groups(division.chance, division.variates, division.values, at, departure, variance)
    variance = _independent(posterior.covariance, found.precision + posterior.ridge, same_slot, slot)
    return Standing(found.scale, Effects(found.contrast, variance), groups)


def _steered(reading: Reading, known: Standing | None) -> Steering | None:
    if not reading.climbed:
        return None
    settings, slots = reading.settings, Slots(reading.lineup.slot, reading.lineup.live)
    return steer(*reading.climbed, known, slots, [*map(len, settings.variates.values())], settings.window)


def _with_deals(signs: Standing, deals: Standing) -> Standing:
    """The estimate then tells of the large deals alone, and the signs of the ordinary rewards, so the two add up."""
    return deals._replace(shared=deals.shared._replace(mean=deals.shared.mean + signs.shared.mean))


def _independent(covariance: Floats, precision: Floats, same_slot: Flags, slot: Ints) -> Floats:
    """The variances of independent noises that give the differences within a slot about the variance that they have."""
    average = precision[..., None] * same_slot
    average /= average.sum(axis=-2, keepdims=True).clip(1e-300)
    others = 1 - average.sum(axis=-1)
    return np.where(others > 1e-9, contrast_variance(covariance, average, slot) / others.clip(1e-9), 1 / precision)
