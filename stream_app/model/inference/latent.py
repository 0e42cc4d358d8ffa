"""The plain model's weight per line, solved in a few directions that the data chose."""

import numpy as np
from numpy.typing import ArrayLike

from stream_app.arrays import Floats
from stream_app.errors import InputError
from stream_app.model.inference.matrices import plus_diagonal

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
    if not (np.trace(matrix) > 0 and (unit := abs(target).max(initial=0))):
        return np.zeros(dim)
    weights: Floats = unit * _conjugate_gradient(plus_diagonal(matrix, diagonal), target / unit, min(components, dim))
    return weights


def _conjugate_gradient(matrix: Floats, target: Floats, steps: int) -> Floats:
    weights, basis = np.zeros(len(target)), np.empty((max(steps, 0), len(target)))
    residual, direction, norm = target, target, target @ target
    solved = norm * _SOLVED**2
    for step in range(steps):
        image = matrix @ direction
        if norm <= solved or (curvature := direction @ image) <= 0:
            break
        weights += norm / curvature * direction
        basis[step] = residual / np.sqrt(norm)
        residual = residual - norm / curvature * image
        # Residuals are orthogonal on paper. Left to rounding, they drift apart by 1e-2 on unevenly shown lines.
        residual -= basis[: step + 1] @ residual @ basis[: step + 1]
        norm, previous = residual @ residual, norm
        direction = residual + norm / previous * direction
    return weights
