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

from stream_app.arrays import Floats, ratio
from stream_app.model.inference.bayes_factors import log_likelihoods, normalised
from stream_app.model.inference.lineup import Normal
from stream_app.model.inference.matrices import applied, diagonal_of, plus_diagonal
from stream_app.model.inference.signs import Signs
from stream_app.model.priors import PRIORS, Mixture


class Climb(NamedTuple):
    """The lines' effects on the reward."""

    with_signs: Normal
    rewards_alone: Normal
    """From the ended windows' rewards, if effects are as large as the ladder found them to be."""
    idle: float
    """The chance that the lines leave the first sign alone."""


class Sample(NamedTuple):
    """The windows of some spans, and the sums of columns that are a rung's y and y' in them."""

    spans: slice
    y: Floats
    before: Floats | float = 0.0
    stray: float = 0.0
    """How far its effects may lie from the rung's, as a standard deviation."""


class Rung(NamedTuple):
    """The likelihood of z = t - slope t' is exp(shift z - z precision z / 2). It is flat unless y has `varied`."""

    precision: Floats
    shift: Floats
    slope: float
    varied: bool


class _Moments(NamedTuple):
    """By sample, and from `columns` on for y and for y'."""

    spans: Floats
    """1 for each span that the sample has."""
    freedom: Floats
    columns: Floats
    covariance: Floats
    units: Floats
    """What an effect of 1 adds. That is the mean, unless it varies little for that or not at all."""


def _moments(signs: Signs, samples: list[Sample]) -> _Moments:
    spans, width = signs.sums.shape
    has, columns = np.zeros((len(samples), spans)), np.empty((len(samples), 2, width))
    for at, sample in enumerate(samples):
        has[at, sample.spans], columns[at, 0], columns[at, 1] = 1, sample.y, sample.before
    windows, freedom = has @ signs.windows, has @ signs.freedom
    yy = (has @ signs.yy.reshape(spans, -1)).reshape(-1, width, width)
    products = columns @ yy @ columns.mT
    # Columns may vary while their sum does not, and then leave only rounding.
    varied = diagonal_of(products) > np.maximum(1e-12 * applied(columns, diagonal_of(yy)), 1e-200)
    covariance = products / np.maximum(freedom, 0.5)[:, None, None]
    sd = np.sqrt(np.where(varied & (freedom >= 0.5)[:, None], diagonal_of(covariance), 0))
    size = np.minimum(ratio(applied(columns, has @ signs.sizes), windows[:, None]), sd / 2)
    return _Moments(has, freedom, columns, covariance, np.where(columns[..., -1], size * signs.direction, size))


def units_of(signs: Signs, *samples: Sample) -> Floats:
    return _moments(signs, list(samples)).units[:, 0]


def ended_rewards(signs: Signs, before: Floats | float = 0.0) -> Sample:
    return Sample(slice(-1, None), np.eye(signs.sums.shape[1])[-1], before)


def samples_by_rung(signs: Signs) -> Iterator[list[Sample]]:
    """A rung for each span, and a last for the reward. Windows that are partway through a rung count as they stand.

    Where the reward adds up over the window, so do the rungs. Else its first days would be counted twice.
    """
    columns, spans, adds_up = np.eye(signs.sums.shape[1]), len(signs.sums) - 1, _adds_up(signs)
    # A sign-up counts beside the first step, and so still tells where every visitor has an outcome at once.
    ys = columns[: spans + 1].cumsum(axis=0)[1:] if adds_up else [columns[0] + columns[1], *columns[2:-1]]
    rungs = [[Sample(slice(at, at + 1), y), Sample(slice(at + 1, None), y)] for at, y in enumerate(ys)]
    units, before = units_of(signs, *(each for rung in rungs for each in rung)).reshape(-1, 2), 0 * ys[0]
    for at, samples in enumerate(rungs):
        yield [each._replace(before=before) for each in samples]
        before = ys[at] if units[at].any() else before
    # The reward so far grows with age, so each span has its own unit. They share one allowance for straying.
    every_sign, stray = columns[1:-1].sum(axis=0) * before.any(), PRIORS.reward_so_far * spans**0.5
    so_far = [Sample(slice(at, at + 1), columns[-1], every_sign, stray) for at in range(spans)]
    yield [*so_far, ended_rewards(signs, before)]


