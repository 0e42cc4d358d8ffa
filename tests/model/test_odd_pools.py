"""Seeded pools of every odd shape, under changing settings, always give records that a sampler can use."""

import json
from dataclasses import replace

import numpy as np
import pytest

from stream_app.client import Sampler
from stream_app.model.pool import PoolModel
from stream_app.times import DAY
from tests.model.traffic import (
    DEVICES,
    START,
    column,
    date_of,
    ids,
    observed,
    pages_of,
    record_of,
    settings,
    snapshot_of,
)

REWARDS = [
    [0],
    [3],
    [0, 1],
    [0] * 50 + [1],
    [-1, 1],
    [0, 1e-300, 5e-324],
    [1e-160, 0],
    [1e21, -1e21, 0, 1],
    [0.1, 0.1 + 1e-16],
]


def odd_settings(rng):
    table = {"model": rng.choice(["adaptive"] * 3 + ["plain"]).item(), "half_life": rng.choice(["1d", "365d"]).item()}
    table |= {"context": DEVICES} if rng.random() < 0.5 else {}
    table |= {"watch": {"twice": {"better": "lower"}}} if rng.random() < 0.3 else {}
    table["exclude"] = [date_of(day) for day in rng.integers(5, size=rng.integers(3)).tolist()]
    if rng.random() < 0.5:
        lines = rng.permutation(ids(6))[: rng.integers(2, 7)].tolist()
        table["slots"] = {"a": {"lines": lines[:1]}, rng.choice(["b", "c"]).item(): {"lines": lines[1:]}}
    return settings(**table)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(60))
def test_an_odd_pool_gives_usable_records(seed):
    rng = np.random.default_rng(seed)
    model, values = PoolModel(current := odd_settings(rng)), REWARDS[seed % len(REWARDS)]
    for _ in range(6):
        count, lines = rng.choice([1, 2, 30, 2_000]), rng.integers(1, 7)
        pages = pages_of(rng, count, lines, rng.integers(1, lines + 1))
        reward = rng.choice(values, count) if rng.random() < 0.7 else np.take(values, pages[:, 0], mode="wrap")
        days = rng.choice([1, 5, 400, 60_000]) * rng.random(count)
        batch = observed(pages, reward, days, rng.random(count) < 0.3, rng.integers(3, size=count))
        batch = replace(batch, watch=2 * batch.reward[:, None], signed_up=batch.reward > 0)
        if sets := rng.choice([0, 0, 2, 900]):
            batch = replace(batch, eligible=rng.integers(-1, sets, count), eligible_sets=[*zip(ids(sets))])
        model.clear_open(START + 300 * DAY)
        (model.learn if rng.random() < 0.7 else model.learn_open)(batch)
        if rng.random() < 0.4:
            model.configure(current := odd_settings(rng))
        model = PoolModel.restore(current, model.save())
        record = json.loads(json.dumps(snapshot_of(model), allow_nan=False))
        assert (
            abs(column(record)).max(initial=0) <= 4 * np.ptp(values) + 1e-15 * max(values) or record["model"] == "plain"
        )
        json.dumps(record_of(model, "history"), allow_nan=False)
        assert record_of(model, "agent")["rows"] <= column(record, "shown").sum() + 6 * record["settling"]
        assert len(Sampler(record).draw("v1", {"device": "mobile"}).lines) >= bool(record["lines"])
