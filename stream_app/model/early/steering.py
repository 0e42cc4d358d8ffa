"""Adds what the ladder knows beyond the finished windows' rewards to what the adaptive model makes of those rewards.

The adaptive model reads rewards far more carefully than the ladder, and may have seen more of them. So the ladder is
solved twice, with the signs and with the rewards alone, and only the difference is added. Without signs it is nil.
"""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints
from stream_app.model.early.ladder import Climb, climb, finished_rewards, fit_rungs, parts_by_rung, start, units_of
from stream_app.model.early.signs import Signs
from stream_app.model.effects import Effects, Normal, Slots
from stream_app.model.ledger import Variates
from stream_app.model.stacks import only

# How far a group's effects may lie from the shared ones. The first stands for not at all.
_DEPARTURES = np.array([0.001, 0.06, 0.12, 0.24, 0.48])
_DEPARTURE_ODDS = np.log([1, 0.3, 0.3, 0.17, 0.08])
_LEAST_CHANCE = 0.7
_MOST_LINES, _MOST_WEIGHTS = 128, 8_192


class Groups(NamedTuple):
    """Groups of contexts, and how far some lines' effects in each lie from the shared ones."""

    chance: float
    variates: list[int]
    values: Ints
    """A row per group: the index of its value of each of `variates`."""
    lines: Ints
    departure: Floats
    variance: Floats
    """Of the effect in that group."""


class Standing(NamedTuple):
    """What is believed of the lines of a stack of pools, in units of each one's `scale`."""

    scale: Floats
    shared: Effects
    groups: dict[int, Groups]
    """Of the pools that have any."""

    def in_units(self, unit: Floats) -> "Standing":
        factor = self.scale / unit
        shared = Effects(self.shared.mean * factor[:, None], self.shared.variance * factor[:, None] ** 2)
        groups = {
            pool: own._replace(departure=own.departure * factor[pool], variance=own.variance * factor[pool] ** 2)
            for pool, own in self.groups.items()
        }
        return Standing(unit, shared, groups)


def steer(signs: Signs, ladder: Climb, known: Standing | None, slots: Slots, variates: list[Variates]) -> Standing:
    """`known` is from the rewards, and None until those have varied."""
    unit = units_of(signs, finished_rewards(signs))[:, 0]
    unit = np.where(unit, unit, signs.direction * (known.scale if known else 1.0))
    known = known and known.in_units(unit)

    pages, members = signs.pages.sum(axis=1), slots.members
    # A line that has hardly been shown has little say in its slot's level.
    pages = pages + 0.05 * slots.mean(pages, members) + 1

    def independent(normal: Normal) -> Effects:
        mean, variance = slots.independent(normal, pages, normal.by_line.variance)
        return Effects(mean, np.maximum(variance, 1e-12))

    shared = independent(ladder.with_signs)
    if known:
        centred = known.shared._replace(mean=known.shared.mean - slots.mean(known.shared.mean, pages))
        shared, idle = _combine(centred, independent(ladder.rewards_alone), shared), ladder.idle[:, None]
        # Signs that the lines do not move bring more noise than news.
        shared = Effects(*(idle * one + (1 - idle) * other for one, other in zip(centred, shared, strict=True)))
    shared = shared._replace(mean=shared.mean - slots.mean(shared.mean, members))
    groups = dict(known.groups) if known else {}
    for pool, by_context in enumerate(signs.by_context):
        if by_context:
            own, sizes = only(np.arange(len(unit)) == pool, signs), [*map(len, variates[pool].values())]
            if found := _by_context(own, shared.variance[pool], groups.get(pool), slots.slot[pool], sizes):
                groups[pool] = found
    return Standing(unit, shared, groups).in_units(abs(unit))


def _combine(known: Effects, alone: Effects, with_signs: Effects) -> Effects:
    """In information form, `known` plus `with_signs` less `alone`. The signs never take precision away."""
    gain = (1 / with_signs.variance - 1 / alone.variance).clip(0)
    precision = 1 / np.minimum(known.variance, alone.variance).clip(1e-12)
    move = (with_signs.mean - alone.mean) / with_signs.variance + gain * (alone.mean - known.mean)
    return Effects(known.mean + move / (precision + gain), known.variance * precision / (precision + gain))


def _by_context(signs: Signs, shared: Floats, known: Groups | None, slot: Ints, sizes: list[int]) -> Groups | None:
    """One pool's ladder once more, on what each group departs by. The groups are those of the rewards, if any.

    `shared` is the variance of the shared effects, and `sizes` count each variate's values.
    """
    values = np.column_stack(np.unravel_index(signs.by_context[0].contexts, sizes))
    groups = known or _division(signs, values, slot)
    if groups is None:
        return None
    members = (groups.values[:, None] == values[:, groups.variates]).all(axis=2)
    departures = signs.departures(members, groups.lines, slot)
    _, ladder = climb(departures, _DEPARTURES[1:], _DEPARTURE_ODDS[1:])
    if ladder is None:
        return known

    def by_group(normal: Normal) -> Effects:
        return Effects(*(each.reshape(len(members), -1) for each in normal))

    found = by_group(ladder.with_signs)
    variance = shared[groups.lines] + found.variance
    if known:
        found = _combine(Effects(known.departure, known.variance), by_group(ladder.rewards_alone), found)
        variance = np.minimum(variance, found.variance)
    return groups._replace(departure=found.mean, variance=variance)


def _division(signs: Signs, values: Ints, slot: Ints) -> Groups | None:
    """By one variate or by all, whichever the first signs favour, if they favour any. Its effects are yet to find."""
    variates = list(range(values.shape[1]))
    choices = [[each] for each in variates] + [variates] * (len(variates) > 1)
    by_pages = np.argsort(-signs.pages[0].sum(axis=0).astype(np.float32), kind="stable")
    best = None
    for choice in choices:
        named, group = np.unique(values[:, choice], axis=0, return_inverse=True)
        lines = np.sort(by_pages[: max(2, min(_MOST_LINES, _MOST_WEIGHTS // len(named)))])
        departures = signs.departures(np.equal.outer(np.arange(len(named)), group), lines, slot)
        if rung := next((rung for rung in fit_rungs(departures, *parts_by_rung(departures)) if rung.varied[0]), None):
            none, *some = start(rung, _DEPARTURES, _DEPARTURE_ODDS)[1][0]
            # Two variates may divide the pages alike, and then rounding must not choose between them.
            odds = round(float(np.logaddexp.reduce(some) - none - np.log(len(choices))), 6)
            if best is None or odds > best[0]:
                best = odds, choice, named, lines
    if best is None or (chance := float(np.exp(-np.logaddexp(0, -best[0])))) < _LEAST_CHANCE:
        return None
    return Groups(chance, *best[1:], np.zeros(0), np.zeros(0))
