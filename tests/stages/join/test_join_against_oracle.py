import json
import random
from collections import Counter

import msgspec
import pytest

from stream_app import Pipeline
from stream_app.runners import pipeline as pipeline_module
from stream_app.runners.replay import Replay
from stream_app.settings.load import load_settings
from stream_app.stages.learn.stage import Learn
from stream_app.stages.messages import Windows
from stream_app.stages.observations import as_trials, observation_rows
from stream_app.stages.storage import runs, store, wire
from stream_app.times import parse_time
from tests.stages.oracle import DAY, Oracle
from tests.stages.stories import HOUR, START, config_of, random_events, random_pools

FATES = ("used", "repeat", "duplicate", "unmatched", "excluded", "rejected")
END = START + 60 * DAY


def seeds(quick):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(quick, 20 * quick))]


class Learned:
    """What reaches learn."""

    def __init__(self, monkeypatch, pools):
        self.closed, self.open, self.watched = Counter(), Counter(), Counter()
        receive = Learn.receive

        def spy(learn, message):
            rows = observation_rows(as_trials(message.rows, learn.rules)) if isinstance(message, Windows) else ()
            for at, row in enumerate(rows):
                odds, code = row["propensities"] or [None] * len(row["lines"]), message.rows["eligible"][at]
                eligible = tuple(json.loads(message.rows.names["eligible"][code])) if code >= 0 else None
                page = row["pool"], parse_time(row["time"]), tuple(row["lines"]), tuple(odds), eligible
                (self.closed if message.closed else self.open)[(*page, row["reward"])] += 1
                for name, value in zip(pools[row["pool"]].get("watch", ()), message.rows["watch"][at], strict=False):
                    self.watched[(name, *page, value)] += message.closed
            return receive(learn, message)

        monkeypatch.setattr(Learn, "receive", spy)


@pytest.fixture
def rng(seed, monkeypatch):
    """Batches of every size."""
    rng = random.Random(seed)
    # The oracle holds no window open for outcomes that have stopped, as these few sometimes seem to.
    monkeypatch.setattr("stream_app.stages.bookkeeper.stage.LONGEST_HOLD", 0)
    monkeypatch.setattr(pipeline_module, "SLICE_EVENTS", rng.choice([1, 7, 64, 4096]))
    monkeypatch.setattr(pipeline_module, "FLUSH_EVENTS", rng.choice([1, 30, 4096]))
    monkeypatch.setattr(store, "CHUNK_ROWS", rng.choice([4, 50, 4096]))
    monkeypatch.setattr(store, "RANGE_ROWS", rng.choice([30, 4096]))
    monkeypatch.setattr(store, "CACHED_ROWS", 10)
    monkeypatch.setattr(wire, "_WORTH_NARROWING", 1)
    monkeypatch.setattr("stream_app.runners.replay._IN_MEMORY", 2_000)
    monkeypatch.setattr(store, "_ROWS_PER_FENCE", 3)
    monkeypatch.setattr(runs, "_KEYS_PER_SLICE", rng.choice([2, 4096]))
    monkeypatch.setattr(runs, "_PACKABLE_GROUPS", rng.choice([0, 1 << 20]))
    return rng


def by_day(rng, events, delays, weights=None, every=2):
    """(events, then the time to advance to), with each event delayed and some impressions sent twice."""
    days = {}
    for event in events:
        for delay in rng.choices(delays, weights, k=rng.choice([1, 1, 1, 2]) if event["type"] != "outcome" else 1):
            days.setdefault(max(0, event["time"] + delay - START) // (every * DAY), []).append(event)
    return [(rng.sample(each, len(each)), START + (day + 1) * every * DAY) for day, each in sorted(days.items())]


def follow_the_oracle(steps, pools, rng, monkeypatch, link_ttl=90 * DAY):
    staff = rng.choice([(), ("u0",)])
    oracle, learned = Oracle(pools, link_ttl, staff), Learned(monkeypatch, pools)
    pipeline = Pipeline(config_of(pools, link_ttl, staff, model="plain"), shards=rng.choice([1, 2, 3]))
    for events, time in [*steps, ([], END), ([], END + DAY)]:
        learned.open.clear()
        pipeline.feed(events)
        pipeline.advance(time)
        for event in events:
            oracle.feed(event)
        oracle.advance(time)
        assert learned.closed == Counter(oracle.observations)
        assert learned.open == Counter(oracle.open)
    assert +learned.watched == Counter(oracle.watched)
    account = pipeline.account()
    assert {fate: account[fate] for fate in FATES} == {fate: oracle.account[fate] for fate in FATES}
    assert account["pending"] == 0
    assert sum(pipeline.snapshot(pool)["observations"] for pool in pools) == len(oracle.observations)


@pytest.mark.parametrize("seed", seeds(120))
def test_a_history_in_any_order_equals_the_oracle(rng, monkeypatch):
    pools, link_ttl = random_pools(rng), rng.choice([2, 5, 90, 90]) * DAY
    events = random_events(rng, pools, rng.choice([20, 150]), sharing=link_ttl == 90 * DAY)
    # A lapsed link is forgotten as the clock moves, which the oracle never does.
    time = START + rng.randrange(30) * DAY if link_ttl == 90 * DAY else END - DAY
    follow_the_oracle([(rng.sample(events, len(events)), time)], pools, rng, monkeypatch, link_ttl)


@pytest.mark.parametrize("seed", seeds(50))
def test_events_that_come_late_early_and_again_equal_the_oracle(rng, monkeypatch):
    pools = random_pools(rng)
    events = random_events(rng, pools, rng.choice([20, 150]))
    steps = by_day(rng, events, [0, 6 * HOUR, 2 * DAY, 9 * DAY, -2 * DAY], [20, 4, 2, 1, 0.3])
    follow_the_oracle(steps, pools, rng, monkeypatch)


@pytest.mark.parametrize("seed", seeds(30))
def test_replay_agrees_with_a_live_run_at_any_time(rng, monkeypatch):
    # A link holds from a day before its time, and is delivered up to three days after it.
    pools = {name: pool | {"grace": 4 * DAY} for name, pool in random_pools(rng).items()}
    config, learned = config_of(pools, model="plain"), Learned(monkeypatch, pools)
    events, as_of = random_events(rng, pools, 150), START + rng.randrange(4, 30) * DAY + HOUR
    pipeline = Pipeline(config, shards=2)
    for some, time in by_day(rng, [each for each in events if each["time"] <= as_of], [0, 6 * HOUR, DAY]):
        pipeline.advance(min(time, as_of) - 1)
        pipeline.feed(some)
    learned.open.clear()
    pipeline.advance(as_of)
    live, learned.closed, learned.open = learned.closed + learned.open, Counter(), Counter()

    replay = Replay(load_settings(config).rules)
    replay.add(replay.intake.decode([*map(msgspec.json.encode, events)], "native"))
    replay.finish(as_of)

    def as_sets(rows):
        """Of two tied pages with the same lines, the first to arrive gives their order."""
        return Counter(
            (pool, time, frozenset(lines), reward) for pool, time, lines, *_, reward in rows if time <= as_of
        )

    assert as_sets((learned.closed + learned.open).elements()) == as_sets(live.elements())
