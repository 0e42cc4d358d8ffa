"""How much of each epoch still speaks for the present, given that the lines' effects may have changed since."""

from typing import NamedTuple

import numpy as np

from stream_app.model.arrays import Floats
from stream_app.model.differences import chances, log_support
from stream_app.model.shrinkage import USUAL_SIZE
from stream_app.model.tables import Tables

# How far weights may lie either side of their mean across a change, as a variance in units of the scale.
_MOVES = np.array([0.02, 0.05, 0.1, 0.2, 0.5]) ** 2
_MOVE_PRIOR = np.array([0.2, 0.25, 0.3, 0.2, 0.05])
# The odds of a change within the last half-life, before any evidence.
_CHANGE_ODDS = 4
_MOST_CHANGES, _SURE = 3, 0.8
T = {"w": 1.0, "f": 1.0}


class Drift(NamedTuple):
    memory: Floats
    """A weight for each epoch, which is 1 for the latest."""
    doubt: Floats
    """For each line, the variance of how far it may have moved since its evidence was gathered."""


def drift_of(tables: Tables) -> Drift:
    epochs, _, dim = tables.xr.shape
    memory, moves = np.ones(epochs), np.zeros(epochs - 1)
    if epochs == 1:
        return Drift(memory, np.zeros(dim))
    xx, xr = tables.pooled(memory)
    ridge = USUAL_SIZE**-2
    lasting = np.linalg.solve(xx + ridge * np.eye(dim), xr)
    residuals, precisions = _without_contexts(tables.residuals(lasting), tables.diagonal, ridge)
    log_prior = np.log(2 * _CHANGE_ODDS * np.diff(tables.fade).clip(1e-12)[:, None] * _MOVE_PRIOR)

    # Each pass looks for one change. Once that is sure, the next looks for a later one.
    start = 0
    for _ in range(_MOST_CHANGES):
        sides = [_either_side(each * memory[:, None])[start:] for each in (residuals, precisions)]
        chance = chances(log_prior[start:] + log_support(sides[0], sides[1], lasting, ridge, _MOVES))
        moves[start:] = 2 * chance @ _MOVES
        memory = _memory(precisions, moves)
        start += int(chance.sum(axis=1).argmax()) + 1
        if chance.sum() < _SURE or start == len(moves):
            break
        # What was placed later is now for the next pass to weigh, with the older evidence already marked down.
        settled = np.where(np.arange(len(moves)) < start, moves, 0)
        settled[start - 1] += moves[start:].sum()
        moves, memory = settled, _memory(precisions, settled)
    older = (precisions * memory[:, None]).cumsum(axis=0)
    return Drift(memory, T["w"] * moves @ (older[:-1] / (older[-1] + ridge)) ** 2)


def _without_contexts(residuals: Floats, precisions: Floats, ridge: float) -> tuple[Floats, Floats]:
    """Sums over contexts. What lastingly differs between them must not pass for a change when their traffic shifts."""
    own = residuals.sum(axis=0) / (precisions.sum(axis=0) + ridge)
    own -= residuals.sum(axis=(0, 1)) / (precisions.sum(axis=(0, 1)) + ridge)
    return (residuals - precisions * own).sum(axis=1), precisions.sum(axis=1)


def _either_side(values: Floats) -> Floats:
    """For each boundary between epochs, the sums before it and after it."""
    before = values.cumsum(axis=0)
    return np.stack([before[:-1], before[-1] - before[:-1]], axis=1)


def _memory(precisions: Floats, moves: Floats) -> Floats:
    """After a move of variance v, what was known of a line is worth a precision of less than 1 / v."""
    memory, known = np.ones(len(precisions)), np.zeros(precisions.shape[1])
    for epoch, move in enumerate(moves.tolist()):
        known += precisions[epoch]
        squares = known * known
        if total := squares.sum():
            kept = (squares / (1 + T["f"] * move * known)).sum() / total
            memory[: epoch + 1] *= kept
            known *= kept
    return memory
