"""The ladder: each line's effect is followed from the first sign, through each later span, up to the reward.

Effects t are relative. With y a rung's column, y' that of the rung before, and b the regression of y on y':

    prior       t = t' + c (mean of the first rung's t) + N(0, q^2 I)
    evidence    y - b y' = x (t - b t') + noise

The size q and the turn c are mixed by their marginal likelihood. The turn is the guard against bait: where the lines
that win first signs go on to lose visitors, it comes out negative, and is applied to younger lines too.
The idea of following effects through a window is that of "Impatient Bandits" (McDonald and others, KDD 2023).

The first axis of every array is the pool.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Floats, ratio
from stream_app.model.bayes_factors import normalised
from stream_app.model.early.signs import Signs
from stream_app.model.effects import Normal
from stream_app.model.matrices import applied, diagonal_of, plus_diagonal
from stream_app.model.stacks import only

# The sizes that effects on the first sign may have, as standard deviations. All odds are logarithms.
SIZES = np.array([0.02, 0.05, 0.09, 0.15, 0.25, 0.45, 0.9])
SIZE_ODDS = np.array([-3.5, -1.6, -0.5, 0, -0.1, -0.5, -1.4])
# Or the lines leave the first sign alone, which says nothing of how much they move what follows.
_IDLE_SIZE, _IDLE_ODDS = 0.01, -1.0
# What q may be over the whole ladder, against that size or the least. A rung gets its share of the variance.
_OWN_SIZES, _LEAST_SIZE = np.array([0.16, 0.45, 1.25, 3.6]), 0.08
_OWN_CHANCES = normalised(np.array([-0.8, 0, -0.8, -3]))
# What q then may be. With this chance, the reward differs so in any case, in ways that no sign shows, as in its amount.
_UNSEEN_CHANCE = 0.1
_UNSEEN_SIZES, _UNSEEN_CHANCES = np.array([0.1, 0.22, 0.45]), normalised(np.array([-0.3, 0, -1.2]))
# What c may be. The odds are for the whole ladder too, and a rung expects part of the turn that the last one took.
_TURNS, _TURN_ODDS, _MOMENTUM = np.array([0, -0.3, -0.8, -1.5, 0.4]), np.array([0, -1, -2, -2.5, -1]), 0.3
# How far effects on the reward so far may lie from those on the final reward.
_SO_FAR = 0.15
# A column that only repeats the one before is still taken to have this share of noise.
_LEAST_NOISE = 0.02


class Climb(NamedTuple):
    """The effects on the reward, in the pools where some sign or reward has varied."""

    with_signs: Normal
    rewards_alone: Normal
    """From the finished windows' rewards, if effects are as large as the ladder found them to be."""
    idle: Floats
    """The chance that the lines leave the first sign alone."""


class Rung(NamedTuple):
    """The likelihood of z = t - slope t' is exp(shift z - z precision z / 2). It is flat unless y has `varied`."""

    precision: Floats
    shift: Floats
    slope: Floats
    varied: Flags


class Part(NamedTuple):
    """Some ages' windows, and the sums of columns that are a rung's y and y' in them."""

    ages: slice
    y: Floats
    before: Floats | float = 0.0
    stray: float = 0.0
    """How far its effects may lie from the rung's, as a standard deviation."""


class StepPrior(NamedTuple):
    variances: Floats
    turns: Floats
    odds: Floats
    """By variance and turn."""


class _Measures(NamedTuple):
    """By part, and from `columns` on for y and for y'."""

    ages: Floats
    """Not by pool: 1 for each age that the part has."""
    freedom: Floats
    columns: Floats
    products: Floats
    """Centred, of each with each."""
    units: Floats


