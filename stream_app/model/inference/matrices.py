"""Symmetric, positive definite matrices, along the last two axes."""

from types import EllipsisType

import numpy as np

from stream_app.arrays import Floats

# Up to these many rows, LAPACK's general inverse is as quick as one by halves; and halving stops.
_SMALL, _SMALLEST_HALF = 128, 48
# So many rows are enough for a product to run at full speed.
_BAND = 64

_Block = tuple[EllipsisType, slice, slice]


def plus_diagonal(matrix: Floats, diagonal: Floats | float) -> Floats:
    total = matrix.copy()
    total.reshape(*total.shape[:-2], -1)[..., :: total.shape[-1] + 1] += diagonal
    return total


def applied(matrix: Floats, vector: Floats) -> Floats:
    """Each matrix times its vector."""
    return (matrix @ vector[..., None])[..., 0]


def diagonal_of(matrix: Floats) -> Floats:
    return matrix.diagonal(0, -2, -1)


def triangle_times(lower: Floats, matrix: Floats) -> Floats:
    """`lower @ matrix`, without most of the work on the zeros above its diagonal."""
    product = np.empty(matrix.shape)
    for end in range(_BAND, lower.shape[-1] + _BAND, _BAND):
        rows = slice(end - _BAND, end)
        np.matmul(lower[..., rows, :end], matrix[..., :end, :], out=product[..., rows, :])
    return product


def inverse(matrix: Floats) -> Floats:
    if matrix.shape[-1] <= _SMALL:
        return np.linalg.inv(matrix)
    return _squared(_inverse_root(matrix))


def solved_with_variances(matrix: Floats, vector: Floats) -> tuple[Floats, Floats]:
    """The inverse times the vector, and the diagonal of the inverse. A large matrix can do without the rest of it."""
    if matrix.shape[-1] <= _SMALL:
        whole = inverse(matrix)
        return applied(whole, vector), diagonal_of(whole)
    root = _inverse_root(matrix)
    return applied(root.mT, applied(root, vector)), np.einsum("...ij,...ij->...j", root, root)


def _halves(matrix: Floats) -> tuple[_Block, _Block, _Block]:
    half = matrix.shape[-1] // 2
    return np.s_[..., :half, :half], np.s_[..., half:, half:], np.s_[..., half:, :half]


def _inverse_root(matrix: Floats, root: Floats | None = None) -> Floats:
    """R, the inverse of the Cholesky factor, so that R'R is the inverse. That takes half of the time of `inv`.

    The factor's upper half is that of the upper block. Its lower half is that of the block's Schur complement.
    """
    root = np.zeros(matrix.shape) if root is None else root
    if matrix.shape[-1] <= _SMALLEST_HALF:
        root[...] = np.linalg.inv(np.linalg.cholesky(matrix))
        return root
    upper, lower, corner = _halves(matrix)
    factor = triangle_times(_inverse_root(matrix[upper], root[upper]), matrix[corner].mT).mT
    _inverse_root(matrix[lower] - factor @ factor.mT, root[lower])
    root[corner] = triangle_times(root[lower], -factor @ root[upper])
    return root


def _squared(root: Floats) -> Floats:
    """R'R, without the work on R's upper corner, which is zero."""
    (upper, lower, corner), whole = _halves(root), np.empty(root.shape)
    left = root[..., : root.shape[-1] // 2]
    whole[upper], whole[lower] = left.mT @ left, root[lower].mT @ root[lower]
    whole[corner] = whole.mT[corner] = root[lower].mT @ root[corner]
    return whole
