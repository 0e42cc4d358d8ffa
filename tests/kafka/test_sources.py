"""Source topics as people really keep them."""

import base64
import json
import time
from functools import partial

from confluent_kafka.admin import NewPartitions

from tests.kafka import judge
from tests.kafka.broker import unique


def total_lag(rig):
    return sum(lag for *_, lag in rig.status("clock")["lag"])


def test_every_codec(rig):
    rig.create_sources()
    rig.start()
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        rig.feed(producer=rig.broker.producer(compression_type=codec, linger_ms=30_000))
    rig.is_exact()


def transactions(rig, count, keyed=False):
    """Committed and aborted ones in turn, ending on a marker. The aborted events would change every pool."""
    producer = rig.broker.producer(transactional_id=unique("writer"), linger_ms=10_000)
    producer.init_transactions(60)
    for number in range(count):
        commits = number % 2 == 0
        impressions, others = rig.traffic.more(40) if commits else judge.encoded(rig.traffic.invent(40))
        producer.begin_transaction()
        for topic, records in ((rig.outcomes, others), (rig.impressions, impressions)):
            for record in records:
                producer.produce(topic, record, unique("key") if keyed else None, partition=number % 3)
        producer.flush()
        (producer.commit_transaction if commits else producer.abort_transaction)(60)


def test_aborted_transactions_are_absent_and_the_lag_reaches_zero(rig):
    rig.create_sources()
    transactions(rig, 12)
    rig.start()
    transactions(rig, 12)
    rig.is_exact()
    assert total_lag(rig) == 0


def test_a_compacted_source_with_gaps_and_emptied_transactions(rig):
    rig.create_sources(cleanup_policy="compact", segment_ms=200, min_cleanable_dirty_ratio=0, delete_retention_ms=100)
    transactions(rig, 6, keyed=True)
    # Every third record is overwritten, so the survivors' offsets have gaps within a batch.
    impressions, others = rig.traffic.more(300)
    decoys = judge.encoded(rig.traffic.invent(100))[0]
    for topic, records in ((rig.outcomes, others), (rig.impressions, impressions)):
        for number, record in enumerate(records):
            if number % 3 == 0:
                rig.producer.produce(topic, decoys[number % len(decoys)], f"k{number}", partition=0)
            rig.producer.produce(topic, record, f"k{number}", partition=0)
    rig.producer.flush()

    def is_compacted(topic):
        for partition in range(3):  # Only a later record closes a segment.
            rig.producer.produce(topic, b"{", "later", partition=partition)
        rig.producer.flush()
        keys = [each.key() for each in rig.messages_now(topic) if each.key() != b"later"]
        return len(set(keys)) == len(keys)

    for topic in (rig.impressions, rig.outcomes) * 3:  # Markers are emptied on a later pass than their records.
        time.sleep(1)
        rig.until(partial(is_compacted, topic), "compaction")
    rig.start()
    rig.learns(judge.observations_of(rig.traffic.events))


def test_partitions_added_while_running(rig):
    rig.create_sources()
    rig.feed()
    rig.start().ready()
    for done in rig.broker.admin.create_partitions([NewPartitions(rig.outcomes, 5)]).values():
        done.result()
    rig.until(lambda: len(rig.broker.admin.list_topics(timeout=60).topics[rig.outcomes].partitions) == 5, "partitions")
    # The impressions come at once, where intake is already reading: their windows must wait for the new partition.
    impressions, others = rig.traffic.more(300)
    rig.send(rig.outcomes, others, partition=4, producer=rig.broker.producer())
    rig.send(rig.impressions, impressions)
    rig.is_exact()


def test_a_topic_deleted_and_created_again_is_read_from_its_start(rig):
    rig.create_sources()
    worker = rig.start()
    for visitors, while_running in ((200, True), (600, True), (50, False)):
        rig.feed(visitors, partition=0, producer=rig.broker.producer(linger_ms=30_000))
        rig.is_exact()
        if not while_running:
            worker.stop()
        rig.delete_topic(rig.outcomes)
        if while_running:
            rig.until(lambda: "missing" in rig.status("clock")["holding"], "the clock to be held")
        rig.broker.create_topic(rig.outcomes, 3)
    rig.feed(400, partition=0, producer=rig.broker.producer(linger_ms=30_000))
    restarted = rig.start()
    rig.is_exact()
    assert "was deleted and created again" in worker.log
    assert "was deleted and created again" in restarted.log


def test_bad_records_are_set_aside_with_their_bytes_origin_and_reason(rig):
    rig.create_sources(max_message_bytes=2_000_000)
    next_year = {"type": "impression", "time": "2199-01-01", "pool": "landing", "visitor": "v", "lines": ["a"]}
    bad = [b"{", b"\xff\xfe", b"\x01" * 300_000, b"x" * 1_100_000, b"[" * 100_000, json.dumps(next_year).encode()]
    rig.send(rig.outcomes, bad, partition=2)
    rig.traffic.junk += len(bad)
    rig.feed(partition=0)
    rig.start()
    rig.is_exact()
    records = [json.loads(value) for *_, value in rig.records_now("rejected")]
    found = {record["offset"]: record for record in records if record["partition"] == 2}
    assert [found[offset]["size"] for offset in range(len(bad))] == [len(each) for each in bad]
    for offset, sent in enumerate(bad):
        record = found[offset]
        kept = record["text"].encode() if "text" in record else base64.b64decode(record["base64"])
        assert kept == sent[:600_000]
        assert (record["topic"], bool(record["reason"])) == (rig.outcomes, True)


def test_raw_ids_go_no_further_than_intake(rig):
    rig.create_sources()
    rig.kafka["checkpoint_every"] = "1m"  # The logs are trimmed behind the checkpoints, and must be seen whole.
    rig.feed()
    worker = rig.start()
    rig.is_exact()
    assert rig.command("export", "--trials", "-o", rig.folder / "trials.csv").returncode == 0  # For the trail.
    worker.stop()
    topics = [name for name in rig.broker.admin.list_topics(timeout=60).topics if name.startswith(rig.topic(""))]
    assert len(topics) == 15
    for topic in topics:
        records = rig.records_now(topic.removeprefix(rig.topic("")))
        assert records, topic
        assert not any(b"raw-" in (key or b"") + (value or b"") for _, key, value in records), topic
    assert "raw-" not in worker.log
    assert rig.topic_config(rig.topic("rejected"))["retention.ms"] == str(7 * judge.DAY)


def test_any_worker_takes_events_and_serves_every_pool(rig):
    rig.create_sources()
    rig.defaults["grace"] = "3s"
    workers = [rig.start().ready(), rig.start().ready()]
    rig.traffic.events += (events := rig.traffic.invent(300))
    untyped = {"time": judge.LONG_AGO, "pool": "landing", "visitor": "v", "lines": ["a"]}
    for worker, kinds in zip(workers, (("outcome", "link"), ("impression",)), strict=True):
        body = [*(event for event in events if event["type"] in kinds), untyped]
        status, answer = worker.request("/events", json.dumps(body).encode())
        assert status < 300 and "no type" in answer
    large = {**untyped, "type": "impression", "padding": "x" * 950_000}
    assert "fit in a record" in workers[0].request("/events", json.dumps(large).encode())[1]
    rig.is_exact()
    for worker in workers:
        for pool in judge.POOLS:
            assert json.loads(worker.request(f"/pools/{pool}")[1]) == rig.weights(pool)
        assert "stream_app_" in worker.request("/metrics")[1]
