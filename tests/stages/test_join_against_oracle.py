import random
from collections import Counter

import pytest

from stream_app import Pipeline
from stream_app.runners import pipeline as pipeline_module
from stream_app.stages import runs, store
from stream_app.times import parse_time
from tests.stages.oracle import DAY, Oracle
from tests.stages.stories import HOUR, START, config_of, random_events, random_pools

FATES = ("used", "repeat", "duplicate", "unmatched", "excluded", "rejected")


def steps_of(rng, events, live):
    """(events, then the time to advance to). Live events come in rough order, and a few come days late."""
    if not live:
        return [(rng.sample(events, len(events)), START + rng.randrange(30) * DAY)]
    by_step = {}
    for event in events:
        delay = rng.choices([0, 6 * HOUR, 2 * DAY, 9 * DAY, -2 * DAY], [20, 4, 2, 1, 0.3])[0]
        by_step.setdefault(max(0, event["time"] + delay - START) // DAY, []).append(event)
    return [(rng.sample(each, len(each)), START + (step + 1) * DAY) for step, each in sorted(by_step.items())]


@pytest.mark.parametrize("seed", range(240))
def test_the_join_equals_the_oracle(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(pipeline_module, "SLICE_EVENTS", rng.choice([1, 7, 64, 4096]))
    monkeypatch.setattr(pipeline_module, "FLUSH_EVENTS", rng.choice([1, 30, 4096]))
    monkeypatch.setattr(store, "CHUNK_ROWS", rng.choice([4, 50, 4096]))
    monkeypatch.setattr(runs, "_KEYS_PER_SLICE", rng.choice([2, 4096]))
    monkeypatch.setattr(runs, "_PACKABLE_GROUPS", rng.choice([0, 1 << 20]))
    live, pools = seed % 2, random_pools(rng)
    # Links that lapse are forgotten in a live run, which the oracle never does; history covers lapsing.
    link_ttl, staff = 90 * DAY if live else rng.choice([2, 5, 90]) * DAY, rng.choice([(), ("u0",)])
    oracle, observed = Oracle(pools, link_ttl, staff), []
    config = config_of(pools, link_ttl, staff, model="plain")
    pipeline = Pipeline(config, on_observation=observed.append, shards=rng.choice([1, 2, 5]))

    steps = steps_of(rng, random_events(rng, pools, rng.choice([20, 150])), live)
    for events, time in [*steps, ([], START + 60 * DAY)]:
        pipeline.feed(events)
        pipeline.advance(time)
        for event in events:
            oracle.feed(event)
        oracle.advance(time)
        rows = [(row["pool"], parse_time(row["time"]), tuple(row["lines"]), row["reward"]) for row in observed]
        assert Counter(rows) == Counter(oracle.observations)

    account = pipeline.account()
    assert {fate: account[fate] for fate in FATES} == {fate: oracle.account[fate] for fate in FATES}
    assert account["pending"] == 0
    assert sum(pipeline.snapshot(pool)["observations"] for pool in pools) == len(oracle.observations)
