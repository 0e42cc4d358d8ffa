"""What a sampler draws from: the estimate, steered by early signs if there are any.

It is Thompson sampling with a narrowed posterior: a slot takes its lines with the highest `score + spread * noise`.
"""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, rounded
from stream_app.model.adaptive import Estimate
from stream_app.model.early.findings import Findings, describe
from stream_app.model.early.ladder import climb
from stream_app.model.early.signs import Weighing, read_signs
from stream_app.model.early.steering import Groups, Standing, steer
from stream_app.model.effects import Effects, Normal, Slots
from stream_app.model.ledger import Variates, context_named
from stream_app.model.lineup import Lineup
from stream_app.model.priors import PRIORS
from stream_app.model.stacks import in_stacks, only
from stream_app.snapshots import Segment, Segments


class Grounds(NamedTuple):
    """What one pool's scores rest on."""

    lineup: Lineup
    variates: Variates
    found: Estimate | None
    signs: Weighing | None

    def shape(self) -> tuple[int, bool, tuple[int, bool] | None]:
        return len(self.lineup.ids), self.found is None, self.signs and (self.signs.window_ms, self.signs.sums.paired)


class Scores(NamedTuple):
    score: Floats
    spread: Floats
    segments: Segments | None = None
    findings: Findings | None = None
    steered: Effects | None = None
    """What is behind the scores where signs steer them, in units of the estimate's scale."""


def scores_of(pools: Sequence[Grounds]) -> list[Scores]:
    scores = in_stacks(_by_signs, {at: pool for at, pool in enumerate(pools) if pool.signs}, Grounds.shape)
    rest = {at: pool for at, pool in enumerate(pools) if pool.found and at not in scores}
    scores |= in_stacks(_by_rewards, rest, Grounds.shape)
    return [
        scores.get(at) or Scores(np.zeros(len(pool.lineup.ids)), np.ones(len(pool.lineup.ids)))
        for at, pool in enumerate(pools)
    ]


def _by_rewards(pools: list[Grounds]) -> Iterator[Scores]:
    estimates, slots = [pool.found for pool in pools if pool.found], Slots.of([pool.lineup for pool in pools])
    precision = np.array([found.precision for found in estimates])
    return _scores(pools, _standing(estimates, slots), precision / (precision + PRIORS.usual_precision), slots)


def _by_signs(stack: list[Grounds]) -> list[Scores | None]:
    """None for a pool in which no sign or reward has varied."""
    weighings = [pool.signs for pool in stack if pool.signs]
    if not (signs := read_signs(weighings)):
        return [None] * len(stack)
    climbs, ladder = climb(signs)
    if not ladder:
        return [None] * len(stack)
    signs, pools = only(climbs, signs), list(compress(stack, climbs))
    estimates, slots = [pool.found for pool in pools if pool.found], Slots.of([pool.lineup for pool in pools])
    known = _standing(estimates, slots) if estimates else None
    standing = steer(signs, ladder, known, slots, [pool.variates for pool in pools])
    findings = describe(signs, standing.shared, slots, weighings[0].window_ms)
    steered: list[Effects | None] = [None] * len(pools)
    if known:
        if any(has_deals := [0 < found.summary.deals < PRIORS.few_deals for found in estimates]):
            standing = _with_deals(standing, known.in_units(standing.scale), has_deals)
        steered = [*map(Effects, *standing.in_units(known.scale).shared)]
    learned = np.maximum(1 - standing.shared.variance * PRIORS.usual_precision, 0)
    scores = zip(_scores(pools, standing, learned, slots), findings, steered, strict=True)
    in_turn = (Scores(*own[:3], found, effects) for own, found, effects in scores)
    return [next(in_turn) if has_climbed else None for has_climbed in climbs]


def _scores(pools: list[Grounds], standing: Standing, learned: Floats, slots: Slots) -> Iterator[Scores]:
    # A line that is newer than its rivals uses more of its spread, so that it gets tried.
    boldness = PRIORS.exploration * (1 + np.maximum(slots.mean(learned, slots.members) - learned, 0))
    scale, (mean, variance), segments = standing.scale[:, None], standing.shared, {}
    for pool, groups in standing.groups.items():
        at = groups.lines
        contexts = [context_named(pools[pool].variates, groups.variates, values) for values in groups.values]
        score = scale[pool] * (mean[pool, at] + groups.departure)
        spread = scale[pool] * boldness[pool, at] * np.sqrt(groups.variance)
        rows = map(Segment, ([*each.values()] for each in contexts), rounded(score), rounded(spread))
        segments[pool] = Segments(groups.chance, list(contexts[0]), at.tolist(), list(rows))
    return map(Scores, scale * mean, scale * boldness * np.sqrt(variance), map(segments.get, range(len(pools))))


def _standing(estimates: list[Estimate], slots: Slots) -> Standing:
    groups = {}
    for pool, found in enumerate(estimates):
        if (division := found.division) and division.matters:
            at, each_group = division.lines, (len(division.values), 1)
            own = Slots.numbered(np.tile(found.lineup.slot[at], each_group), np.tile(found.lineup.live[at], each_group))
            variance = _independent(division.mean, division.covariance, division.precision, own)
            departure = division.mean - found.posterior.mean[at]
            groups[pool] = Groups(division.chance, division.variates, division.values, at, departure, variance)
    columns = ((found.scale, found.contrast, found.precision, *found.posterior) for found in estimates)
    scale, contrast, precision, mean, covariance, ridge = map(np.array, zip(*columns, strict=True))
    return Standing(scale, Effects(contrast, _independent(mean, covariance, precision + ridge, slots)), groups)


def _independent(mean: Floats, covariance: Floats, precision: Floats, slots: Slots) -> Floats:
    return slots.independent(Normal(mean[:, None], covariance[:, None]), precision, 1 / precision).variance


def _with_deals(signs: Standing, deals: Standing, has_deals: list[bool]) -> Standing:
    """The estimate then tells of the large deals alone, and the signs of the ordinary rewards, so the two add up."""
    added = deals.shared._replace(mean=deals.shared.mean + signs.shared.mean)
    shared = np.where(np.array(has_deals)[:, None], added, signs.shared)
    groups = {pool: own for pool, own in signs.groups.items() if not has_deals[pool]}
    groups |= {pool: own for pool, own in deals.groups.items() if has_deals[pool]}
    return Standing(signs.scale, Effects(*shared), groups)
