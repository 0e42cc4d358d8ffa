"""TLS and SASL, against the real broker."""

import asyncio
import json
import os

import pytest
import trustme
from confluent_kafka.admin import AclBinding

from stream_app.errors import SettingsError, StreamAppError
from stream_app.kafka.cluster import Cluster
from stream_app.settings.load import load_settings
from tests.kafka import judge
from tests.kafka.broker import LIMITED_USER, PASSWORD, USER, free_ports


def connect(**kafka):
    async def count_brokers():
        async with Cluster(load_settings({"kafka": kafka}).kafka) as cluster:
            return cluster.brokers

    return asyncio.run(count_brokers())


def client_certificate(authority, folder):
    certificate = authority.issue_cert("client.example")
    certificate.cert_chain_pems[0].write_to_path(folder / "client.pem")
    certificate.private_key_pem.write_to_path(folder / "client.key")
    return {"cert_file": str(folder / "client.pem"), "key_file": str(folder / "client.key")}


@pytest.mark.parametrize("kind", ["mutual TLS", "PLAIN", "SCRAM-SHA-512"])
def test_every_command_works_and_keeps_the_secret(rig, kind):
    rig.create_sources()
    environment = dict(os.environ, STREAM_APP_KAFKA_CA_FILE=rig.broker.ca_file)
    if kind == "mutual TLS":
        rig.kafka |= {"bootstrap": rig.broker.address("MUTUAL"), **client_certificate(rig.broker.authority, rig.folder)}
    else:
        rig.kafka |= {"bootstrap": rig.broker.address("SASL"), "sasl_mechanism": kind, "username": USER}
        environment["STREAM_APP_KAFKA_PASSWORD"] = PASSWORD
    rig.traffic.events += rig.traffic.invent(300)
    file = rig.folder / "events.jsonl"
    file.write_text("".join(f"{json.dumps(event)}\n" for event in rig.traffic.events))
    outputs = [rig.command("send", file, environment=environment)]
    worker = rig.start("--log-level", "debug", "--log-format", "json", environment=environment)
    rig.is_exact(environment)
    for command in (["check"], ["show", "--json"], ["reset", "landing"]):
        outputs.append(rig.command(*command, environment=environment))
    assert [(each.returncode, each.stderr) for each in outputs if each.returncode] == []
    assert {json.loads(line)["pool"] for line in outputs[2].stdout.splitlines()} == set(judge.POOLS)
    pages = [worker.request(path)[1] for path in ("/", "/metrics", "/health/ready")]
    worker.stop()
    assert all(json.loads(line)["message"] for line in worker.log.splitlines())
    assert PASSWORD not in "".join([worker.log, *pages, *(each.stdout + each.stderr for each in outputs)])


def test_the_documented_acls_are_enough_and_a_missing_one_is_named(rig):
    def allow(kind, name, *operations):
        acls = [AclBinding(kind, name, "prefixed", f"User:{LIMITED_USER}", "*", each, "allow") for each in operations]
        for done in rig.broker.admin.create_acls(acls).values():
            done.result()

    rig.create_sources()
    rig.feed()
    rig.kafka |= {"bootstrap": rig.broker.address("SASL"), "ca_file": rig.broker.ca_file, "checkpoint_every": "0.2s"}
    rig.kafka |= {"username": LIMITED_USER, "password": PASSWORD}
    rig.start().fails("lets this user write to no topic; check its ACLs")
    allow("topic", rig.topic(""), "create", "read", "write", "describe_configs")
    rig.start().fails(f"refused .*GroupAuthorizationFailed.*{rig.prefix}")
    allow("group", rig.topic(""), "read")
    rig.start().fails(f"refused .*Authorization.*{rig.prefix}")
    allow("topic", f"{rig.prefix}-", "read")
    worker = rig.start()
    rig.is_exact()
    worker.logs("WARNING Cannot trim")
    allow("topic", rig.topic(""), "delete")
    rig.until(lambda: rig.removed("join"), "the log to be trimmed")
    assert worker.request("/events", json.dumps(rig.traffic.events[:1]).encode())[0] == 503
    allow("topic", f"{rig.prefix}-", "write")
    rig.until(lambda: worker.request("/events", json.dumps(rig.traffic.events[:1]).encode())[0] == 200, "a post")