def _measure(signs: Signs, parts: list[Part]) -> _Measures:
    pools, ages, width = signs.sums.shape
    has, columns = np.zeros((len(parts), ages)), np.empty((pools, len(parts), 2, width))
    for at, part in enumerate(parts):
        has[at, part.ages], columns[:, at, 0], columns[:, at, 1] = 1, part.y, part.before
    windows, freedom = has @ signs.windows[..., None], has @ signs.freedom[..., None]
    yy = (has @ signs.yy.reshape(pools, ages, -1)).reshape(pools, -1, width, width)
    products = columns @ yy @ columns.mT
    variation = diagonal_of(products)
    # Columns may vary while their sum does not, and then leave only rounding.
    varied = (variation > np.maximum(1e-12 * applied(columns, diagonal_of(yy)), 1e-200)) & (freedom >= 0.5)
    variance = np.where(varied, variation, 0) / np.maximum(freedom, 0.5)
    size = np.minimum(ratio(applied(columns, has @ signs.sizes), windows), np.sqrt(variance) / 2)
    units = np.where(columns[..., -1], size * signs.direction[:, None, None], size)
    return _Measures(has, freedom[..., 0], columns, products, units)


def units_of(signs: Signs, *parts: Part) -> Floats:
    """By part: what an effect of 1 adds to y. That is its mean, unless it varies little for that or not at all."""
    return _measure(signs, list(parts)).units[..., 0]


def fit_rungs(signs: Signs, *rungs: list[Part]) -> list[Rung]:
    """Each from its parts."""
    parts, (pools, _, _, blocks, lines) = [part for own in rungs for part in own], signs.xy.shape
    rung = np.arange(len(rungs)).repeat([*map(len, rungs)])
    members = np.equal.outer(np.arange(len(rungs)), rung) * 1.0
    ages, freedom, columns, products, units = _measure(signs, parts)
    varied, scales = units[..., 0] != 0, 1 / np.where(units, units, np.inf)
    # The variances of y and of y' in their units, and their covariance. A y that has not varied says nothing.
    moments = products * scales[..., None] * scales[..., None, :] / np.maximum(freedom, 0.5)[..., None, None]
    own, both, earlier = np.where(varied, moments[..., 0, 0], np.inf), moments[..., 0, 1], moments[..., 1, 1]
    slopes = ratio(applied(members, freedom * both / own), applied(members, freedom * earlier / own))
    slope = slopes.take(rung, axis=1)
    noise = np.maximum(own - 2 * slope * both + slope**2 * earlier, _LEAST_NOISE * own)
    if any(strays := [part.stray**2 for part in parts]):
        noise += strays * applied(ages, diagonal_of(signs.xx).reshape(pools, -1, blocks * lines).mean(axis=2))
    # Without its y', a part measures t and not z.
    weights = members * (((slope == 0) | (earlier != 0)) / noise)[:, None]
    residual = columns[:, :, 0] * scales[..., :1] - columns[:, :, 1] * (slope * scales[..., 1])[..., None]
    residual = (ages[..., None] * residual[:, :, None]).reshape(pools, len(parts), -1)
    shape = pools, len(rungs), blocks, lines
    precision = (weights @ ages @ signs.xx.reshape(pools, -1, blocks * lines * lines)).reshape(*shape, lines)
    shift = (weights @ residual @ signs.xy.reshape(pools, -1, blocks * lines)).reshape(shape)
    by_pool = precision, shift, slopes, applied(members, varied * 1.0) > 0
    return [*map(Rung, *(each.swapaxes(0, 1) for each in by_pool))]


def finished_rewards(signs: Signs, before: Floats | float = 0.0) -> Part:
    return Part(slice(-1, None), np.eye(signs.sums.shape[2])[-1], before)


def _adds_up(signs: Signs) -> Flags:
    """Whether the reward goes with all of a window's signs more closely than with those of its last span."""
    yy = signs.yy.sum(axis=1)
    with_signs = yy[..., :-1].sum(axis=2)
    with_all, with_last = with_signs[:, -1] ** 2 * yy[:, -2, -2], yy[:, -1, -2] ** 2 * with_signs[:, :-1].sum(axis=1)
    # Where only one window has varied the two are equal, and rounding must not choose.
    flags: Flags = (with_all >= (1 - 1e-9) * with_last) & (yy[:, -1, -1] > 0)
    return flags


