"""Saved state that is compacted, damaged, too new or incomplete."""

import time

import pytest

from tests.kafka.rig import until

NEW_RELEASE = "from stream_app.stages.storage import checkpoints\ncheckpoints.LOGIC += 1"


def learn_and_stop(rig):
    rig.create_sources()
    rig.feed()
    worker = rig.start()
    rig.is_exact()
    worker.stop()


def stored(rig, name):
    """The keys of shard 0 that are not deleted."""
    latest = {key: value for partition, key, value in rig.records_now(name) if partition == 0}
    return {key: value for key, value in latest.items() if value is not None}


def overwrite(rig, name, key, value):
    rig.producer.produce(rig.topic(name), value, key, partition=0)
    rig.producer.flush()


def test_a_restart_after_compaction_and_trimming(rig):
    rig.create_sources()
    rig.kafka["checkpoint_every"] = "0.25s"
    worker = rig.start().ready()
    states = ("identity-state", "join-state", "learn-state", "account-state")
    for name in (*states, "snapshots"):
        rig.configure_topic(rig.topic(name), segment_ms=500, min_cleanable_dirty_ratio=0, delete_retention_ms=500)
    with rig.under_load():
        for name in (*states, "snapshots", "join", "learn", "identity"):
            rig.until(lambda: rig.removed(name) > 0, f"Kafka to clean {name}")  # noqa: B023
    # These wait in the saved state for impressions that come only after the restart.
    impressions, others = rig.traffic.more(500)
    rig.send(rig.outcomes, others)
    rig.clock_passes(8)
    worker.kill()
    rig.start()
    rig.send(rig.impressions, impressions)
    rig.is_exact()


def test_damaged_or_newer_state_stops_the_worker_until_it_is_put_right(rig):
    learn_and_stop(rig)
    rig.kafka["checkpoint_every"] = "1h"
    for damage, error in [
        (lambda key, value: value[:-1] if b"/index." in key else value, "damaged: a part does not match its checksum"),
        (lambda key, value: None if b"/generation." in key else value, "damaged: parts of it are missing; restore"),
        (
            lambda key, value: b"\x63" + value[1:] if key.endswith(b"/manifest") else value,
            "format 99.*upgrade stream-app",
        ),
    ]:
        changed = {key: value for key, value in stored(rig, "learn-state").items() if damage(key, value) != value}
        for key, value in changed.items():
            overwrite(rig, "learn-state", key, damage(key, value))
        rig.start().fails(f"checkpoint of learn-0 .*{error}")
        for key, value in changed.items():
            overwrite(rig, "learn-state", key, value)
    rig.feed()
    rig.start()
    rig.is_exact()


def test_it_never_starts_from_nothing_in_silence(rig):
    learn_and_stop(rig)
    rig.kafka["shards"] = 4
    rig.start().fails("has 3 partitions where 4 are needed; kafka.shards is fixed")
    rig.kafka["shards"] = 3

    rig.configure_topic(rig.topic("join"), retention_ms=86_400_000)
    rig.start().fails("join has retention.ms=86400000, with which records would be lost; set retention.ms=-1")
    rig.configure_topic(rig.topic("join"), retention_ms=-1)

    rig.empty_topic(rig.topic("join"))
    for key in stored(rig, "join-state"):
        overwrite(rig, "join-state", key, None)
    rig.start().fails(r"from offset 0 of .*join\[0\], which now runs from \d+ .* new `kafka.prefix`")

    rig.delete_topic(rig.topic("join-state"))
    rig.start().fails("join-state held state and no longer exists; restore")
    rig.delete_topic(rig.topic("settings"))
    rig.start().fails("settings was deleted, .*; restore")


def test_deleting_every_topic_of_the_prefix_learns_again_from_the_start(rig):
    learn_and_stop(rig)
    rig.forget_records()
    for topic in rig.broker.admin.list_topics(timeout=60).topics:
        if topic.startswith(rig.topic("")):
            rig.delete_topic(topic)
    rig.start()
    rig.is_exact()


def test_a_release_with_other_logic_needs_a_clean_stop(rig):
    learn_and_stop(rig)
    worker = rig.start(before=NEW_RELEASE)
    rig.feed()
    rig.is_exact()
    worker.kill()
    rig.start().fails("did not stop cleanly; start that release again")
    worker = rig.start(before=NEW_RELEASE).ready()
    rig.clock_passes(3)
    worker.stop()
    assert worker.log.endswith("Saved and stopped\n")
    rig.feed()
    rig.start()
    rig.is_exact()


def test_a_release_that_is_refused_one_shard_leaves_the_others_to_the_old_one(rig):
    rig.create_sources()
    rig.feed()
    only_learn_is_unclean = """
from stream_app.stages.shard import Shard
checkpoint = Shard.checkpoint
Shard.checkpoint = lambda self, clean=False: checkpoint(self, clean and self.name != "learn-2")
"""
    worker = rig.start(before=only_learn_is_unclean)
    rig.is_exact()
    worker.stop()
    rig.start(before=NEW_RELEASE).fails("learn-2 .* did not stop cleanly")
    rig.feed()
    rig.start()
    rig.is_exact()


def test_expired_group_offsets_are_made_up_for_by_the_account(rig):
    learn_and_stop(rig)
    rig.delete_group()
    for topic in (rig.impressions, rig.outcomes):
        rig.empty_topic(topic)
    rig.feed()
    rig.start()
    rig.is_exact()


@pytest.mark.parametrize("group", ["kept", "expired"])
def test_records_removed_unread_stop_the_worker_until_the_loss_is_accepted(rig, group):
    rig.create_sources()
    for partition in range(3):
        rig.feed(partition=partition)
    worker = rig.start()
    rig.is_exact()
    time.sleep(1.5)
    worker.stop()
    if group == "expired":
        rig.delete_group()
    rig.send(rig.outcomes, [b"{}"] * 7, partition=1)
    rig.empty_topic(rig.outcomes)
    rig.feed()
    rig.start().fails(r"offsets \d+ to \d+ of .*outcomes\[1\] were removed before they were read.*--accept-loss")
    worker = rig.start("--accept-loss")
    worker.logs("WARNING offsets .* going on")
    rig.is_exact()
    worker.stop()
    worker = rig.start()
    rig.clock_passes()
    until(lambda: worker.request("/health/ready")[0] == 200, "it to be ready")
