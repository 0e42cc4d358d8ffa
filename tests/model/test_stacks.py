"""Pools that are worked on together leave no trace in each other."""

from dataclasses import replace

import numpy as np
import orjson

from stream_app.model.pool import PoolModel, solved_together
from stream_app.times import DAY
from tests.model.early.stories import as_of
from tests.model.traffic import DEVICES, START, date_of, ids, learned, settings, varied

TABLES = [
    {},
    {},
    {"context": DEVICES},
    {"model": "plain"},
    {"half_life": "5d"},
    {"exclude": [date_of(3), "1901-01-01", "9000-01-01"]},
    {"exclude": [date_of(day) for day in range(20)]},
    {"window": "28d"},
    {"learn_early": False},
    {"watch": {"tickets": {"reward": "any", "better": "lower"}}},
    {"slots": {"headline": {"lines": ids(3)}, "body": {"lines": ids(6)[3:], "pick": 2}}},
]


def pool_of(seed):
    """With closed, settling and running windows, none of which is yet in its sums."""
    rng, table = np.random.default_rng(seed), TABLES[seed % len(TABLES)]
    count, lines = rng.choice([1, 30, 100, 2_000]), 6 if "slots" in table else rng.choice([6, 6, 30, 30, 130])
    batch = varied(rng, count, rng.choice([20, 200]), lines)
    reward = [batch.reward, 1.0 * (batch.reward > 0), 0 * batch.reward][rng.choice(3, p=[0.45, 0.45, 0.1])]
    reward[0] += 1e5 * (rng.random() < 0.2)
    batch.time[0] -= 900 * DAY * (rng.random() < 0.2)
    batch = replace(
        batch,
        reward=reward,
        signed_up=rng.random(count) < rng.choice([0, 0.3]),
        activity=rng.integers(1 << rng.integers(1, 15), size=count, dtype=np.uint32) * (reward > 0),
        watch=rng.choice([0, 1, np.nan], (count, 1)),
        eligible=rng.integers(-1, rng.choice([0, 2, 300]), size=count),
        eligible_sets=[(str(each),) for each in range(300)],
    )
    model, now = PoolModel(settings(**table)), START + rng.choice([20, 300]) * DAY
    closed, running = as_of(batch, now)
    model.clear_open(int(now))
    model.learn(closed)
    model.learn_open(running)
    return model


def published(models):
    return [orjson.dumps([each.weights_record(), each.agent_record(), each.history_record()]) for each in models]


def test_a_pool_has_the_very_same_records_alone_and_in_any_company():
    seeds = range(150)
    alone = published(map(pool_of, seeds))
    assert published(solved_together(map(pool_of, seeds))) == alone
    assert published(solved_together(map(pool_of, seeds[::-3]))) == alone[::-3]


def test_a_pool_saves_the_very_same_sums_alone_and_in_any_company():
    alone = [model.save() for model in map(pool_of, range(60))]
    assert [model.save() for model in solved_together(map(pool_of, range(60)))] == alone


def test_a_pool_that_changes_after_its_batch_was_solved_is_read_anew():
    rng = np.random.default_rng(0)
    first, second = (learned(varied(rng, 100, days=5)) for _ in range(2))
    assert next(solved_together([first, second])) is first
    second.learn(varied(rng, 50, days=5))
    assert sum(second.weights_record()["history"]["observations"]) == 150
