"""Adds what the ladder knows beyond the ended windows' rewards to what the adaptive model makes of those rewards.

The adaptive model reads rewards far more carefully than the ladder, and may have seen more of them. So the ladder is
solved twice, with the signs and with the rewards alone, and only the difference is added. Without signs it is nil.
"""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints
from stream_app.model.inference.bayes_factors import chances
from stream_app.model.inference.contexts import best_known_lines, likeliest, partitions
from stream_app.model.inference.ladder import Climb, climb, ended_rewards, fit_rungs, samples_by_rung, start, units_of
from stream_app.model.inference.lineup import Effects, Lineup, Normal
from stream_app.model.inference.signs import Signs
from stream_app.model.priors import PRIORS


class Groups(NamedTuple):
    """Groups of contexts, and how far some lines' effects in each lie from the shared ones."""

    chance: float
    variates: list[int]
    values: Ints
    """Both as in a `Partition`."""
    lines: Ints
    departure: Floats
    variance: Floats
    """Of the effect in that group."""


class Outlook(NamedTuple):
    """What is expected of the lines, in units of the `scale`."""

    scale: float
    shared: Effects
    groups: Groups | None

    def in_units(self, unit: float) -> "Outlook":
        factor, groups = self.scale / unit, self.groups
        groups = groups and groups._replace(departure=groups.departure * factor, variance=groups.variance * factor**2)
        return Outlook(unit, Effects(self.shared.mean * factor, self.shared.variance * factor**2), groups)


def steer(signs: Signs, ladder: Climb, known: Outlook | None, lineup: Lineup, sizes: list[int]) -> Outlook:
    """`known` is from the rewards, and None until those have varied. `sizes` count each variate's values."""
    unit = float(units_of(signs, ended_rewards(signs))[0]) or signs.direction * (known.scale if known else 1.0)
    known, pages = known and known.in_units(unit), signs.pages.sum(axis=0)
    # A line that has hardly been shown has little say in its slot's level.
    pages = pages + PRIORS.least_say * lineup.slot_mean(pages, lineup.members) + 1

    def independent(normal: Normal) -> Effects:
        mean, variance = lineup.independent(normal, pages, normal.by_line.variance)
        return Effects(mean, np.maximum(variance, 1e-12))

    shared = independent(ladder.with_signs)
    if known:
        centred = known.shared._replace(mean=known.shared.mean - lineup.slot_mean(known.shared.mean, pages))
        shared, idle = combine(centred, independent(ladder.rewards_alone), shared), ladder.idle
        # Signs that the lines do not move bring more noise than news.
        shared = Effects(*(idle * one + (1 - idle) * other for one, other in zip(centred, shared, strict=True)))
    shared = shared._replace(mean=shared.mean - lineup.slot_mean(shared.mean, lineup.members))
    groups = known.groups if known else None
    if len(signs.contexts) > 1:
        groups = _by_context(signs, shared.variance, groups, lineup.slot, sizes)
    return Outlook(unit, shared, groups).in_units(abs(unit))


def combine(known: Effects, alone: Effects, with_signs: Effects) -> Effects:
    """In information form, `known` plus `with_signs` less `alone`. The signs never take precision away."""
    gain = (1 / with_signs.variance - 1 / alone.variance).clip(0)
    precision = 1 / np.minimum(known.variance, alone.variance).clip(1e-12)
    move = (with_signs.mean - alone.mean) / with_signs.variance + gain * (alone.mean - known.mean)
    return Effects(known.mean + move / (precision + gain), known.variance * precision / (precision + gain))


def _by_context(signs: Signs, shared: Floats, known: Groups | None, slot: Ints, sizes: list[int]) -> Groups | None:
    """The ladder once more, on what each group departs by. The groups are those of the rewards, if any.

    `shared` is the variance of the shared effects.
    """
    if not (groups := known or _division(signs, slot, sizes)):
        return None
    values = np.column_stack(np.unravel_index(signs.contexts, sizes))
    members = (groups.values[:, None] == values[:, groups.variates]).all(axis=2)
    if not (ladder := climb(signs.departures(members, groups.lines, slot), PRIORS.departures)):
        return known

    def by_group(normal: Normal) -> Effects:
        return Effects(*(each.reshape(len(members), -1) for each in normal))

    found = by_group(ladder.with_signs)
    variance = shared[groups.lines] + found.variance
    if known:
        found = combine(Effects(known.departure, known.variance), by_group(ladder.rewards_alone), found)
        variance = np.minimum(variance, found.variance)
    return groups._replace(departure=found.mean, variance=variance)


def _division(signs: Signs, slot: Ints, sizes: list[int]) -> Groups | None:
    """By the partition that the first signs favour, if they favour any. Its effects are yet to find."""
    choices, known = partitions(signs.contexts, sizes), signs.pages.sum(axis=0)
    odds = np.full(len(choices), -np.inf)
    for at, (_, values, group) in enumerate(choices):
        members = np.equal.outer(np.arange(len(values)), group)
        departures = signs.departures(members, best_known_lines(known, len(values)), slot)
        if rung := next((each for each in fit_rungs(departures, *samples_by_rung(departures)) if each.varied), None):
            odds[at] = np.logaddexp.reduce(start(rung, PRIORS.departures)[1]) - np.log(len(choices))
    variates, values, _ = choices[likeliest(odds)]
    if (chance := float(chances(odds.max(keepdims=True))[0])) < max(PRIORS.least_context_chance):
        return None
    return Groups(chance, variates, values, best_known_lines(known, len(values)), np.zeros(0), np.zeros(0))
