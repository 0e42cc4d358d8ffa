"""How much of each epoch still speaks for the present, given that the lines' effects may have changed since."""

from typing import NamedTuple

import numpy as np

from stream_app.arrays import Floats, Ints, ratio
from stream_app.model.inference.bayes_factors import chances, log_support
from stream_app.model.inference.likelihood import Likelihood
from stream_app.model.inference.matrices import applied, diagonal_of, plus_diagonal
from stream_app.model.priors import PRIORS

_MOVES, _RIDGE = PRIORS.moves.variances, PRIORS.usual_precision


class Drift(NamedTuple):
    memory: Floats
    """A weight for each epoch, which is 1 for the latest."""
    variance: Floats
    """For each line, of how far it may have moved since its evidence was gathered."""


def drift_of(likelihood: Likelihood, slot: Ints) -> Drift:
    """A Bayesian test for a change point: each boundary between epochs, and each size of move, against no change.

    A boundary's prior odds are `change_odds` times twice the rise in fading across it, which is 1/2 over a half-life.
    Its Bayes factor is `log_support`, with the epochs before it and those after it as the two groups.
    """
    epochs, _, dim = likelihood.xr.shape
    memory: Floats = np.ones(epochs)
    if epochs == 1:
        return Drift(memory, np.zeros(dim))
    xx, xr = likelihood.pooled_xx(memory), likelihood.xr.sum(axis=(0, 1))
    # A line whose effect is far larger than usual gets a prior to match, or what shrinking it leaves would seem a move.
    usual = np.linalg.solve(plus_diagonal(xx, _RIDGE), xr)
    variance = np.maximum(1 / _RIDGE, (usual / PRIORS.farthest_move) ** 2)
    ridge = 1 / variance
    lasting = np.linalg.solve(plus_diagonal(xx, ridge), xr) if variance.max() > 1 / _RIDGE else usual
    residuals, precisions = _without_contexts(likelihood.residuals(lasting), likelihood.diagonal)
    echoes = _echoes(likelihood.xx.sum(axis=1), slot)
    log_prior = np.log(2 * PRIORS.change_odds * np.diff(likelihood.fade).clip(1e-12)[:, None] * PRIORS.moves.chances)

    # Each pass looks for one change, by boundary and size. Once that is sure, the next looks for a later one.
    start, chance = 0, np.zeros_like(log_prior)
    for _ in range(PRIORS.most_changes):
        kept = precisions * memory[:, None]
        sides = _either_side(residuals * memory[:, None] / echoes)[start:], _either_side(kept / echoes)[start:]
        found = np.zeros_like(chance)
        found[start:] = chances(log_prior[start:] + log_support(*sides, lasting, ridge, _MOVES))
        memory, chance = memory * _memory(kept, found), np.maximum(chance, found)
        start = int(found.sum(axis=1).argmax()) + 1
        if found.sum() < PRIORS.sure_change or start == epochs - 1:
            break

    older = (precisions * memory[:, None]).cumsum(axis=0)
    known = older[-1] + _RIDGE
    moved = PRIORS.unseen_moves * 2 * _MOVES[:, None] * (older[:-1, None] / known) ** 2
    return Drift(memory, np.einsum("em,eml->l", chance, np.minimum(moved, PRIORS.farthest_move**2 / known)))


def _without_contexts(residuals: Floats, precisions: Floats) -> tuple[Floats, Floats]:
    """Sums over contexts. What lastingly differs between them must not pass for a change when their traffic shifts."""
    own = residuals.sum(axis=0) / (precisions.sum(axis=0) + _RIDGE)
    own -= residuals.sum(axis=(0, 1)) / (precisions.sum(axis=(0, 1)) + _RIDGE)
    return (residuals - precisions * own).sum(axis=1), precisions.sum(axis=1)


def _echoes(xx: Floats, slot: Ints) -> Floats:
    """By epoch and line, how many lines tell its story: itself, and those of other slots by their squared correlation.

    Once traffic has left the control's lines they appear only together, and the holdout's luck must count once.
    """
    if (slot == slot[0]).all():
        return np.ones(xx.shape[:2])
    inverses = ratio(np.ones(xx.shape[:2]), diagonal_of(xx))
    shared = applied(xx**2 * (slot[:, None] != slot), inverses) * inverses
    # What a line gains its rivals lose, so each slot shows a story twice.
    echoes: Floats = 1 + shared / 2
    return echoes


def _either_side(values: Floats) -> Floats:
    """For each boundary between epochs, the sums before it and after it."""
    before = values.cumsum(axis=0)
    return np.stack([before[:-1], before[-1] - before[:-1]], axis=1)


def _memory(precisions: Floats, chance: Floats) -> Floats:
    """Each epoch's weight in the posterior mean, against the latest's, averaged over the changes that may have been.

    After a move of variance 2v, evidence of precision P keeps the share k = 1 / (1 + 2 v P) of it. Under that change
    an observation weighs 1 / (k P + P_after + ridge) if it came after, and k times that if it came before.
    One memory serves all lines, so theirs are averaged, each by the square of its precision.
    """
    importance = precisions.sum(axis=0) ** 2
    importance = ratio(importance, importance.sum())
    before = precisions.cumsum(axis=0)
    kept = (1 / (1 + 2 * _MOVES[:, None] * before[:-1, None])) @ importance
    known = before @ importance
    weight_after = chance / (kept * known[:-1, None] + (known[-1] - known[:-1, None]) + _RIDGE)
    latest = weight_after.sum() + max(1 - chance.sum(), 0) / (known[-1] + _RIDGE)
    lost = (weight_after * (1 - kept)).sum(axis=1)[::-1].cumsum()[::-1]
    return np.append(1 - lost / latest, 1).clip(0)
