"""Clusters that refuse a setting, lack a request, or have brokers down."""

import asyncio

import aiokafka.conn
import pytest
from confluent_kafka.admin import AclBinding

from stream_app.errors import SettingsError
from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.connection import BrokerError
from stream_app.kafka.internals import CreateTopicsRequest
from stream_app.runners.kafka.layout import prepare_topics
from stream_app.settings.kafka import KafkaSettings
from tests.kafka.broker import LIMITED_USER, PASSWORD, Broker, docker_runs, unique
from tests.kafka.rig import Rig, until

NEEDED = {"cleanup.policy", "message.timestamp.type", "retention.bytes", "retention.ms"}


def prepare(broker, monkeypatch, policy):
    """Has the real broker judge what `policy` makes of each setting, and returns the settings that it stored."""

    def through_policy(topics, *others):
        return CreateTopicsRequest([(*head, [policy(*each) for each in config]) for *head, config in topics], *others)

    async def create():
        async with Cluster(KafkaSettings(bootstrap=broker.bootstrap, prefix=rig.prefix, shards=1)) as cluster:
            await prepare_topics(cluster, [], has_run=False)

    monkeypatch.setattr("stream_app.kafka.topics.CreateTopicsRequest", through_policy)
    with Rig(broker) as rig:
        asyncio.run(create())
        return {name: rig.topic_config(rig.topic(name)) for name in ("join", "join-state", "clock")}


def test_only_the_refused_tuning_is_left_out(broker, monkeypatch, caplog):
    stored = prepare(broker, monkeypatch, lambda key, value: (key, "-5" if key == "segment.bytes" else value))
    state = stored["join-state"]
    assert (state["segment.bytes"], state["segment.ms"], state["cleanup.policy"]) == (str(1 << 30), "600000", "compact")
    assert caplog.messages == ["Kafka refuses segment.bytes on a topic, so its own values apply"]


def test_a_cluster_that_refuses_all_tuning_and_names_none_of_it(broker, monkeypatch):
    stored = prepare(broker, monkeypatch, lambda key, value: (key if key in NEEDED else "refused", value))
    assert stored["join-state"]["cleanup.policy"] == "compact"
    assert stored["clock"]["message.timestamp.type"] == "LogAppendTime"


def test_a_needed_setting_that_is_refused_is_named(broker, monkeypatch):
    with pytest.raises(BrokerError, match=r"cannot create the topic .*retention\.ms.*; it needs .*retention\.ms=-1"):
        prepare(broker, monkeypatch, lambda *each: ("retention.ms", "-5") if each == ("retention.ms", "-1") else each)


def test_a_retention_that_is_capped_in_silence_is_refused(broker, monkeypatch):
    with pytest.raises(SettingsError, match=r"has retention\.ms=99, with which records would be lost"):
        prepare(broker, monkeypatch, lambda key, value: (key, "99" if key == "retention.ms" else value))


@pytest.mark.parametrize(
    ("versions", "error"),
    [({3: (0, 5)}, "does not give topics' ids .*Event Hubs"), ({21: None}, "takes no DeleteRecordsRequest")],
)
def test_a_request_that_the_cluster_lacks_is_named(broker, monkeypatch, versions, error):
    topic, look_up = unique("versions"), aiokafka.conn.AIOKafkaConnection._do_version_lookup

    async def fewer(connection):
        await look_up(connection)
        connection._versions = {key: each for key, each in (connection._versions | versions).items() if each}

    async def trim():
        async with Cluster(KafkaSettings(bootstrap=broker.bootstrap)) as cluster:
            await cluster.trim({Partition(topic, 0): 0})

    broker.create_topic(topic)
    monkeypatch.setattr(aiokafka.conn.AIOKafkaConnection, "_do_version_lookup", fewer)
    with pytest.raises(BrokerError, match=error):
        asyncio.run(trim())


def test_a_session_timeout_that_the_cluster_refuses_is_named(rig):
    rig.create_sources()
    # The tests' broker allows every timeout that the settings do.
    shorten = "import stream_app.settings.kafka as settings\nsettings.SECOND = 500"
    rig.kafka["session_timeout"] = "0.9s"
    rig.start(before=shorten).fails(r"refused a kafka\.session_timeout of 0\.9 s")


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_a_first_start_with_one_broker_of_three_makes_three_replicas():
    """The worker has only the documented ACLs and no source yet, so no topic that it can see tells of the others."""
    if docker_runs():
        pytest.skip("the nodes reach each other on loopback, which containers do not share")
    with Broker(replicas=3) as first, Broker(first, 3) as second, Broker(first, 3) as third, Rig(first) as rig:
        who = f"User:{LIMITED_USER}"
        acls = [AclBinding(kind, rig.prefix, "prefixed", who, "*", "all", "allow") for kind in ("topic", "group")]
        for done in first.admin.create_acls(acls).values():
            done.result()
        until(lambda: not first.admin.describe_consumer_groups(["any"])["any"].exception(), "the groups' topic")
        second.kill()
        third.kill()
        until(lambda: len(first.admin.list_topics(timeout=60).brokers) == 1, "the two to be missed")
        rig.kafka |= {"bootstrap": first.address("SASL"), "ca_file": first.ca_file, "session_timeout": "30s"}
        rig.kafka |= {"username": LIMITED_USER, "password": PASSWORD}
        worker = rig.start()
        worker.logs("Waiting for more brokers: a write needs 2, and only 1 is up")
        ours = [each for name, each in first.admin.list_topics(timeout=60).topics.items() if rig.prefix in name]
        assert {len(partition.replicas) for topic in ours for partition in topic.partitions.values()} == {3}
        assert rig.topic_config(rig.topic("join-state"))["min.insync.replicas"] == "2"
        second.start()
        third.start()
        worker.ready()
        rig.create_sources()
        rig.feed()
        rig.is_exact()
