"""Rows for the agent's tests."""

import numpy as np

from stream_app import Agent, build_agent

VARIATES = {"line": ["h1", "h2", "h3"], "device": ["mobile", "desktop", "other"], "outcome": ["none", "some"]}


def random_rows(seed, number=200, variates=VARIATES, missing=0.0):
    rng = np.random.default_rng(seed)
    return [
        {
            name: None if rng.random() < missing else values[min(rng.geometric(0.5), len(values)) - 1]
            for name, values in variates.items()
        }
        for _ in range(number)
    ]


def small_agent(seed=0):
    return build_agent(VARIATES, random_rows(seed))


def pool_agent():
    """On mobile h1 has 3%, h2 has 6%, and h3 was never shown."""
    cells = [[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 0, 1], [0, 1, 0], [0, 1, 1], [2, 1, 0], [2, 1, 1]]
    return Agent.from_counts(VARIATES, cells, [970, 30, 940, 60, 800, 200, 790, 210])
