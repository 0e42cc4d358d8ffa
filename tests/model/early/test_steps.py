import doctest

import numpy as np
import pytest

from stream_app.model.sums import steps
from stream_app.model.sums.steps import step_edges
from stream_app.times import DAY, HOUR, SECOND


@pytest.mark.parametrize("window", [1, 5, SECOND, HOUR, 4 * DAY - 1, 4 * DAY, 32 * DAY, 32 * DAY + 1, 3_650 * DAY])
def test_steps_cover_any_window_and_fit_the_bitmask(window):
    edges = step_edges(window)
    assert (edges[0], edges[-1]) == (0, window)
    assert (np.diff(edges) > 0).all()
    assert len(edges) - 1 <= 32


def test_the_examples_hold():
    assert doctest.testmod(steps) == (0, 4)
