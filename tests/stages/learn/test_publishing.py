"""A pool is solved and published again only if a round has changed it."""

import json
import random
from itertools import islice

import pytest
from msgspec.structs import replace

from stream_app.settings.load import load_settings
from stream_app.stages.generations import first_generation
from stream_app.stages.learn import stage as learn
from stream_app.stages.messages import Watermark
from stream_app.times import DAY, HOUR, MINUTE
from tests.model.traffic import assert_same
from tests.stages.job import T0, Job, impression, outcome
from tests.stages.stories import START, config_of, random_events, random_pools


def published(job, now):
    reports = job.pipeline.stages.reports(now)
    return {key: json.loads(value) for topic, key, value in reports if topic == "snapshots"}


def pools_published(job, at):
    return {record["pool"] for record in published(job.until(at), at).values()}


def two_quiet_pools():
    job = Job([impression(n, f"{pool}{n}", [f"l{n % 3}"], pool) for pool in "ab" for n in range(9)])
    assert pools_published(job, DAY + HOUR) == {"a", "b"}
    # The first round started the pools, which is a change that the second may read differently.
    pools_published(job, DAY + HOUR + MINUTE)
    return job


def test_a_round_publishes_only_the_pools_that_it_changed():
    job = two_quiet_pools()
    assert pools_published(job, DAY + 2 * HOUR) == set()
    job.feed(outcome(DAY + 2 * HOUR, visitor="b4"))
    assert pools_published(job, DAY + 3 * HOUR) == {"b"}
    assert pools_published(job, DAY + 4 * HOUR) == set()
    assert pools_published(job, 3 * DAY + HOUR) == {"a", "b"}, "the windows are in a later span"


def test_a_busy_pool_is_published_after_every_round(monkeypatch):
    monkeypatch.setattr(learn, "_QUIET_WINDOWS", 8)
    job = two_quiet_pools()
    assert [pools_published(job, DAY + hours * HOUR) for hours in (2, 3)] == [{"a", "b"}] * 2


def test_open_windows_are_read_anew_under_new_settings():
    job = Job([impression(n, f"v{n}") for n in range(9)], defaults={"learn_early": False})
    for minute in range(3):
        pools_published(job, DAY + HOUR + minute * MINUTE)
    job.pipeline.stages.configure(replace(first_generation(load_settings({}).rules, 0), number=2))
    published(job, 2 * DAY)
    job.pipeline.stages.advance(Watermark(T0 + DAY + 2 * HOUR, 2, pace="now"))
    assert published(job, 3 * DAY)["landing/weights"]["running"]["windows"] == [9]


def test_what_was_last_published_is_what_a_new_solve_gives():
    assert sum(map(rounds_skipped, range(3))) >= 10


def rounds_skipped(seed):
    rng = random.Random(seed)
    pools = random_pools(rng)
    job, events = Job(**config_of(pools)), sorted(random_events(rng, pools, 60, days=4), key=lambda each: each["time"])
    latest, skipped = {}, 0
    for now in range(START, START + 6 * DAY, 3 * HOUR):
        job.feed(*(each for each in events if now - 3 * HOUR < each["time"] <= now)).pipeline.advance(now)
        latest |= (new := published(job, now))
        for pool in pools:
            fresh = job.pipeline.snapshot(pool)
            assert_same(latest[f"{pool}/weights"], fresh, path=f"seed {seed}")
            skipped += bool(fresh["running"]) and f"{pool}/weights" not in new
    return skipped


@pytest.mark.parametrize("read", [1, 2, 3, 4])
def test_a_reader_may_stop_anywhere_and_loses_nothing(read):
    whole, stages = (Job([impression(), impression(pool="other")]).until(DAY).pipeline.stages for _ in range(2))
    first = [report.key for report in islice(stages.reports(0), read)]
    assert {*first, *(report.key for report in stages.reports(0))} == {report.key for report in whole.reports(0)}
    assert not list(stages.reports(0))
