"""Names that no setting has cost little, and lose nothing, until visitors bear them out."""

import json
import random

import pytest

from stream_app import limits
from stream_app.stages.learn import stage as learn
from stream_app.stages.messages import Watermark
from stream_app.stages.shard import Shard
from stream_app.times import DAY, SECOND
from stream_app.web.board import Board
from tests.commands import run_expecting
from tests.stages.job import T0, Job, impression, outcome
from tests.waiting import eventually
from tests.web.serving import call, serving_folder

DECLARED = {"pools": {"landing": {"lines": {"a": {}, "b": {}}}}}


def published(job):
    board = Board(job.pipeline.stages.reports(0, everything=True))
    return {pool: json.loads(board.snapshot(pool)) for pool in board.pools()}


def addresses(count, at=0):
    return [impression(at, f"j{at}-{n}", pool=f"/?ref={at}-{n}") for n in range(count)]


def test_a_first_try_is_published_at_once_and_a_flood_is_not():
    job = Job([impression(pool="mine")], **DECLARED).until(DAY)
    assert published(job).keys() == {"landing", "mine"}
    assert published(job.feed(*addresses(500, DAY)).until(30 * DAY)).keys() == {"landing", "mine"}
    assert job.pipeline.snapshot(f"/?ref={DAY}-7")["observations"] == 1


@pytest.mark.parametrize("junk", [addresses(500), [impression(0, f"j{n}", [f"j{n}"], "slow") for n in range(500)]])
def test_what_is_borne_out_among_junk_keeps_every_window_across_restarts(junk, monkeypatch):
    monkeypatch.setattr(limits, "POOLS_WITHOUT_PROBATION", 0)
    job, stored = Job(junk, shards=1), {}
    for day in range(limits.PROBATION_WINDOWS):
        assert "slow" not in published(job)
        job.feed(impression(day * 5 * DAY, day, pool="slow"), outcome(day * 5 * DAY + 1, visitor=day, value=day))
        shards = job.until((day + 1) * 5 * DAY).pipeline.stages.shards
        stored |= {key: value for step in shards["learn", 0].checkpoint() for key, value in step}
        shards["learn", 0] = Shard("learn", 0, 1)
        shards["learn", 0].restore({key: value for key, value in stored.items() if value})
    slow = published(job.until(200 * DAY))["slow"]
    assert [(line["id"], line["shown"]) for line in slow["lines"]] == [("a", 20)]
    assert slow["mean_reward"] == pytest.approx(9.5, abs=1)


def test_probation_changes_nothing_for_those_who_ask_for_every_pool(monkeypatch):
    def learned():
        pools = Job(events, shards=2).until(25 * DAY).pipeline.snapshots()
        return {(name, line["id"]): line["shown"] for name, each in pools.items() for line in each["lines"]}

    rng = random.Random(0)
    names = [(int(rng.paretovariate(0.3)) % 70, int(rng.paretovariate(0.2))) for _ in range(2_000)]
    events = [impression(rng.randrange(20 * DAY), n, [f"l{line}"], f"p{pool}") for n, (pool, line) in enumerate(names)]
    with_probation = learned()
    monkeypatch.setattr(limits, "PROBATION_WINDOWS", 1)
    assert with_probation == learned()


def test_the_oldest_windows_on_probation_give_way_and_are_counted(monkeypatch):
    monkeypatch.setattr(limits, "WINDOWS_ON_PROBATION", 100)
    job = Job(addresses(100), shards=1).until(20 * DAY).feed(*addresses(70, 20 * DAY)).until(40 * DAY)
    assert job.entries()["observation", "rejected", "too long on probation"] == 70
    assert sum(name.startswith("/?ref=0-") for name in job.pipeline.pools()) == 30


def test_a_new_goal_voids_them_and_a_declaration_admits_them():
    job = Job(addresses(100), shards=1).until(20 * DAY)
    job.pipeline.apply({"pools": {"/?ref=0-7": {}}})
    assert published(job.until(21 * DAY))["/?ref=0-7"]["observations"] == 1
    job.pipeline.apply({"defaults": {"reward": "any"}, "pools": {"/?ref=0-7": {}}})
    assert job.until(22 * DAY).pipeline.pools() == ["/?ref=0-7"]


def test_at_the_limit_only_a_stale_pool_gives_way(monkeypatch):
    monkeypatch.setattr(limits, "POOLS", 2)
    job = Job([impression(pool=name) for name in "xyz"], shards=1).until(20 * DAY)
    assert job.entries()["observation", "rejected", "over 2 pools"] == 1
    account = job.pipeline.account()
    assert (account["used"], account["rejected"], account["pending"]) == (2, 1, 0)
    job.until(60 * DAY).feed(impression(60 * DAY, "v2", pool="y")).until(80 * DAY).until(120 * DAY)
    assert job.feed(impression(120 * DAY, pool="new")).until(140 * DAY).pipeline.pools() == ["new", "y"]


@pytest.mark.parametrize(("pools", "visitors"), [(120_000, 1), (150, limits.PROBATION_WINDOWS)])
def test_no_number_of_other_pools_delays_a_declared_one(pools, visitors):
    junk = [impression(0, f"{pool}-{n}", pool=f"/{pool}") for pool in range(pools) for n in range(visitors)]
    job = Job([impression(), *junk], shards=1, **DECLARED).until(15 * DAY)
    job.feed(outcome(DAY)).pipeline.account()
    job.pipeline.stages.advance(Watermark(T0 + 15 * DAY + 6 * SECOND, 1))
    weights = [each for each in job.pipeline.stages.reports(0) if each.key.endswith("/weights")]
    assert (json.loads(weights[0].value)["pool"], json.loads(weights[0].value)["mean_reward"]) == ("landing", 1)
    assert len(weights) <= 1 + learn._DISCOVERED_AT_ONCE


def test_discovery_can_be_turned_off():
    job = Job(addresses(100), shards=1, **DECLARED).until(20 * DAY)
    job.pipeline.apply(DECLARED | {"events": {"discover": False}})
    job.feed(impression(20 * DAY), impression(20 * DAY, pool="new")).until(40 * DAY)
    assert job.pipeline.pools() == ["landing"]
    assert [each.reason for each in job.pipeline.rejections()] == ["a pool that is not declared"]


def test_a_pattern_removes_discovered_pools_in_bulk_and_no_declared_one(tmp_path):
    with serving_folder(tmp_path, {"pools": {"/home": {}}}) as (url, service):
        call(f"{url}/events", [impression(pool=name) for name in ("/home", "/a", "/b", "other")])
        eventually(lambda: len(service.board.pools()) == 4)
        run_expecting("remove", "/*", "--url", url)
        eventually(lambda: service.board.pools() == ["/home", "other"])
