"""A weight per line, solved in a few directions that the data chose."""

import numpy as np
from numpy.typing import ArrayLike

from stream_app.errors import InputError
from stream_app.model.arrays import Floats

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
    spread, unit = np.trace(matrix), np.abs(target).max(initial=0)
    if components <= 0 or spread <= 0 or unit == 0:
        return np.zeros(dim)
    diagonal = np.asarray(_CONDITIONING * spread / dim if ridge is None else ridge, dtype=float)
    return _conjugate_gradient(matrix, diagonal, target / unit, min(components, dim)) * float(unit)


def _conjugate_gradient(matrix: Floats, ridge: Floats, target: Floats, steps: int) -> Floats:
    weights, residual, direction = np.zeros(len(target)), target, target
    norm = residual @ residual
    solved = norm * _SOLVED**2
    basis = np.empty((steps, len(target)))
    for step in range(steps):
        applied = matrix @ direction + ridge * direction
        curvature = direction @ applied
        if curvature <= 0:
            break
        stride = norm / curvature
        weights += stride * direction
        basis[step] = residual / norm**0.5
        residual = residual - stride * applied
        # Residuals are orthogonal on paper. Left to rounding, they drift apart by 1e-2 on unevenly shown lines.
        residual -= (basis[: step + 1] @ residual) @ basis[: step + 1]
        norm, previous = residual @ residual, norm
        if norm <= solved:
            break
        direction = residual + norm / previous * direction
    return weights
