"""The adaptive model once more, from the pages themselves, with dense matrices and a loop for every sum.

It keeps no tallies and takes no short cuts, so it is slow, and can be read beside a textbook.
"""

from typing import NamedTuple

import numpy as np

from stream_app.model.priors import PRIORS

SIZES = np.geomspace(*PRIORS.size_grid)


class Pages(NamedTuple):
    x: np.ndarray
    """A row per page, with a 1 for each of its lines."""
    reward: np.ndarray
    day: np.ndarray
    context: np.ndarray
    fade: np.ndarray
    epoch: np.ndarray
    """Or, for the signs, how far the window has run."""


def normalised(logs):
    odds = np.exp(logs - np.max(logs))
    return odds / odds.sum()


def log_evidence(xx, xr, covariance):
    """The log of the integral of exp(xr w - w xx w / 2) over a normal prior of w with mean 0."""
    spread = np.eye(len(xr)) + covariance @ xx
    return (xr @ np.linalg.solve(spread, covariance @ xr) - np.linalg.slogdet(spread)[1]) / 2


def set_indicators(pages):
    """A column for each matched set: a day and context, which goes on into the next days until it has enough pages."""
    columns = {}
    for epoch, context in set(zip(pages.epoch, pages.context, strict=True)):
        here, before = (pages.epoch == epoch) & (pages.context == context), 0
        for day in sorted(set(pages.day[here])):
            rows, own = here & (pages.day == day), (epoch, context, before // PRIORS.matched_pages)
            columns[own], before = columns.get(own, False) | rows, before + rows.sum()
    return np.array(list(columns.values()), float).T


def scale_of(reward, weights):
    """Half the mean distance from the mean, where the rewards of one sign are at their root mean square distance."""
    distance, signs = reward - np.average(reward, weights=weights), np.sign(reward)
    by_sign = [np.sqrt(weights[signs == s].sum() * weights[signs == s] @ distance[signs == s] ** 2) for s in (-1, 0, 1)]
    return sum(by_sign) / weights.sum() / 2


def centred(pages, *columns):
    """The columns less their means in each matched set; the sets; and the matrix that gives those means."""
    sets = set_indicators(pages)
    projection = np.linalg.solve(sets.T @ (pages.fade[:, None] * sets), sets.T * pages.fade)
    return *(each - sets @ (projection @ each) for each in columns), sets, projection


def among_those_who_saw(x, weights):
    """Each line less its share of the lines on the page, where all are in one slot."""
    return x - np.outer(x.sum(axis=1), weights / weights.sum())


def likelihood(pages):
    """The scale; xx and its diagonal by epoch and context; and for each part of the reward its xr, noise and size."""
    (x, reward, sets, projection), fade = centred(pages, pages.x, pages.reward), pages.fade
    shown = projection @ pages.x
    own_x = pages.x - pages.x.sum(axis=1, keepdims=True) * (sets @ (shown / shown.sum(axis=1, keepdims=True)))
    variance = fade @ reward**2 / (fade @ (1 - np.einsum("ij,ji->i", sets, projection)))
    scale = scale_of(pages.reward, fade)
    precision = scale**2 / variance

    converted = (pages.reward != 0) * (fade @ pages.reward) / (fade @ (pages.reward != 0))
    converted -= sets @ (projection @ converted)
    noise = (fade @ converted**2) / (fade @ reward**2)
    parts = [(reward, 1, 1)]
    if PRIORS.least_part < noise < 1 - PRIORS.least_part:
        parts = [(converted, noise, 1), (reward - converted, 1 - noise, PRIORS.amount_size)]

    information = sets @ (projection @ (x**2 @ (1 / (fade @ x**2 + 1))))
    shape = pages.epoch.max() + 1, pages.context.max() + 1
    tables = {at: (pages.epoch == at[0]) & (pages.context == at[1]) for at in np.ndindex(shape)}
    usual = sum(fade[rows].sum() * scale_of(pages.reward[rows], fade[rows]) for rows in tables.values()) / fade.sum()
    xx, xr = np.zeros((*shape, x.shape[1], x.shape[1])), np.zeros((len(parts), *shape, x.shape[1]))
    diagonal = np.zeros(xr.shape[1:])
    for at, rows in tables.items():
        own = scale_of(pages.reward[rows], (fade * information)[rows]) / usual
        level = np.average([own, 1], weights=[fade[rows].sum(), PRIORS.level_conversions / precision])
        seen = among_those_who_saw(x[rows], fade[rows] @ pages.x[rows])
        xx[at] = level * precision * seen.T @ (fade[rows, None] * seen)
        diagonal[at] = level * precision * fade[rows] @ x[rows] ** 2
        for number, (part, _, _) in enumerate(parts):
            xr[number][at] = precision / scale * own_x[rows].T @ (fade * part)[rows]
    return scale, xx, diagonal, [(xr[number], noise, size) for number, (_, noise, size) in enumerate(parts)]


def log_support(residuals, precisions, weights, ridges, variance):
    """The log Bayes factor that groups, which are the rows, depart from a shared weight. Lines are independent."""
    total = 0
    for residual, precision, weight, ridge in zip(residuals.T, precisions.T, weights, ridges, strict=True):
        together = np.ones((len(residuals), len(residuals))) / ridge
        xx, xr = np.diag(precision), residual + precision * weight
        total += log_evidence(xx, xr, together + variance * np.eye(len(xr))) - log_evidence(xx, xr, together)
    return total


def drift(xx, precisions, xr, fade):
    """Each epoch's memory, and each line's variance from moves. `fade` is by epoch."""
    epochs, _, dim = xr.shape
    ridge, moves, memory = PRIORS.usual_precision, PRIORS.moves.variances, np.ones(epochs)
    usual = np.linalg.solve(xx.sum(axis=(0, 1)) + ridge * np.eye(dim), xr.sum(axis=(0, 1)))
    ridges = np.array([min(ridge, (PRIORS.farthest_move / each) ** 2) for each in usual])
    lasting = np.linalg.solve(xx.sum(axis=(0, 1)) + np.diag(ridges), xr.sum(axis=(0, 1)))
    residuals = xr - xx @ lasting
    by_context = residuals.sum(axis=0) / (precisions.sum(axis=0) + ridge)
    by_context -= residuals.sum(axis=(0, 1)) / (precisions.sum(axis=(0, 1)) + ridge)
    residuals, precisions = (residuals - precisions * by_context).sum(axis=1), precisions.sum(axis=1)

    chances, first = {}, 1
    for _ in range(PRIORS.most_changes):
        if first == epochs:
            break
        left, known = residuals * memory[:, None], precisions * memory[:, None]
        logs = {None: 0}
        for after in range(first, epochs):
            sides = [np.array([each[:after].sum(axis=0), each[after:].sum(axis=0)]) for each in (left, known)]
            odds = 2 * PRIORS.change_odds * max(fade[after] - fade[after - 1], 1e-12)
            for move, chance in zip(moves, PRIORS.moves.chances, strict=True):
                logs[after, move] = np.log(odds * chance) + log_support(*sides, lasting, ridges, move)
        found = dict(zip(logs, normalised(list(logs.values())), strict=True))
        unchanged, importance = found.pop(None), known.sum(axis=0) ** 2 / (known.sum(axis=0) ** 2).sum()
        weight = np.full(epochs, unchanged / (known.sum(axis=0) @ importance + ridge))
        for (after, move), chance in found.items():
            kept = np.where(np.arange(epochs) < after, importance @ (1 / (1 + 2 * move * known[:after].sum(axis=0))), 1)
            weight += chance * kept / (kept @ known @ importance + ridge)
            chances[after, move] = max(chances.get((after, move), 0), chance)
        memory = memory * weight / weight[-1]
        first = max(range(first, epochs), key=lambda after: sum(found[after, move] for move in moves)) + 1
        if 1 - unchanged < PRIORS.sure_change:
            break

    known, variance = memory @ precisions + ridge, np.zeros(dim)
    for (after, move), chance in chances.items():
        moved = PRIORS.unseen_moves * 2 * move * (memory[:after] @ precisions[:after] / known) ** 2
        variance += chance * np.minimum(moved, PRIORS.farthest_move**2 / known)
    return memory, variance


def alone(xx, xr, variance):
    """Each line's precision and shift, with the others under a prior of this variance and itself under none."""
    found = []
    for line in range(len(xr)):
        others = np.arange(len(xr)) != line
        through = np.linalg.solve(xx[others][:, others] + np.eye(len(xr) - 1) / variance, xx[others, line])
        found.append((xx[line, line] - through @ xx[others, line], xr[line] - through @ xr[others]))
    return np.array(found).T


def size_chances(xx, xr):
    """The typical variance of an effect, and the chance of each size for each line."""
    log_sd = np.where(PRIORS.usual_size > SIZES, *PRIORS.size_log_sd)
    prior = normalised(-((np.log(SIZES / PRIORS.usual_size) / log_sd) ** 2) / 2)
    common = normalised(np.log(prior) + [log_evidence(xx, xr, size**2 * np.eye(len(xr))) for size in SIZES])
    variance = np.exp(common @ np.log(SIZES**2))

    precision, shift = alone(xx, xr, variance)
    logs = np.array(
        [[log_evidence(p[None, None], b[None], s[None, None] ** 2) for s in SIZES] for p, b in np.c_[precision, shift]]
    )
    hypotheses = [(np.logaddexp.reduce(np.log(prior) + logs.sum(axis=0)), np.tile(common, (len(xr), 1)))]
    large = np.arange(PRIORS.sparse_steps, len(SIZES))
    odds = normalised(-(np.log(SIZES[large] / (PRIORS.sparse_size * PRIORS.usual_size)) ** 2) / 2)
    for share in PRIORS.sparse_shares:
        for at, own in zip(large, odds * PRIORS.sparse_odds / len(PRIORS.sparse_shares), strict=True):
            joint = np.full_like(logs, -np.inf)
            joint[:, [at, at - PRIORS.sparse_steps]] = logs[:, [at, at - PRIORS.sparse_steps]] + np.log(
                [share, 1 - share]
            )
            hypotheses.append((np.log(own) + np.logaddexp.reduce(joint, axis=1).sum(), [*map(normalised, joint)]))
    log_odds, by_line = zip(*hypotheses, strict=True)
    return variance, np.tensordot(normalised(log_odds), by_line, 1)


def shrunk(xx, xr, variance, chance):
    """The posterior's mean and covariance, and each line's prior variance."""
    ridge, sd_of_mean = [], []
    for precision, shift, own in zip(*alone(xx, xr, variance), chance, strict=True):
        left = 1 / (SIZES**-2 + precision)
        ridge.append(1 / (own @ left) - precision)
        sd_of_mean.append(abs(shift) * np.sqrt(own @ (left - own @ left) ** 2))
    covariance = np.linalg.inv(xx + np.diag(ridge))
    along = covariance / covariance.diagonal()
    return covariance @ xr, covariance + along @ np.diag(np.square(sd_of_mean)) @ along.T, 1 / np.array(ridge)


def posterior(pages):
    """The weights' mean and covariance, in the reward's units."""
    scale, xx, diagonal, parts = likelihood(pages)
    fade = np.array([np.average(each := pages.fade[pages.epoch == epoch], weights=each) for epoch in range(len(xx))])
    memory, moved = drift(xx, diagonal, sum(xr for xr, _, _ in parts), fade)
    mean, covariance = 0, np.diag(moved)
    for xr, noise, size in parts:
        remembered, unfaded = (
            (np.einsum("e,ecij->ij", by, xx) * size**2 / noise, np.einsum("e,eci->i", by, xr) * size / noise)
            for by in (memory, 1 / fade)
        )
        own_mean, own_covariance, _ = shrunk(*remembered, *size_chances(*unfaded))
        mean, covariance = mean + size * own_mean, covariance + size**2 * own_covariance
    return scale * mean, scale**2 * covariance


def group_posteriors(xx, xr, ridge, variance):
    """The means and covariances of all groups' weights, from their joint normal posterior. Groups come first."""
    groups, dim = xr.shape
    prior = np.kron(np.ones((groups, groups)), np.diag(1 / ridge)) + variance * np.eye(groups * dim)
    precision = np.einsum("gh,gij->gihj", np.eye(groups), xx).reshape(groups * dim, -1)
    covariance = np.linalg.inv(np.linalg.inv(prior) + precision)
    return (covariance @ xr.ravel()).reshape(xr.shape), np.einsum(
        "gigj->gij", covariance.reshape(groups, dim, groups, dim)
    )