def fit_rungs(signs: Signs, *rungs: list[Sample]) -> list[Rung]:
    """Regresses each rung's y - b y' on the lines, with its samples weighed by their noise."""
    samples, (spans, _, blocks, lines) = [each for own in rungs for each in own], signs.xy.shape
    rung = np.arange(len(rungs)).repeat([*map(len, rungs)])
    members = np.equal.outer(np.arange(len(rungs)), rung) * 1.0
    has, freedom, columns, covariance, units = _moments(signs, samples)
    varied, scales = units[:, 0] != 0, 1 / np.where(units, units, np.inf)
    # The variances of y and of y' in their units, and their covariance. A y that has not varied says nothing.
    moments = covariance * scales[:, :, None] * scales[:, None]
    own, both, earlier = np.where(varied, moments[:, 0, 0], np.inf), moments[:, 0, 1], moments[:, 1, 1]
    slopes = ratio(members @ (freedom * both / own), members @ (freedom * earlier / own))
    slope = slopes[rung]
    noise = np.maximum(own - 2 * slope * both + slope**2 * earlier, PRIORS.least_noise * own)
    noise += np.square([each.stray for each in samples]) * (has @ diagonal_of(signs.xx).mean(axis=(1, 2)))
    # Without its y', a sample measures t and not z.
    weights = members * ((slope == 0) | (earlier != 0)) / noise
    residual = columns[:, 0] * scales[:, :1] - columns[:, 1] * (slope * scales[:, 1])[:, None]
    residual = (has[:, :, None] * residual[:, None]).reshape(len(samples), -1)
    precision = (weights @ has @ signs.xx.reshape(spans, -1)).reshape(-1, blocks, lines, lines)
    shift = (weights @ residual @ signs.xy.reshape(-1, blocks * lines)).reshape(-1, blocks, lines)
    return [*map(Rung, precision, shift, slopes.tolist(), (members @ varied > 0).tolist())]


def start(rung: Rung, prior: Mixture) -> tuple[Normal, Floats]:
    """The effects under a prior of one of these sizes, and each size's log odds after the evidence."""
    spectrum, axes = np.linalg.eigh(rung.precision)
    spectrum, shifts, priors = np.maximum(spectrum, 0), applied(axes.mT, rung.shift), prior.variances[:, None, None]
    odds = np.log(prior.chances) + log_likelihoods(priors, spectrum, shifts).sum(axis=(1, 2))
    variance = (normalised(odds)[:, None, None] * priors / (1 + priors * spectrum)).sum(axis=0)
    return Normal(applied(axes, variance * shifts), axes * variance[:, None] @ axes.mT), odds


def climb(signs: Signs, prior: Mixture = PRIORS.first_sign) -> Climb | None:
    """From the lowest rung that has varied. None if none has."""
    *rungs, rewards = fit_rungs(signs, *samples_by_rung(signs), [ended_rewards(signs)])
    if not (varied := [at for at, rung in enumerate(rungs) if rung.varied]):
        return None
    below, top = varied[0], len(rungs) - 1
    if below == top:
        return Climb(start(rungs[top], prior)[0], start(rewards, prior)[0], 0.0)

    first, odds = start(rungs[below], prior.beside(*PRIORS.idle_sign))
    idle, size = float(normalised(odds)[0]), float(np.exp(normalised(odds[1:]) @ np.log(prior.sizes)))
    belief, turn, variance = first, 0.0, (1 - idle) * size**2
    for at in sorted({*varied[1:], top}):
        hypotheses = step_prior(size, idle, (at - below) / top, turn, at == top)
        belief, turn, own = kalman_step(belief, rungs[at], first.mean, *hypotheses)
        below, variance = at, variance + own
    doubt = np.linalg.inv(plus_diagonal(rewards.precision, 1 / variance))
    return Climb(belief, Normal(applied(doubt, rewards.shift), doubt), idle)