def parts_by_rung(signs: Signs) -> Iterator[list[Part]]:
    """A rung for each span, and a last for the reward. Windows that are partway through a rung count as they stand.

    Where the reward adds up over the window, so do the rungs. Else its first days would be counted twice.
    """
    columns, spans = np.eye(signs.sums.shape[2]), signs.sums.shape[1] - 1
    y, adds_up, rungs = columns[0], _adds_up(signs)[:, None], []
    for span in range(spans):
        # A sign-up counts beside the first step, and so still tells where every visitor has an outcome at once.
        y = columns[span + 1] + (y * adds_up if span else y)
        rungs.append([Part(slice(span, span + 1), y), Part(slice(span + 1, None), y)])
    units = _measure(signs, [part for parts in rungs for part in parts]).units[..., 0]
    before, varied = 0 * columns[0], np.count_nonzero(units.reshape(-1, spans, 2), axis=2)
    for span, parts in enumerate(rungs):
        yield [Part(part.ages, part.y, before) for part in parts]
        before = np.where(varied[:, span, None], parts[0].y, before)
    every_sign = columns[1:-1].sum(axis=0) * before.any(axis=1, keepdims=True)
    # The reward so far grows with age, so each age has its own unit. They share one allowance for straying.
    so_far = [Part(slice(span, span + 1), columns[-1], every_sign, _SO_FAR * spans**0.5) for span in range(spans)]
    yield [*so_far, finished_rewards(signs, before)]


def start(rung: Rung, sizes: Floats = SIZES, odds: Floats = SIZE_ODDS) -> tuple[Normal, Floats]:
    """The effects under a prior of one of these sizes, and each size's log odds after the evidence."""
    spectrum, axes = np.linalg.eigh(rung.precision)
    shifts = applied(axes.mT, rung.shift)
    priors = sizes[:, None] ** 2
    spread = 1 + priors * np.maximum(spectrum, 0).reshape(len(shifts), 1, -1)
    variances = priors / spread
    odds = odds + (variances * shifts.reshape(len(shifts), 1, -1) ** 2 - np.log(spread)).sum(axis=2) / 2
    variance = (normalised(odds)[:, None] @ variances).reshape(shifts.shape)
    return Normal(applied(axes, variance * shifts), axes * variance[:, :, None] @ axes.mT), odds


def climb(signs: Signs, sizes: Floats = SIZES, odds: Floats = SIZE_ODDS) -> tuple[Flags, Climb | None]:
    """The pools in which some sign or reward has varied, and their way up. Each starts on its lowest rung that has."""
    rungs = fit_rungs(signs, *parts_by_rung(signs), [finished_rewards(signs)])
    varied = np.array([rung.varied for rung in rungs[:-1]])
    if not (climbs := varied.sum(axis=0) > 0).any():
        return climbs, None
    *rungs, rewards = (only(climbs, rung) for rung in rungs)
    below, top = varied.argmax(axis=0)[climbs], len(rungs) - 1
    lowest = Rung(*(np.array([each[at][pool] for pool, at in enumerate(below)]) for each in zip(*rungs, strict=True)))
    has_signs = below < top

    first_odds = np.append(_IDLE_ODDS, odds), np.append(-np.inf, odds)
    first, found = start(lowest, np.append(_IDLE_SIZE, sizes), np.where(has_signs[:, None], *first_odds))
    idle, size = normalised(found)[:, 0], np.exp(np.vecdot(normalised(found[:, 1:]), np.log(sizes)))
    belief, turn, variance = Normal(first.mean.copy(), first.covariance), np.zeros(len(below)), (1 - idle) * size**2
    for at, rung in enumerate(rungs):
        if (steps := (below < at) & (rung.varied | (at == top))).any():
            prior = _step_prior(size[steps], idle[steps], (at - below[steps]) / top, turn[steps], at == top)
            after, turn[steps], own = _step(only(steps, belief), only(steps, rung), first.mean[steps], prior)
            belief.mean[steps], belief.covariance[steps] = after
            below[steps], variance[steps] = at, variance[steps] + own

    doubt = np.linalg.inv(plus_diagonal(rewards.precision, 1 / variance[:, None, None]))
    alone = Normal(applied(doubt, rewards.shift), doubt)
    if not has_signs.all():
        alone.mean[~has_signs], alone.covariance[~has_signs] = start(only(~has_signs, rewards), sizes, odds)[0]
    return climbs, Climb(belief, alone, idle)


