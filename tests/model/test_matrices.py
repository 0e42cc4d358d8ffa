import numpy as np
import pytest
from numpy.testing import assert_allclose

from stream_app.model.inference.matrices import inverse, plus_diagonal, solved_with_variances, triangle_times


@pytest.mark.parametrize("shape", [(1, 1), (129, 129), (2, 201, 201)])
def test_the_inverse_of_a_busy_pools_matrix_is_lapacks(shape):
    """Each slot's lines add up to 1, so only the ridge keeps it from being singular."""
    rng, lines = np.random.default_rng(0), shape[-1]
    pages = rng.random((*shape[:-2], 400, lines)) * rng.lognormal(0, 1, lines)
    for slot in (pages[..., :10], pages[..., 10:]):
        slot -= slot.sum(axis=-1, keepdims=True) / max(slot.shape[-1], 1)
    xx = 1e3 * pages.mT @ pages
    expected = np.linalg.inv(xx + 0.3 * np.eye(lines))
    assert_allclose(inverse(plus_diagonal(xx, 0.3)), expected, rtol=1e-6, atol=1e-9 * abs(expected).max())
    mean, variances = solved_with_variances(plus_diagonal(xx, 0.3), vector := rng.normal(size=shape[:-1]))
    assert_allclose(mean, (expected @ vector[..., None])[..., 0], rtol=1e-6, atol=1e-7 * abs(expected).max())
    assert_allclose(variances, expected.diagonal(0, -2, -1), rtol=1e-6)


@pytest.mark.parametrize("lines", [1, 64, 65, 200])
def test_the_product_with_a_triangle_is_the_plain_one(lines):
    rng = np.random.default_rng(lines)
    lower, matrix = np.tril(rng.normal(size=(2, lines, lines))), rng.normal(size=(2, lines, 7))
    assert_allclose(triangle_times(lower, matrix), lower @ matrix, atol=1e-12)
