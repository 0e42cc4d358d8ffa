"""Small pools in every odd mix of settings and traffic must give figures that a sampler can draw from."""

from dataclasses import replace

import numpy as np
import pytest

from stream_app.client import Sampler
from stream_app.model.pool import PoolModel
from stream_app.model.sums.steps import step_edges
from stream_app.times import DAY
from tests.model.traffic import DEVICES, START, column, date_of, ids, observed, pages_of, settings, snapshot_of, taken


def odd_pool(rng):
    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    lines, count, days = one_of(1, 2, 5, 5, 140), one_of(1, 2, 3, 30, 600), one_of(0.001, 3, 200)
    table = {
        "window": one_of("1s", "2h", "14d", "365d"),
        "context": one_of({}, DEVICES, DEVICES | {"plan": ["free"]}),
        "exclude": one_of([], [], [date_of(0)], [date_of(1), date_of(190)]),
        "half_life": one_of("1d", "365d"),
    } | one_of({}, {}, {"cap": 5.0}, {"lines": {line: {"retired": line == "l001"} for line in ids(lines)}})
    pool, pages = settings(**table), pages_of(rng, count, lines, min(lines, one_of(1, 2, 6)))
    pages[:, 1:][rng.random((count, pages.shape[1] - 1)) < one_of(0, 0.5)] = -1
    chance = one_of(0, 0.02, 0.3, 1, 0.1 + 0.8 * (pages[:, 0] == 0))
    alive = rng.random(count) < chance
    steps = len(step_edges(pool.window)) - 1
    activity = alive * one_of(1, (1 << steps) - 1, 1 << steps - 1, rng.integers(1 << steps, size=count))
    amounts = one_of(0, 1, -1, 1e-300, 1e15, rng.normal(size=count), rng.lognormal(0, 9, count).clip(max=1e15))
    reward = one_of(0, 0, 0.1, 1e12) + amounts * one_of(alive, rng.random(count) < 0.2)
    batch = observed(pages, reward, days * rng.random(count), context=rng.integers(3, size=count), names=ids(lines))
    batch = replace(batch, activity=activity.astype(np.uint32), signed_up=one_of(None, alive, ~alive))
    return pool, batch, START + int(one_of(0.5, 1, 2) * days * DAY)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(80))
def test_the_figures_are_finite_and_can_be_drawn_from(seed):
    pool, batch, now = odd_pool(np.random.default_rng(seed))
    model, closed = PoolModel(pool), batch.time + 1.2 * pool.window < now
    model.clear_open(now)
    model.learn(taken(batch, closed))
    model.learn_open(taken(batch, ~closed))
    snapshot = snapshot_of(PoolModel.restore(pool, model.save()))
    assert np.isfinite([column(snapshot, "score"), column(snapshot, "spread")]).all()
    for line in snapshot["lines"] if snapshot["early"] else ():
        low, high = line["early"]["interval"]
        assert -100 < low <= line["early"]["weight"] <= high < 100
    for group in snapshot["segments"]["groups"] if snapshot["segments"] else ():
        assert np.isfinite([group["score"], group["spread"]]).all()
    assert Sampler(snapshot).draw("v1", {"device": "mobile"}).lines