def step_prior(size: float, idle: float, share: float, last_turn: float, to_reward: bool) -> tuple[Floats, ...]:
    """What q^2 and c may be over this share of the ladder's height, and the log odds of each two.

    Effects on the first sign have this size, unless they are nil, which has the chance `idle`.
    """
    seen, unseen = PRIORS.later_effects, PRIORS.unseen_effects
    chance = min(max(idle + PRIORS.unseen_chance * to_reward * (1 - idle), 1e-9), PRIORS.most_unseen_chance)
    of_size = max(size, PRIORS.least_first_size) ** 2 * share
    variances = np.append(seen.variances * of_size, unseen.variances * (1 if to_reward else share))
    odds = np.log(np.append((1 - chance) * seen.shares, chance * unseen.shares))
    turns, turn_odds = np.array(PRIORS.turns).T
    return variances, turns + PRIORS.momentum * last_turn, odds[:, None] + turn_odds + np.log(share) * (turns != 0)


def kalman_step(
    before: Normal, rung: Rung, first: Floats, variances: Floats, turns: Floats, odds: Floats
) -> tuple[Normal, float, float]:
    """One Kalman step for each hypothesis, and the normal that matches their mixture, with the means of c and q^2.

    Before the step, t' is N(m, V), and `first` are the effects on the first rung. With a = 1 - b, z = t - b t' is
    N(centre, S), where centre = a m + c first and S = a^2 V + q^2 I. With P the rung's precision:

        pull = (I + P S)^-1 (shift - P centre)
        mean of t = m + c first + (a V + q^2 I) pull
        2 log likelihood = centre (2 shift - P centre) + (shift - P centre) S pull - log det (I + P S)

    With K = I + a^2 P V and G = K^-1 P, which is symmetric, I + P S = K (I + q^2 G). So the axes of G serve every q.
    """
    (blocks, lines), left, sizes = first.shape, 1 - rung.slope, variances[:, None, None, None]
    # By block, turn and line.
    shift, turned, carried = rung.shift[:, None], first[:, None] * turns[:, None], left * before.covariance
    centre = left * before.mean[:, None] + turned
    residual, known = shift - centre @ rung.precision, plus_diagonal(left * rung.precision @ carried, 1.0)
    solved = np.linalg.solve(known, np.concatenate([rung.precision, residual.mT], axis=-1))
    spectrum, axes = np.linalg.eigh(solved[..., :lines])
    # By size, block, turn and line.
    spread = 1 + sizes * spectrum[:, None]
    pull = solved[..., lines:].mT @ axes / spread @ axes.mT
    moved, own = pull @ carried, sizes * pull
    fits = np.vecdot(centre, shift + residual) + np.vecdot(residual, left * moved + own) - np.log(abs(spread)).sum(-1)
    chance = normalised((odds + fits.sum(axis=1) / 2).ravel())
    means = (before.mean[:, None] + turned + moved + own).swapaxes(0, 1).reshape(blocks, -1, lines)
    mean, by_size = chance @ means, chance.reshape(odds.shape)

    # The covariance is that of a step with the mean q^2, plus the spread of the hypotheses' means.
    turn, variance = float(by_size.sum(axis=0) @ turns), float(by_size.sum(axis=1) @ variances)
    joint, apart = plus_diagonal(carried, variance) @ axes, means - mean[:, None]
    covariance = plus_diagonal(before.covariance, variance) + apart.mT * chance @ apart
    covariance -= joint * (spectrum / (1 + variance * spectrum))[:, None] @ joint.mT
    return Normal(mean, covariance), turn, variance


def _adds_up(signs: Signs) -> bool:
    """Whether the reward goes with all of a window's signs more closely than with those of its last span."""
    yy = signs.yy.sum(axis=0)
    with_all, with_last = yy[-1, :-1].sum() ** 2 * yy[-2, -2], yy[-1, -2] ** 2 * yy[:-1, :-1].sum()
    # Where only one window has varied the two are equal, and rounding must not choose.
    return bool(with_all >= (1 - 1e-9) * with_last and yy[-1, -1] > 0)
