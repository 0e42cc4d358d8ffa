"""Symmetric, positive definite matrices, alone or in stacks."""

import numpy as np

from stream_app.model.arrays import Floats

# Up to these many rows, LAPACK's general inverse is as quick as one by halves; and halving stops.
_SMALL, _SMALLEST_HALF = 128, 48


def plus_diagonal(matrix: Floats, diagonal: Floats | float) -> Floats:
    total = matrix.copy()
    total.reshape(*total.shape[:-2], -1)[..., :: total.shape[-1] + 1] += diagonal
    return total


def applied(matrix: Floats, vector: Floats) -> Floats:
    """Each matrix times its vector."""
    return (matrix @ vector[..., None])[..., 0]


def diagonal_of(matrix: Floats) -> Floats:
    return matrix.diagonal(0, -2, -1)


def inverse(matrix: Floats) -> Floats:
    return np.linalg.inv(matrix) if matrix.shape[-1] <= _SMALL else _by_halves(matrix)[0]


def _by_halves(matrix: Floats) -> tuple[Floats, Floats]:
    """The inverse R'R, and R, which is the inverse of the Cholesky factor. It takes half of the time of `inv`.

    The factor's upper half is that of the upper block. Its lower half is that of the block's Schur complement.
    """
    if matrix.shape[-1] <= _SMALLEST_HALF:
        root = np.linalg.inv(np.linalg.cholesky(matrix))
        return root.mT @ root, root
    half = matrix.shape[-1] // 2
    upper, lower, corner = np.s_[..., :half, :half], np.s_[..., half:, half:], np.s_[..., half:, :half]
    whole, root = np.empty(matrix.shape), np.zeros(matrix.shape)
    whole[upper], root[upper] = _by_halves(matrix[upper])
    factor = matrix[corner] @ root[upper].mT
    whole[lower], root[lower] = _by_halves(matrix[lower] - factor @ factor.mT)
    root[corner] = root[lower] @ (-factor @ root[upper])
    whole[upper] += root[corner].mT @ root[corner]
    whole[corner] = root[lower].mT @ root[corner]
    whole.mT[corner] = whole[corner]
    return whole, root
