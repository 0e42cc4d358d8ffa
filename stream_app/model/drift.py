"""How much of each epoch still speaks for the present, given that the lines' effects may have changed since."""

from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Floats, ratio
from stream_app.model.differences import chances, log_support
from stream_app.model.shrinkage import USUAL_SIZE
from stream_app.model.tables import Tables

# How far weights may lie either side of their mean across a change, as a variance in units of the scale.
_MOVES = np.array([0.02, 0.05, 0.1, 0.2, 0.5]) ** 2
_MOVE_PRIOR = np.array([0.2, 0.25, 0.3, 0.2, 0.05])
# The odds of a change within the last half-life, before any evidence.
_CHANGE_ODDS = 2
_MOST_CHANGES, _SURE = 3, 0.8
_RIDGE = USUAL_SIZE**-2
# In standard deviations of the posterior.
_FARTHEST = 2
# Lines that are little shown can move unseen, and more than once. Forgetting for that costs more than it gains,
# but intervals allow for this many times the moves that the evidence points to.
_UNSEEN_MOVES = 8


class Drift(NamedTuple):
    memory: Floats
    """A weight for each epoch, which is 1 for the latest."""
    doubt: Floats
    """For each line, the variance of how far it may have moved since its evidence was gathered."""


def drift_of(tables: Tables) -> Drift:
    epochs, _, dim = tables.xr.shape
    memory: Floats = np.ones(epochs)
    if epochs == 1:
        return Drift(memory, np.zeros(dim))
    xx, xr = tables.pooled(memory)
    lasting = np.linalg.solve(xx + _RIDGE * np.eye(dim), xr)
    residuals, precisions = _without_contexts(tables.residuals(lasting), tables.diagonal)
    log_prior = np.log(2 * _CHANGE_ODDS * np.diff(tables.fade).clip(1e-12)[:, None] * _MOVE_PRIOR)

    # Each pass looks for one change, by boundary and size. Once that is sure, the next looks for a later one.
    start, chance = 0, np.zeros_like(log_prior)
    for _ in range(_MOST_CHANGES):
        kept = precisions * memory[:, None]
        sides = _either_side(residuals * memory[:, None])[start:], _either_side(kept)[start:]
        found = np.zeros_like(chance)
        found[start:] = chances(log_prior[start:] + log_support(*sides, lasting, _RIDGE, _MOVES))
        memory, chance = memory * _memory(kept, found), np.maximum(chance, found)
        start = int(found.sum(axis=1).argmax()) + 1
        if found.sum() < _SURE or start == epochs - 1:
            break

    older = (precisions * memory[:, None]).cumsum(axis=0)
    known = older[-1] + _RIDGE
    moved = _UNSEEN_MOVES * 2 * _MOVES[:, None] * (older[:-1, None] / known) ** 2
    # A 90% interval need not stretch to a large move that is unlikely.
    return Drift(memory, np.einsum("em,eml->l", chance, np.minimum(moved, _FARTHEST**2 / known)))


def _without_contexts(residuals: Floats, precisions: Floats) -> tuple[Floats, Floats]:
    """Sums over contexts. What lastingly differs between them must not pass for a change when their traffic shifts."""
    own = residuals.sum(axis=0) / (precisions.sum(axis=0) + _RIDGE)
    own -= residuals.sum(axis=(0, 1)) / (precisions.sum(axis=(0, 1)) + _RIDGE)
    return (residuals - precisions * own).sum(axis=1), precisions.sum(axis=1)


def _either_side(values: Floats) -> Floats:
    """For each boundary between epochs, the sums before it and after it."""
    before = values.cumsum(axis=0)
    return np.stack([before[:-1], before[-1] - before[:-1]], axis=1)


def _memory(precisions: Floats, chance: Floats) -> Floats:
    """Weighs each epoch by the say that it has in an estimate, on average over where a change may lie and its size."""
    heed = precisions.sum(axis=0) ** 2
    heed = ratio(heed, heed.sum())
    before = precisions.cumsum(axis=0)
    # After a move of variance v, what was known of a line is worth a precision of less than 1 / v.
    kept = (1 / (1 + 2 * _MOVES[:, None] * before[:-1, None])) @ heed
    known = before @ heed
    say = chance / (kept * known[:-1, None] + (known[-1] - known[:-1, None]) + _RIDGE)
    latest = say.sum() + max(1 - chance.sum(), 0) / (known[-1] + _RIDGE)
    lost = (say * (1 - kept)).sum(axis=1)[::-1].cumsum()[::-1]
    return np.append(1 - lost / latest, 1).clip(0)