def test_a_wrong_password_ends_the_worker_at_once(rig):
    rig.kafka |= {"bootstrap": rig.broker.address("SASL"), "ca_file": rig.broker.ca_file}
    rig.kafka |= {"username": USER, "password": "not-the-password"}
    worker = rig.start()
    worker.fails("refused the user 'tester'; check kafka.username and kafka.password")
    assert "Waiting" not in worker.log
    assert "not-the-password" not in worker.log


def test_tls_alone_and_the_other_scram(broker):
    assert connect(bootstrap=broker.address("TLS"), ca_file=broker.ca_file) == 1
    scram = {"username": USER, "password": PASSWORD, "sasl_mechanism": "SCRAM-SHA-256"}
    assert connect(bootstrap=broker.address("SASL"), ca_file=broker.ca_file, **scram) == 1
    with pytest.raises(StreamAppError, match="refused the user"):
        connect(bootstrap=broker.address("SASL"), ca_file=broker.ca_file, **scram | {"password": "wrong"})


def test_a_refusal_is_named_though_the_first_broker_is_down(broker):
    bootstrap = f"127.0.0.1:{free_ports(1)[0]},{broker.address('SASL')}"
    with pytest.raises(StreamAppError, match=f"Kafka at {broker.address('SASL')} refused the user"):
        connect(bootstrap=bootstrap, ca_file=broker.ca_file, username=USER, password="wrong")


def test_certificates_are_verified(broker, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    for settings in (
        {"bootstrap": broker.address("TLS"), "security_protocol": "SSL"},
        {"bootstrap": broker.address("TLS"), "ca_file": str(tmp_path / "other.pem")},
        {"bootstrap": f"localhost:{broker.ports['TLS']}", "ca_file": broker.ca_file},
    ):
        with pytest.raises(StreamAppError, match=r"certificate .* is not trusted"):
            connect(**settings)


def test_a_listener_of_another_kind_is_explained(broker):
    for settings in (
        {"bootstrap": broker.address("TLS")},
        {"bootstrap": broker.address("MUTUAL"), "ca_file": broker.ca_file},
        {"bootstrap": broker.address("SASL"), "ca_file": broker.ca_file},
        {"bootstrap": broker.bootstrap, "username": USER, "password": PASSWORD},
    ):
        with pytest.raises(StreamAppError, match=r"kafka\.security_protocol"):
            connect(**settings)


@pytest.mark.parametrize(
    ("kafka", "error"),
    [
        ({"username": "u"}, "go together"),
        ({"password": "hunter2"}, "go together"),
        ({"username": "u", "password": "hunter2", "security_protocol": "SSL"}, "go together"),
        ({"username": "u", "password": 123456}, "kafka.password"),
        ({"ca_file": "ca.pem", "security_protocol": "PLAINTEXT"}, "with SSL"),
        ({"key_file": "client.key"}, "need `cert_file`"),
        ({"bootstrap": "kafka://u:hunter2@127.0.0.1:9092"}, "host:port"),
        ({"bootstrap": "127.0.0.1:99999"}, "host:port"),
        ({"session_timeout": "0s"}, "session_timeout"),
    ],
)
def test_contradictory_settings_are_refused_without_the_secret(kafka, error):
    with pytest.raises(SettingsError, match=error) as refusal:
        load_settings({"kafka": kafka})
    assert "hunter2" not in str(refusal.value)
    assert "123456" not in str(refusal.value)


def test_an_unreadable_certificate_file_is_named(broker, tmp_path):
    with pytest.raises(SettingsError, match=r"kafka\.ca_file: cannot be loaded"):
        connect(bootstrap=broker.address("TLS"), ca_file=str(tmp_path / "absent.pem"))
