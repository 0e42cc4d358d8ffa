"""What the undocumented parts of Faust and aiokafka are relied on to do. `test_reading.py` has the record decoders."""

import asyncio
import re
import threading
from pathlib import Path

import aiokafka.client
import pytest
from aiokafka import AIOKafkaProducer, errors

import stream_app
from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.internals import abandon_unsent, never_create_topics
from stream_app.kafka.reading import catch_up
from stream_app.kafka.topics import TopicPlan, create_topics, topic_configs
from stream_app.kafka.writing import Writer
from stream_app.runners.kafka.faust_app import FaustApp
from stream_app.settings.kafka import KafkaSettings
from tests.kafka.broker import unique


@pytest.fixture
def kafka(broker):
    return KafkaSettings(bootstrap=broker.bootstrap, prefix=unique("internals"))


@pytest.mark.parametrize(
    ("touch", "module"),
    [
        (r"^(import|from) (faust|mode)\b", "runners/kafka/faust_app.py"),
        (r"^(import|from) aiokafka\.(?!errors)|(client|consumer|producer)\._", "kafka/internals.py"),
    ],
)
def test_one_module_reaches_into_each_library(touch, module):
    package = Path(stream_app.__file__).parent
    modules = [*package.glob("kafka/*.py"), *package.glob("runners/**/*.py")]
    assert [path for path in modules if re.search(touch, path.read_text(), re.MULTILINE)] == [package / module]


def test_large_records_are_stored_in_order_among_small_ones(kafka):
    async def scenario():
        partition, values = (
            Partition(kafka.prefix, 0),
            [bytes([at]) * (300_000 if at % 4 < 3 else 9) for at in range(9)],
        )
        async with Cluster(kafka) as cluster, Writer(kafka, 30) as writer:
            await create_topics(cluster, [TopicPlan(kafka.prefix, 1, {})])
            for value in values:
                writer.post(partition, value, b"key")
            await writer.flush()
            assert [record.value async for _, record in catch_up(cluster, {partition: 0})] == values

    asyncio.run(scenario())


def test_the_protocol_classes_describe_configure_read_and_trim_a_topic(kafka):
    async def scenario():
        partition = Partition(kafka.prefix, 0)
        async with Cluster(kafka) as cluster, Writer(kafka, 30) as writer:
            assert await cluster.topics([kafka.prefix]) == {}
            await create_topics(cluster, [TopicPlan(kafka.prefix, 1, {"retention.ms": "-1"})])
            assert int((await cluster.topics([kafka.prefix]))[kafka.prefix].id, 16)
            assert await topic_configs(cluster, [kafka.prefix], ["retention.ms"]) == {
                kafka.prefix: {"retention.ms": "-1"}
            }
            assert [(await writer.store(partition, value)).offset for value in (b"a", b"b")] == [0, 1]
            await cluster.trim({partition: 1})
            assert (await cluster.starts([partition]), await cluster.ends([partition])) == (
                {partition: 1},
                {partition: 2},
            )
            assert [record.value async for _, record in catch_up(cluster, {partition: 0})] == [b"b"]
            assert await cluster.committed(kafka.prefix) == {}

    asyncio.run(scenario())


def test_looking_a_topic_up_does_not_ask_for_its_creation(kafka, monkeypatch):
    monkeypatch.setattr(aiokafka.client, "MetadataRequest", aiokafka.client.MetadataRequest)
    never_create_topics()
    asked, send = [], aiokafka.conn.AIOKafkaConnection.send

    def spy(connection, request, *others, **options):
        if kafka.prefix in (getattr(request, "_topics", None) or ()):
            asked.append(request._allow_auto_topic_creation)
        return send(connection, request, *others, **options)

    async def scenario():
        async with AIOKafkaProducer(bootstrap_servers=kafka.servers) as producer:
            await producer.client.set_topics([kafka.prefix])

    monkeypatch.setattr(aiokafka.conn.AIOKafkaConnection, "send", spy)
    asyncio.run(scenario())
    assert set(asked) == {False}


def test_abandoned_records_fail_at_once(kafka, broker):
    async def scenario():
        async with AIOKafkaProducer(bootstrap_servers=kafka.servers) as producer:
            sent = await producer.send(kafka.prefix, b"a")
            abandon_unsent(producer)
            assert isinstance(sent.exception(), errors.ProducerClosed)

    broker.create_topic(kafka.prefix)
    asyncio.run(scenario())


def test_faust_assigns_then_waits_then_reads_from_where_it_is_sent(kafka, broker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    broker.create_topic(kafka.prefix)
    partition, story = Partition(kafka.prefix, 0), []

    async def scenario():
        async with Writer(kafka, 30) as writer:
            for value in (b"a", b"b", b"c"):
                await writer.store(partition, value)
        app, received = FaustApp(kafka), asyncio.Queue()

        async def consume(records):
            async for record in records:
                story.append(record)
                received.put_nowait(record)

        async def before_reading():
            await app.seek({partition: 2})
            story.append("restored")

        app.read(kafka.prefix, consume)
        app.at_rebalance(lambda *assignment: story.append(assignment), before_reading)
        await app.start()
        await received.get()
        # A fetch that is under way can undo a seek, which is why workers too seek again until the record comes.
        for _ in range(30):
            await app.seek({partition: 1})
            await asyncio.sleep(0.5)
            if (0, 1, b"b") in story:
                break
        assert app.consumer._thread._assignor is app.assignor, "the sticky one"
        await app.leave()

    # Not `asyncio.run`, which would wait for those of Faust's tasks that ignore being cancelled.
    asyncio.new_event_loop().run_until_complete(scenario())
    assert story[:3] == [({partition}, 1), "restored", (0, 2, b"c")]
    assert set(story[2:]) == {(0, 2, b"c"), (0, 1, b"b")}
    assert list(tmp_path.iterdir()) == []
