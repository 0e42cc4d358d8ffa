"""The ladder: each line's effect is followed from the first sign, through each later span, up to the reward.

Effects t are relative. With y a rung's column, y' that of the rung before, and b the regression of y on y':

    prior       t = t' + c (mean of the first rung's t) + N(0, q^2 I)
    evidence    y - b y' = x (t - b t') + noise

The size q and the turn c are mixed by their marginal likelihood. The turn is the guard against bait: where the lines
that win first signs go on to lose visitors, it comes out negative, and is applied to younger lines too.
The idea of following effects through a window is that of "Impatient Bandits" (McDonald and others, KDD 2023).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Floats
from stream_app.model.early.signs import Signs

# The sizes that effects on the first sign may have, as standard deviations. All odds are logarithms.
SIZES = np.array([0.02, 0.05, 0.09, 0.15, 0.25, 0.45, 0.9])
SIZE_ODDS = np.array([-3.5, -1.6, -0.5, 0, -0.1, -0.5, -1.4])
# Or the lines leave the first sign alone, which says nothing of how much they move what follows.
_IDLE_SIZE, _IDLE_ODDS = 0.01, -1.0
# What q may be over the whole ladder, against that size or the least. A rung gets its share of the variance.
_OWN_SIZES, _OWN_ODDS, _LEAST_SIZE = np.array([0.16, 0.45, 1.25, 3.6]), np.array([-0.8, 0, -0.8, -3]), 0.08
# What q then may be. With this chance, the reward differs so in any case, in ways that no sign shows, as in its amount.
_UNSEEN_CHANCE = 0.1
_UNSEEN_SIZES, _UNSEEN_ODDS = np.array([0.1, 0.22, 0.45]), np.array([-0.3, 0, -1.2])
# What c may be. The odds are for the whole ladder too, and a rung expects part of the turn that the last one took.
_TURNS, _TURN_ODDS, _MOMENTUM = np.array([0, -0.3, -0.8, -1.5, 0.4]), np.array([0, -1, -2, -2.5, -1]), 0.3
# How far effects on the reward so far may lie from those on the final reward.
_SO_FAR = 0.15
# A column that only repeats the one before is still taken to have this share of noise.
_LEAST_NOISE = 0.02


class Belief(NamedTuple):
    mean: Floats
    """By block and line."""
    covariance: Floats


class Climb(NamedTuple):
    """The effects on the reward."""

    with_signs: Belief
    rewards_alone: Belief
    """From the finished windows' rewards, if effects are as large as the ladder found them to be."""
    idle: float = 0.0
    """The chance that the lines leave the first sign alone."""


class Rung(NamedTuple):
    """The likelihood of z = t - slope t' is exp(shift z - z precision z / 2)."""

    precision: Floats
    shift: Floats
    slope: float = 0.0


class Part(NamedTuple):
    """Some ages' windows, and the sums of columns that are a rung's y and y' in them."""

    ages: slice
    y: Floats
    before: Floats
    stray: float = 0.0
    """How far its effects may lie from the rung's, as a standard deviation."""


class StepPrior(NamedTuple):
    variances: Floats
    turns: Floats
    odds: Floats
    """By variance and turn."""


def direction(signs: Signs) -> int:
    """-1 where rewards are costs, so that signs of life are for the worse."""
    return -1 if signs.sums[:, -1].sum() < 0 and signs.yy[:, -1, :-1].sum() < 0 else 1


def unit_of(signs: Signs, ages: slice, y: Floats) -> float:
    """What an effect of 1 adds to y: its mean, unless it varies little for that. It is 0 where y has not varied."""
    totals = signs.over(ages)
    variation = y.dot(totals.yy).dot(y) if totals.freedom >= 0.5 else 0
    if variation < 1e-200:
        return 0.0
    size = min(totals.sizes.dot(y) / totals.windows, (variation / totals.freedom) ** 0.5 / 2)
    return float(size) * (direction(signs) if y[-1] else 1)