def _step_prior(size: Floats, idle: Floats, share: Floats, last_turn: Floats, to_reward: bool) -> StepPrior:
    """For a step over this share of the ladder's height.

    Effects on the first sign have this size, unless they are nil, which has the chance `idle`.
    """
    size, idle, share, last_turn = (each[:, None] for each in (size, idle, share, last_turn))
    unseen = np.minimum(np.maximum(idle + _UNSEEN_CHANCE * to_reward * (1 - idle), 1e-9), 0.97)
    own = (np.maximum(size, _LEAST_SIZE) * _OWN_SIZES) ** 2 * share, _UNSEEN_SIZES**2 * np.where(to_reward, 1, share)
    odds = np.log(np.concatenate([(1 - unseen) * _OWN_CHANCES, unseen * _UNSEEN_CHANCES], axis=1))
    turn_odds = _TURN_ODDS + np.log(share) * (_TURNS != 0)
    return StepPrior(np.concatenate(own, axis=1), _TURNS + _MOMENTUM * last_turn, odds[..., None] + turn_odds[:, None])


def _step(before: Normal, rung: Rung, first: Floats, prior: StepPrior) -> tuple[Normal, Floats, Floats]:
    """One Kalman step for each hypothesis, and the normal that matches their mixture, with the means of c and q^2.

    Before the step, t' is N(m, V), and `first` are the effects on the first rung. With a = 1 - slope, z has the prior
    N(centre, S), where centre = a m + c first and S = a^2 V + q^2 I. With P the rung's precision:

        pull = (I + P S)^-1 (shift - P centre)
        mean of t = m + c first + (a V + q^2 I) pull
        2 log likelihood = centre (2 shift - P centre) + (shift - P centre) S pull - log det (I + P S)

    With K = I + a^2 P V and G = K^-1 P, which is symmetric, I + P S = K (I + q^2 G). So the axes of G serve every q.
    """
    (pools, blocks, lines), covariance, precision = first.shape, before.covariance, rung.precision
    left, sizes = 1 - rung.slope[:, None, None, None], prior.variances[:, None, :, None, None]
    # By pool, block, turn and line.
    shift, turned = rung.shift[:, :, None], first[:, :, None] * prior.turns[:, None, :, None]
    centre, carried = left * before.mean[:, :, None] + turned, left * covariance
    residual, known = shift - centre @ precision, plus_diagonal(precision @ (left * carried), 1.0)
    solved = np.linalg.solve(known, np.concatenate([precision, residual.mT], axis=-1))
    spectrum, axes = np.linalg.eigh(solved[..., :lines])
    # By pool, block, size, turn and line.
    spread = 1 + sizes * spectrum[:, :, None, None]
    along_axes = (solved[..., lines:].mT @ axes)[:, :, None] / spread
    pull = (along_axes.reshape(pools, blocks, -1, lines) @ axes.mT).reshape(along_axes.shape)
    moved, own = (pull.reshape(pools, blocks, -1, lines) @ carried).reshape(pull.shape), sizes * pull
    fits = np.vecdot(residual[:, :, None], left[..., None] * moved + own)
    fits += np.vecdot(centre, shift + residual)[:, :, None] - np.log(abs(spread)).sum(axis=-1)
    odds = prior.odds + fits.sum(axis=1) / 2
    means = ((before.mean[:, :, None] + turned)[:, :, None] + moved + own).reshape(pools, blocks, -1, lines)
    weights = normalised(odds.reshape(pools, 1, 1, -1))
    mean, chance = weights @ means, weights.reshape(odds.shape)

    # The covariance is that of a step with the mean q^2, plus the spread of the hypotheses' means.
    turn, variance = np.vecdot(chance.sum(axis=1), prior.turns), np.vecdot(chance.sum(axis=2), prior.variances)
    usual = variance[:, None, None]
    joint, apart = plus_diagonal(carried, usual) @ axes, means - mean
    covariance = plus_diagonal(covariance, usual)
    covariance -= joint * (spectrum / (1 + usual * spectrum))[:, :, None] @ joint.mT
    covariance += (apart * weights.mT).mT @ apart
    return Normal(mean[:, :, 0], covariance), turn, variance
