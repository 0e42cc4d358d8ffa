"""Sums over pages, which are rows of distinct line indexes padded with -1."""

import numpy as np

from stream_app.model.arrays import Floats, Ints

_BLOCK_CELLS = 1 << 18


def line_sums(pages: Ints, weights: Floats, dim: int) -> Floats:
    """Per line, the sum of `weights` over the pages that have it."""
    return np.bincount(pages.ravel() + 1, np.repeat(weights, pages.shape[1]), dim + 1)[1:].astype(float, copy=False)


def pair_sums(pages: Ints, weights: Floats, dim: int) -> Floats:
    """Per pair of lines, the sum of `weights` over the pages that have both."""
    side = dim + 1
    first, second = np.triu_indices(pages.shape[1], 1)
    rows = max(_BLOCK_CELLS, side * side) // max(len(first), 1)
    half = np.zeros(side * side)
    for start in range(0, len(pages), rows):
        block = pages[start : start + rows].astype(np.intp) + 1
        cells = block[:, first] * side + block[:, second]
        half += np.bincount(cells.ravel(), np.repeat(weights[start : start + rows], len(first)), side * side)
    pairs = half.reshape(side, side)[1:, 1:]
    return pairs + pairs.T + np.diag(line_sums(pages, weights, dim))