def rung_of(signs: Signs, parts: list[Part]) -> Rung | None:
    """None if y has not varied in any part."""
    scaled, across, below = [], 0.0, 0.0
    for ages, y, before, stray in parts:
        if unit := unit_of(signs, ages, y):
            totals, pair = signs.over(ages), np.array([y / unit, before / (unit_of(signs, ages, before) or np.inf)])
            # The variances of y and of y', and their covariance.
            (own, both), (_, earlier) = (pair.dot(totals.yy).dot(pair.T) / totals.freedom).tolist()
            across, below = across + totals.freedom * both / own, below + totals.freedom * earlier / own
            scaled.append((totals, pair, own, both, earlier, stray))
    if not scaled:
        return None
    slope = across / below if below else 0.0
    precision, shift, _ = no_evidence(signs)
    for totals, pair, own, both, earlier, stray in scaled:
        # Without its y', a part measures t and not z.
        if slope and not earlier:
            continue
        noise = max(own - 2 * slope * both + slope**2 * earlier, _LEAST_NOISE * own)
        if stray:
            noise += stray**2 * totals.xx.diagonal(0, 1, 2).sum() / shift.size
        precision += totals.xx / noise
        shift += (pair[0] - slope * pair[1]).dot(totals.xy.reshape(pair.shape[1], -1)).reshape(shift.shape) / noise
    return Rung(precision, shift, slope)


def no_evidence(signs: Signs) -> Rung:
    return Rung(np.zeros(signs.xx.shape[1:]), np.zeros(signs.xy.shape[2:]))


def reward_rung(signs: Signs, before: Floats | None = None) -> Rung | None:
    """From the finished windows alone."""
    columns = np.eye(signs.sums.shape[1])
    return rung_of(signs, [Part(slice(-1, None), columns[-1], 0 * columns[0] if before is None else before)])


def _adds_up(signs: Signs) -> bool:
    """Whether the reward goes with all of a window's signs more closely than with those of its last span."""
    yy = signs.yy.sum(axis=0)
    return bool(yy[-1, :-1].sum() ** 2 * yy[-2, -2] >= yy[-1, -2] ** 2 * yy[:-1, :-1].sum() and yy[-1, -1] > 0)


def rungs_of(signs: Signs) -> Iterator[Rung | None]:
    """A rung for each span, and a last for the reward. Windows that are partway through a rung count as they stand.

    Where the reward adds up over the window, so do the rungs. Else its first days would be counted twice.
    """
    columns, spans = np.eye(signs.sums.shape[1]), len(signs.windows) - 1
    before, y, adds_up = 0 * columns[0], columns[0], _adds_up(signs)
    for span in range(spans):
        # A sign-up counts beside the first step, and so still tells where every visitor has an outcome at once.
        y = columns[span + 1] + y * (adds_up or span == 0)
        rung = rung_of(signs, [Part(slice(span, span + 1), y, before), Part(slice(span + 1, None), y, before)])
        before = before if rung is None else y
        yield rung
    every_sign = columns[1:-1].sum(axis=0) * before.any()
    # The reward so far grows with age, so each age has its own unit. They share one allowance for straying.
    so_far = [Part(slice(span, span + 1), columns[-1], every_sign, _SO_FAR * spans**0.5) for span in range(spans)]
    yield rung_of(signs, [*so_far, Part(slice(-1, None), columns[-1], before)])


def start(rung: Rung, sizes: Floats = SIZES, odds: Floats = SIZE_ODDS) -> tuple[Belief, Floats]:
    """The effects under a prior of one of these sizes, and each size's log odds after the evidence."""
    spectrum, axes = np.linalg.eigh(rung.precision)
    shifts = (rung.shift[:, None] @ axes)[:, 0]
    priors = sizes[:, None, None] ** 2
    spread = 1 + priors * np.maximum(spectrum, 0)
    variances = priors / spread
    odds = odds + (variances * shifts**2 - np.log(spread)).sum(axis=(1, 2)) / 2
    variance = _chances(odds).dot(variances.reshape(len(sizes), -1)).reshape(shifts.shape)
    return Belief((axes @ (variance * shifts)[..., None])[..., 0], axes * variance[:, None] @ axes.mT), odds


