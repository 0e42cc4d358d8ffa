"""Reading and writing topics without a worker."""

import asyncio
import json

import pytest

from stream_app.kafka.cluster import Cluster
from stream_app.kafka.connection import BrokerError, UnreachableError
from stream_app.kafka.snapshots import follow_snapshots, latest_snapshots
from stream_app.kafka.sources import SourceProducer, sample_sources
from stream_app.settings.kafka import KafkaSettings
from tests.kafka.broker import free_ports, unique


@pytest.fixture
def kafka(broker):
    return KafkaSettings(bootstrap=broker.bootstrap, prefix=unique("access"))


def publish(broker, kafka, *records):
    producer = broker.producer()
    for key, version in records:
        value = (
            json.dumps({"kind": "weights", "pool": key, "version": version}) if isinstance(version, int) else version
        )
        producer.produce(kafka.topic("snapshots"), value, key)
    producer.flush()


def test_the_highest_version_wins_whatever_was_written_last(broker, kafka):
    broker.create_topic(kafka.topic("snapshots"), 3)
    publish(
        broker,
        kafka,
        ("b", 1),
        ("a", 7),
        ("a", 5),
        ("b", 2),
        ("b", "not JSON"),
        ("c", None),
        ("c", '{"pool":"c","version":1}'),
    )
    assert asyncio.run(latest_snapshots(kafka)) == [
        {"kind": "weights", "pool": "a", "version": 7},
        {"kind": "weights", "pool": "b", "version": 2},
    ]


def test_following_gives_the_latest_and_then_only_newer_ones(broker, kafka):
    broker.create_topic(kafka.topic("snapshots"))
    publish(broker, kafka, ("a", 1), ("a", 3))

    async def follow():
        snapshots = follow_snapshots(kafka)
        first = await anext(snapshots)
        publish(broker, kafka, ("a", 2), ("a", 3), ("b", 1))
        second = await anext(snapshots)
        await snapshots.aclose()
        return first, second

    assert asyncio.run(follow()) == (
        {"kind": "weights", "pool": "a", "version": 3},
        {"kind": "weights", "pool": "b", "version": 1},
    )


def test_a_missing_topic_is_named_and_not_created(broker, kafka):
    async def send():
        async with SourceProducer(kafka) as producer:
            await producer.send(kafka.topic("in"), [b"{}"])

    for attempt in (latest_snapshots(kafka), sample_sources(kafka, [kafka.topic("in")]), send()):
        with pytest.raises(BrokerError, match=f"no topic {kafka.prefix}"):
            asyncio.run(attempt)
    assert not [name for name in broker.admin.list_topics().topics if name.startswith(kafka.prefix)]


def test_a_missing_broker_is_named():
    kafka = KafkaSettings(bootstrap=f"127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(UnreachableError, match=f"{kafka.bootstrap}: nothing listens"):
        asyncio.run(latest_snapshots(kafka))


def test_what_is_sent_is_spread_and_can_be_sampled(kafka):
    topic, records = kafka.topic("in"), [b"%06d" % number + b"x" * 100 for number in range(50_000)]

    async def send_and_sample():
        async with SourceProducer(kafka, create_missing=True) as producer:
            await asyncio.gather(producer.send(topic, records[:40_000]), producer.send(topic, records[40_000:]))
        return [(await sample_sources(kafka, [topic], count))[topic] for count in (60_000, 100)]

    everything, few = asyncio.run(send_and_sample())
    assert sorted(each.record.value for each in everything) == records
    assert len({each.partition for each in everything}) == kafka.shards
    assert len(few) == 100


def test_a_refused_send_raises_and_the_next_one_works(broker, kafka):
    topic = kafka.topic("in")
    broker.create_topic(topic, max_message_bytes=200)

    async def send():
        async with SourceProducer(kafka) as producer:
            with pytest.raises(BrokerError, match=r"refused a write to .*\.in\[0\]: MESSAGE_SIZE_TOO_LARGE"):
                await producer.send(topic, [bytes(range(256))])
            await producer.send(topic, [b"small"])
        return await sample_sources(kafka, [topic])

    assert [each.record.value for each in asyncio.run(send())[topic]] == [b"small"]


def test_a_topic_created_again_has_another_id(broker, kafka):
    topic = kafka.topic("in")

    async def topic_id():
        async with Cluster(kafka) as cluster:
            return (await cluster.topics([topic]))[topic].id

    broker.create_topic(topic)
    first = asyncio.run(topic_id())
    assert asyncio.run(topic_id()) == first
    broker.admin.delete_topics([topic])[topic].result()
    broker.create_topic(topic)
    assert asyncio.run(topic_id()) != first
