"""A weight per line, solved in a few directions that the data chose."""

import numpy as np
from numpy.typing import ArrayLike

from stream_app.arrays import Floats, Ints, ratio
from stream_app.errors import InputError
from stream_app.model.matrices import applied, diagonal_of

OBSERVATIONS_PER_COMPONENT = 20
# Relative to the mean variance of a line. It only keeps the solve well posed.
_CONDITIONING = 1e-6
# Relative to the first residual, so that the reward's unit does not matter.
_SOLVED = 1e-12


def rank_for(weight: float, dim: int) -> int:
    """How many directions an effective sample size of `weight` can pay for.

    >>> rank_for(499.9, 30), rank_for(19, 30), rank_for(1e6, 30)
    (24, 0, 30)
    """
    return max(0, min(dim, int(weight // OBSERVATIONS_PER_COMPONENT)))


def latent_weights(cov_xx: ArrayLike, cov_xr: ArrayLike, components: int, ridge: ArrayLike | None = None) -> Floats:
    """Takes `components` steps of conjugate gradient on `(cov_xx + ridge) w = cov_xr`.

    Stopping early is partial least squares with that many components. `ridge` is one number or one per line.

    >>> latent_weights([[0.25, -0.25], [-0.25, 0.25]], [0.05, -0.05], 1).round(3).tolist()
    [0.1, -0.1]
    """
    matrix, target = np.asarray(cov_xx, dtype=float), np.asarray(cov_xr, dtype=float)
    dim = target.size
    if target.ndim != 1 or matrix.size != dim * dim:
        raise InputError(f"cov_xx has the shape {matrix.shape}, which does not go with cov_xr's {target.shape}")
    if not (np.isfinite(matrix).all() and np.isfinite(target).all()):
        raise InputError("cov_xx and cov_xr must be finite")
    matrix = matrix.reshape(dim, dim)
    diagonal = np.asarray(_CONDITIONING * np.trace(matrix) / max(dim, 1) if ridge is None else ridge, dtype=float)
    steps = np.array([max(0, min(components, dim))])
    weights: Floats = conjugate_gradient(matrix[None], diagonal, target[None], steps)[0]
    return weights


def conjugate_gradient(matrix: Floats, ridge: Floats | float, target: Floats, steps: Ints) -> Floats:
    """Along the first axis are separate problems. One that is solved, or has taken its steps, stands still."""
    unit = abs(target).max(axis=1, keepdims=True, initial=0)
    residual = direction = ratio(target, unit)
    weights, norm = np.zeros(target.shape), _dot(residual, residual)
    solved, steps = norm * _SOLVED**2, (steps * (diagonal_of(matrix).sum(axis=1) > 0))[:, None]
    basis = np.empty((len(target), steps.max(), target.shape[1]))
    going = norm > 0
    for step in range(basis.shape[1]):
        image = applied(matrix, direction) + ridge * direction
        curvature = _dot(direction, image)
        going &= (curvature > 0) & (step < steps)
        norm = np.where(going, norm, np.inf)
        stride = np.divide(norm, curvature, out=np.zeros(norm.shape), where=going)
        weights += stride * direction
        basis[:, step] = residual / np.sqrt(norm)
        residual = residual - stride * image
        # Residuals are orthogonal on paper. Left to rounding, they drift apart by 1e-2 on unevenly shown lines.
        residual -= (residual[:, None] @ basis[:, : step + 1].mT @ basis[:, : step + 1])[:, 0]
        norm, previous = _dot(residual, residual), norm
        going &= norm > solved
        if not going.any():
            break
        direction = residual + norm / previous * direction
    weights *= unit
    return weights


def _dot(one: Floats, other: Floats) -> Floats:
    products: Floats = np.vecdot(one, other)[:, None]
    return products