def climb(signs: Signs, sizes: Floats = SIZES, odds: Floats = SIZE_ODDS) -> Climb | None:
    """None until some sign or reward has varied."""
    rungs, rewards = list(rungs_of(signs)), reward_rung(signs) or no_evidence(signs)
    reached = [(at, rung) for at, rung in enumerate(rungs) if rung is not None]
    if not reached:
        return None
    (below, lowest), *higher = reached
    if below == (top := len(rungs) - 1):
        return Climb(start(lowest, sizes, odds)[0], start(rewards, sizes, odds)[0])
    if rungs[-1] is None:
        higher.append((top, no_evidence(signs)))

    first, odds = start(lowest, np.append(_IDLE_SIZE, sizes), np.append(_IDLE_ODDS, odds))
    idle, size = float(_chances(odds)[0]), float(np.exp(_chances(odds[1:]) @ np.log(sizes)))
    belief, turn, variance = first, 0.0, (1 - idle) * size**2
    for at, rung in higher:
        prior = _step_prior(size, idle, (at - below) / top, turn, at == top)
        belief, turn, own = step(belief, rung, first.mean, prior)
        below, variance = at, variance + own
    return Climb(belief, start(rewards, np.sqrt([variance]), np.zeros(1))[0], idle)


def _step_prior(size: float, idle: float, share: float, last_turn: float, to_reward: bool) -> StepPrior:
    """For a step over this share of the ladder's height.

    Effects on the first sign have this size, unless they are nil, which has the chance `idle`.
    """
    unseen = np.clip(idle + _UNSEEN_CHANCE * to_reward * (1 - idle), 1e-9, 0.97)
    own = np.append(max(size, _LEAST_SIZE) * _OWN_SIZES * share**0.5, _UNSEEN_SIZES * (1 if to_reward else share**0.5))
    odds = np.log(np.append((1 - unseen) * _chances(_OWN_ODDS), unseen * _chances(_UNSEEN_ODDS)))
    return StepPrior(own**2, _TURNS + _MOMENTUM * last_turn, odds[:, None] + _TURN_ODDS + np.log(share) * (_TURNS != 0))


def step(before: Belief, rung: Rung, first: Floats, hypotheses: StepPrior) -> tuple[Belief, float, float]:
    """One Kalman step for each hypothesis, and the normal that matches their mixture. Also the mean c and q^2."""
    precision, left, identity = rung.precision, 1 - rung.slope, np.eye(first.shape[-1])
    own, turns, odds = hypotheses

    # The axes are the size, the block, the line and the turn.
    prior = left**2 * before.covariance + own[:, None, None, None] * identity
    centre = left * before.mean[..., None] + first[..., None] * turns
    explained = precision @ centre
    residual, system = rung.shift[..., None] - explained, identity + precision @ prior
    pull = np.linalg.solve(system, residual)
    odds = odds + (centre * (rung.shift[..., None] - explained / 2)).sum(axis=(0, 1))
    odds += ((residual * (prior @ pull)).sum(axis=(1, 2)) - np.linalg.slogdet(system)[1].sum(axis=1)[:, None]) / 2
    chance = _chances(odds)
    means = before.mean[..., None] + first[..., None] * turns + left * before.covariance @ pull
    means += own[:, None, None, None] * pull
    mean = np.einsum("st,sblt->bl", chance, means)

    variance = float(chance.sum(axis=1) @ own)
    usual = variance * identity
    joint = left * before.covariance + usual
    gain = np.linalg.solve(identity + precision @ (left**2 * before.covariance + usual), precision)
    apart = np.concatenate((means - mean[..., None]) * np.sqrt(chance)[:, None, None], axis=-1)
    covariance = before.covariance + usual - joint @ gain @ joint + apart @ apart.mT
    return Belief(mean, covariance), float(chance.sum(axis=0) @ turns), variance


def _chances(log_odds: Floats) -> Floats:
    odds = np.exp(log_odds - log_odds.max())
    chances: Floats = odds / odds.sum()
    return chances
