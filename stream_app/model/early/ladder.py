"""The ladder: each line's effect is followed from the first sign, through each later span, up to the reward.

Effects t are relative. With y a rung's column, y' that of the rung before, and b the regression of y on y':

    prior       t = t' + c (mean of the first rung's t) + N(0, q^2 I)
    evidence    y - b y' = x (t - b t') + noise

The size q and the turn c are mixed by their marginal likelihood. The turn is the guard against bait: where the lines
that win first signs go on to lose visitors, it comes out negative, and is applied to younger lines too.
The idea of following effects through a window is that of "Impatient Bandits" (McDonald and others, KDD 2023).
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_app.model.arrays import Floats
from stream_app.model.early.signs import Signs
from stream_app.model.stacks import in_stacks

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


class Step(NamedTuple):
    before: Belief
    rung: Rung
    first: Floats
    """The effects on the first rung."""
    prior: StepPrior

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rung.precision.shape


class Stepped(NamedTuple):
    belief: Belief
    turn: float
    variance: float
    """The means of c and of q^2."""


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


def climb(pools: Sequence[Signs], sizes: Floats = SIZES, odds: Floats = SIZE_ODDS) -> list[Climb | None]:
    """The pools take each step together. One gets None until some sign or reward has varied."""
    climbers = [_climb(signs, sizes, odds) for signs in pools]
    ends: list[Climb | None] = [None] * len(pools)
    taken: Mapping[int, Any] = dict.fromkeys(range(len(pools)))
    while taken:
        wanted = {}
        for at, stepped in taken.items():
            try:
                wanted[at] = climbers[at].send(stepped)
            except StopIteration as end:
                ends[at] = end.value
        taken = in_stacks(_take_steps, wanted)
    return ends


def _climb(signs: Signs, sizes: Floats, odds: Floats) -> Generator[Step, Stepped, Climb | None]:
    """One pool's way up. It yields each step, and is sent the result."""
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
        belief, turn, own = yield Step(belief, rung, first.mean, prior)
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


def _take_steps(steps: list[Step]) -> Iterator[Stepped]:
    """One Kalman step for each hypothesis, and the normal that matches their mixture."""
    # The axes are the pool, the size, the block, the line and the turn.
    columns = zip(*((*before, *rung, first, *prior) for before, rung, first, prior in steps), strict=True)
    mean, covariance, precision, shift, slope, first, own, turns, odds = map(np.array, columns)
    mean, shift, first = (each[:, None, :, :, None] for each in (mean, shift, first))
    covariance, precision, left = covariance[:, None], precision[:, None], 1 - slope.reshape(-1, 1, 1, 1, 1)
    sizes, turned, identity = own[..., None, None, None], first * turns[:, None, None, None], np.eye(mean.shape[3])

    carried = left**2 * covariance
    centre = left * mean + turned
    explained, known = precision @ centre, identity + precision @ carried
    residual, system = shift - explained, known + sizes * precision
    pull = np.linalg.solve(system, residual)
    moved = covariance @ pull * left
    fits = centre * (2 * shift - explained) + residual * (left * moved + sizes * pull)
    odds = odds + (fits.sum(axis=(2, 3)) - np.linalg.slogdet(system)[1].sum(axis=2, keepdims=True)) / 2
    chance = _chances(odds.reshape(len(steps), -1)).reshape(odds.shape)
    means, weights = mean + turned + moved + sizes * pull, chance[:, :, None, None]
    mean = (weights * means).sum(axis=-1, keepdims=True).sum(axis=1, keepdims=True)

    turn, variance = np.vecdot(chance.sum(axis=1), turns), np.vecdot(chance.sum(axis=2), own)
    usual = variance.reshape(left.shape)
    joint = left * covariance + usual * identity
    gain = np.linalg.solve(known + usual * precision, precision)
    apart = np.moveaxis((means - mean) * np.sqrt(weights), 1, 3).reshape(len(steps), 1, *mean.shape[2:4], -1)
    covariance = covariance + usual * identity - joint @ gain @ joint + apart @ apart.mT
    return map(Stepped, map(Belief, mean[:, 0, :, :, 0], covariance[:, 0]), turn.tolist(), variance.tolist())


def _chances(log_odds: Floats) -> Floats:
    odds = np.exp(log_odds - log_odds.max(axis=-1, keepdims=True))
    chances: Floats = odds / odds.sum(axis=-1, keepdims=True)
    return chances
