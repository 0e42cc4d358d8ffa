"""Run one seed again with `pytest tests/stages/test_simulation.py -k "faults[SEED]"`."""

import json
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from stream_app import limits
from stream_app.errors import StateError
from stream_app.stages.learn import bundles
from stream_app.stages.learn.stage import Learn
from stream_app.stages.messages import BOOKKEEPER, Step
from stream_app.stages.rounds import SteppedStage
from stream_app.stages.shard import Shard
from stream_app.stages.storage import checkpoints, store, wire
from tests.stages.oracle import DAY, Oracle
from tests.stages.simulation import Simulation
from tests.stages.stories import START, config_of, random_events, random_pools


def simulate(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(store, "CHUNK_ROWS", rng.choice([4, 20, 4096]))
    monkeypatch.setattr(limits, "OUTPUT_BYTES", rng.choice([600, 900_000]))
    monkeypatch.setattr(bundles, "WINDOWS_A_POOL", [1, 3, 2_500][seed % 3])
    monkeypatch.setattr(wire, "_WORTH_NARROWING", [1, 512][seed % 2])
    # With this much grace every event is in time, so the right answer does not depend on how the workers interleave.
    pools = {name: pool | {"grace": 2 * DAY} for name, pool in random_pools(rng).items()}
    config = config_of(pools, model=rng.choice(["plain", "adaptive"]), bleed=1.0)
    cluster, oracle = Simulation(rng, config, rng.choice([1, 2, 3]), rng.choice([1, 3])), Oracle(pools)

    events = sorted(random_events(rng, pools, 100), key=lambda event: event["time"])
    for event in events:
        cluster.produce(event["time"], json.dumps(event).encode())
        oracle.feed(event)
        if rng.random() < 0.05:
            cluster.produce(event["time"], rng.choice([b"{", None, b'{"type":"outcome"}']))
            oracle.account["rejected"] += 1
        cluster.run(rng.choice([0, 20, 120]), fault_rate=0.015)
    cluster.now = START + 60 * DAY
    cluster.run(300, fault_rate=0.015)
    cluster.finish()
    oracle.advance(cluster.now)
    oracle.advance(cluster.now + DAY)

    assert Counter(cluster.observations()) == Counter((*each[:4], each[-1]) for each in oracle.observations), (
        f"seed {seed}"
    )
    for pool in pools:
        (weights,) = filter(None, (learn.snapshot(pool, "weights") for learn in cluster.stages("learn")))
        mine = [each for each in oracle.observations if each[0] == pool]
        assert weights["observations"] == len(mine), f"seed {seed}"
        shown = Counter({line["id"]: line["shown"] for line in weights["lines"]})
        assert +shown == Counter(line for each in mine for line in each[2]), f"seed {seed}"
        if mine and config["defaults"]["model"] == "plain":
            assert weights["mean_reward"] == pytest.approx(sum(each[-1] for each in mine) / len(mine), abs=1e-9)
    check_that_only_whole_rounds_were_published(cluster, seed)
    account = cluster.stages(BOOKKEEPER)[0].record()
    assert {fate: getattr(account, fate) for fate in oracle.account} == oracle.account, f"seed {seed}"
    assert account.pending == 0, f"seed {seed}"
    return cluster.faults


def check_that_only_whole_rounds_were_published(cluster, seed):
    published = {}
    for _, key, value in cluster.reports:
        if key.endswith("/weights"):
            record = json.loads(value)
            assert published.setdefault((key, record["time"]), record["observations"]) == record["observations"], seed


@pytest.mark.parametrize(
    "seed", [*range(50), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(50, 1000))]
)
def test_nothing_learned_changes_under_faults(seed, monkeypatch):
    assert simulate(seed, monkeypatch).total() >= 40


def forget_marks(attribute):
    def weaken(monkeypatch):
        unseen = Shard._unseen
        monkeypatch.setattr(
            Shard, "_unseen", lambda shard, envelope: getattr(shard, attribute).clear() or unseen(shard, envelope)
        )

    return weaken


def delete_any_unused_key(monkeypatch):
    monkeypatch.setattr(checkpoints, "_is_unused", lambda key, offset, in_use: key.split("/")[1] not in in_use)


def step_without_waiting(monkeypatch):
    apply = SteppedStage.apply

    def hasty(stage, message):
        return apply(stage, replace(message, awaits=0) if isinstance(message, Step) else message)

    monkeypatch.setattr(SteppedStage, "apply", hasty)


def publish_in_mid_round(monkeypatch):
    run = Learn.run

    def unguarded(learn, step, outlook):
        yield from run(learn, step, outlook)
        learn._head.is_in_round = False

    monkeypatch.setattr(Learn, "run", unguarded)


@pytest.mark.parametrize(
    "weaken",
    [
        forget_marks("_positions"),
        forget_marks("_next_offsets"),
        delete_any_unused_key,
        step_without_waiting,
        publish_in_mid_round,
    ],
    ids=[
        "marks of stages",
        "marks of intake",
        "the rule for deleting",
        "waiting for a step's input",
        "holding snapshots",
    ],
)
def test_the_simulation_fails_without(weaken, monkeypatch):
    weaken(monkeypatch)
    with pytest.raises((AssertionError, StateError)):
        for seed in range(50):
            simulate(seed, monkeypatch)
