"""A first start on topics that have lost their oldest outcomes. Every visitor has one, so the true mean is 1."""

import asyncio
import json
import time

import pytest
from confluent_kafka import TopicPartition

from stream_app.kafka.cluster import Cluster
from stream_app.runners.kafka.intake.gap import find_gap
from stream_app.settings.load import load_settings
from tests.kafka.judge import DAY
from tests.kafka.rig import Rig

NOW = int(time.time() * 1000)
START = NOW - 200 * DAY
DIES_BEFORE_READING = """
import os
from stream_app.runners.kafka.worker import Worker
Worker._adopt = lambda *_: os._exit(9)
"""


def visit(rig, days, topics=None, partitions=2, backdated=True):
    for topic in topics or (rig.outcomes, rig.impressions):
        for day in days:
            event = {"time": START + day * DAY, "visitor": f"v{day}", "pool": "landing", "lines": ["a"]}
            stamp = event["time"] if backdated else 0
            rig.producer.produce(topic, json.dumps(event), partition=day % partitions, timestamp=stamp)
        rig.producer.flush()


def expire(rig, *starts):
    offsets = [TopicPartition(rig.outcomes, partition, start) for partition, start in enumerate(starts)]
    for done in rig.broker.admin.delete_records(offsets).values():
        done.result()


def learns(rig, observations, excluded):
    rig.until(lambda: rig.weights("landing")["observations"] >= observations, "the observations")
    rig.clock_passes(2)
    assert (rig.weights("landing")["observations"], rig.weights("landing")["mean_reward"]) == (observations, 1)
    assert rig.status("account")["excluded"] == excluded


def test_every_worker_leaves_out_the_same_impressions_and_history_can_be_sent_again(rig):
    rig.create_sources(partitions=2)
    visit(rig, range(40))
    expire(rig, 15, 10)  # The two partitions now begin on days 30 and 21.
    first = rig.start(before=DIES_BEFORE_READING)
    first.logs("Outcomes from before .* may have expired")
    assert first.process.wait(150) == 9
    rig.pools["pricing"] = {}  # A later generation of the settings.
    rig.start()
    rig.start()
    learns(rig, 10, excluded=30)
    visit(rig, range(-5, 0), backdated=False)
    learns(rig, 15, excluded=30)


def test_a_source_that_was_misspelt_at_the_first_start_is_looked_at_once_it_is_right(rig):
    rig.create_sources(partitions=2)
    visit(rig, range(40))
    expire(rig, 15, 10)
    rig.sources[1]["topic"] += "z"
    worker = rig.start()
    rig.until(lambda: rig.status("account").get("read") == 40, "the impressions to be read")
    worker.stop()
    rig.sources[1]["topic"] = rig.outcomes
    rig.start()
    learns(rig, 10, excluded=30)


def test_outcomes_that_expire_after_the_first_start_but_before_any_reading_stop_the_worker(rig):
    rig.create_sources(partitions=2)
    visit(rig, range(40))
    assert rig.start(before=DIES_BEFORE_READING).process.wait(150) == 9
    expire(rig, 15)
    rig.start().fails(r"offsets 0 to 14 of .*outcomes\[0\] were removed before they were read")


@pytest.mark.parametrize(
    ("starts", "retention_days", "whole_from"),
    [
        pytest.param((0, 0), 500, 0, id="nothing was lost"),
        pytest.param((2, 0), 500, START + 4 * DAY, id="one partition lost some"),
        pytest.param((5, 5), 500, NOW, id="all was lost"),
        pytest.param((1, 5), 197, START + 3 * DAY, id="a partition expired to its end"),
        pytest.param((1, 5), None, NOW, id="a partition was emptied, who knows when"),
    ],
)
def test_from_when_on_the_outcomes_are_whole(broker, starts, retention_days, whole_from):
    async def gap():
        settings = load_settings(rig.config())
        async with Cluster(settings.kafka) as cluster:
            return await find_gap(cluster, settings.rules, NOW)

    with Rig(broker) as rig:
        rig.create_sources(partitions=2, retention_ms=retention_days * DAY if retention_days else -1)
        visit(rig, range(10), [rig.outcomes])
        expire(rig, *starts)
        assert asyncio.run(gap()).outcomes_from == whole_from
