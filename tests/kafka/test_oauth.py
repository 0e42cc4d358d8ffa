"""SASL OAUTHBEARER, against the real broker and a token server on loopback."""

import asyncio
import os
import sys
import time
import tomllib
from base64 import urlsafe_b64decode
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import aiokafka.conn
import pytest
import trustme

from stream_app.errors import SettingsError
from stream_app.kafka import tokens
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.connection import BrokerError, UnreachableError, why_no_connection
from stream_app.kafka.tokens import NoToken, Tokens, TokenServerAway
from stream_app.settings.load import load_settings
from tests.kafka.broker import free_ports
from tests.kafka.token_server import CLIENT, SECRET, TokenServer
from tests.manual import blocks


@pytest.fixture
def server():
    with TokenServer() as running:
        yield running


def settings(**kafka):
    return load_settings({"kafka": {"bootstrap": f"127.0.0.1:{free_ports(1)[0]}", **kafka}}).kafka


def at(broker):
    return {"bootstrap": broker.address("SASL"), "ca_file": broker.ca_file}


def connect(**kafka):
    async def count_brokers():
        async with Cluster(settings(**kafka)) as cluster:
            await cluster.topics(["any"])
            return cluster.brokers

    return asyncio.run(count_brokers())


def test_a_worker_stays_exact_while_its_tokens_expire_and_names_a_revoked_secret(rig):
    rig.create_sources()
    # On a busy machine, signing in again takes seconds, which must outlast neither a token nor the session.
    rig.kafka["session_timeout"] = "10s"
    with TokenServer(lifetime=6, authority=rig.broker.authority) as server:
        rig.kafka |= at(rig.broker) | server.settings
        environment = dict(os.environ, STREAM_APP_KAFKA_CLIENT_SECRET=rig.kafka.pop("client_secret"))
        worker = rig.start("--log-level", "debug", environment=environment).ready()
        with rig.under_load():
            rig.clock_passes(3 * server.lifetime)
        rig.is_exact(environment)
        assert len(server.tokens) >= 4
        assert rig.command("show", environment=environment).returncode == 0
        server.secret = "another"
        assert worker.process.wait(150) == 1
    assert f"refused the client {CLIENT!r} a token" in worker.log.splitlines()[-1]
    assert not [secret for secret in (SECRET, *server.tokens) if secret in worker.log]


def test_connections_share_a_token_and_send_what_the_settings_say(broker, server, monkeypatch):
    sent, send = [], aiokafka.conn.AIOKafkaConnection.send

    def spy(connection, request, **options):
        sent.append(getattr(request, "_payload", None))
        return send(connection, request, **options)

    monkeypatch.setattr(aiokafka.conn.AIOKafkaConnection, "send", spy)
    monkeypatch.setenv("STREAM_APP_KAFKA_SASL_EXTENSIONS", "logicalCluster=lkc-1, identityPoolId=pool-1")
    assert connect(**at(broker), **server.settings, audience="brokers") == 1
    assert server.forms == [{"grant_type": "client_credentials", "scope": "kafka", "audience": "brokers"}]
    greeting = f"n,,\x01auth=Bearer {server.tokens[0]}\x01logicalCluster=lkc-1\x01identityPoolId=pool-1\x01\x01"
    assert list(filter(None, sent)) == [greeting.encode()] * 2


def test_a_token_that_the_broker_refuses_is_named_and_not_used_again(broker, server):
    with pytest.raises(BrokerError, match=r"refused the token of 'stream app': .*insufficient_scope.*kafka\.scope"):
        connect(**at(broker), **server.settings | {"scope": "email"})
    kafka = settings(**at(broker), **server.settings)
    server.answer = 200, {"access_token": "not.a.token", "expires_in": 3600}
    assert "invalid_token" in str(asyncio.run(why_no_connection(kafka)))
    server.answer = None
    assert str(asyncio.run(why_no_connection(kafka, "the fault is elsewhere"))) == "the fault is elsewhere"


@pytest.mark.parametrize(
    ("answer", "kind", "error"),
    [
        (
            None,
            BrokerError,
            r"'invalid_client \.\.\. is not its secret'; check kafka.client_id and kafka.client_secret",
        ),
        ((400, {"error": "invalid_scope"}), BrokerError, "'invalid_scope'; check kafka.scope"),
        ((200, b"<html>\xff"), BrokerError, "answered 200, and not with a token; check kafka.token_url"),
        ((302, b""), BrokerError, "answered 302"),
        ((503, b""), UnreachableError, "it answered 503"),
    ],
)
def test_a_token_servers_refusal_is_named(broker, server, answer, kind, error):
    server.secret, server.answer = "another", answer
    with pytest.raises(BrokerError, match=error) as refusal:
        connect(**at(broker), **server.settings)
    assert type(refusal.value) is kind
    assert SECRET not in str(refusal.value)


def test_a_token_server_that_is_away_or_not_trusted_gets_no_secret():
    with TokenServer(authority=trustme.CA()) as server, pytest.raises(NoToken, match=r"certificate .* is not trusted"):
        Tokens(settings(**server.settings)).current()
    with pytest.raises(TokenServerAway, match=r"cannot get a token from .*refused; check kafka\.token_url"):
        Tokens(settings(**server.settings)).current()
    assert not server.forms


def test_a_token_is_renewed_at_half_its_life_and_outlasts_its_servers_absence(server, monkeypatch):
    source, start = Tokens(settings(**server.settings)), time.time()

    def token_at(seconds):
        monkeypatch.setattr(tokens, "time", SimpleNamespace(time=lambda: start + seconds))
        return source.current()

    assert token_at(0) == token_at(1799) != token_at(1801)
    server.answer = 503, b""
    assert token_at(5399) == token_at(5400) == server.tokens[1]
    assert len(server.forms) == 3, "a server that fails is not asked by every connection"
    with pytest.raises(TokenServerAway):
        token_at(5402)
    server.answer = 200, {"access_token": "third", "expires_in": "3599"}
    assert token_at(5405) == token_at(7000) == "third"


@pytest.fixture
def made_up_aws_credentials(monkeypatch):
    """AWS's library finds these first, and may ask no metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    made_up = {"ACCESS_KEY_ID": "MADEUP", "SECRET_ACCESS_KEY": "made-up", "EC2_METADATA_DISABLED": "true"}
    for name, value in (made_up | {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}).items():
        monkeypatch.setenv(f"AWS_{name}", value)


def test_iam_presents_a_signed_request_which_only_msk_could_accept(broker, made_up_aws_credentials):
    signed = urlsplit(urlsafe_b64decode(Tokens(settings(aws_region="eu-west-1")).current() + "==").decode())
    query = dict(parse_qsl(signed.query))
    assert query["Action"] == "kafka-cluster:Connect"
    assert query["X-Amz-Credential"].startswith("MADEUP/") and "/eu-west-1/" in query["X-Amz-Credential"]
    with pytest.raises(BrokerError, match=r"refused the AWS credentials: .*invalid_token.*kafka-cluster:Connect"):
        connect(**at(broker), aws_region="eu-west-1")


def test_iam_without_credentials_or_its_library_says_so(made_up_aws_credentials, monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda session: None)
    with pytest.raises(NoToken, match=r"cannot get AWS credentials .*: none were found"):
        Tokens(settings(aws_region="eu-west-1")).current()
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer.MSKAuthTokenProvider", None)
    with pytest.raises(NoToken, match="its `msk` extra"):
        Tokens(settings(aws_region="eu-west-1")).current()


CLIENT_KEYS = {"token_url": "https://id.example/token", "client_id": "c", "client_secret": "hunter2"}


@pytest.mark.parametrize(
    ("kafka", "error"),
    [
        ({"sasl_mechanism": "OAUTHBEARER"}, "needs `token_url`, `client_id` and `client_secret`, or else"),
        ({"token_url": "https://id.example", "client_id": "c"}, "`client_secret`"),
        ({"client_id": "c", "client_secret": "hunter2"}, "need `token_url`"),
        (CLIENT_KEYS | {"sasl_mechanism": "PLAIN"}, "no other `sasl_mechanism`"),
        (CLIENT_KEYS | {"sasl_mechanism": "OAUTH"}, "not one of .*OAUTHBEARER"),
        (CLIENT_KEYS | {"password": "hunter2"}, "not `username` and `password`"),
        (CLIENT_KEYS | {"security_protocol": "SSL"}, "with SASL"),
        (CLIENT_KEYS | {"token_url": "http://id.example/token"}, "https://"),
        (CLIENT_KEYS | {"token_url": "http://localhost.example/token"}, "https://"),
        (CLIENT_KEYS | {"token_url": "https://c:hunter2@id.example/token"}, "hold no secret"),
        (CLIENT_KEYS | {"sasl_extensions": ["lkc-1"]}, "must be like"),
        (CLIENT_KEYS | {"aws_region": "eu-west-1"}, "takes no `token_url`"),
        ({"aws_region": "eu-west-1a"}, "eu-west-1"),
    ],
)
def test_contradictory_settings_are_refused_without_the_secret(kafka, error):
    with pytest.raises(SettingsError, match=error) as refusal:
        load_settings({"kafka": kafka})
    assert "hunter2" not in str(refusal.value)


def test_a_token_implies_tls():
    assert {settings(**kafka).protocol for kafka in (CLIENT_KEYS, {"aws_region": "us-gov-west-1"})} == {"SASL_SSL"}


def test_the_manuals_examples_load(monkeypatch):
    _, oauth, iam, registry = map(tomllib.loads, blocks("kafka.md", "toml"))
    monkeypatch.setenv("STREAM_APP_KAFKA_SCHEMA_REGISTRY_PASSWORD", SECRET)
    assert load_settings(registry).kafka.schema_registry_password.reveal() == SECRET
    monkeypatch.delenv("STREAM_APP_KAFKA_SCHEMA_REGISTRY_PASSWORD")
    assert load_settings(iam).kafka.mechanism == "OAUTHBEARER"
    monkeypatch.setenv("STREAM_APP_KAFKA_CLIENT_SECRET", SECRET)
    assert Tokens(load_settings(oauth).kafka).extensions().keys() == {"logicalCluster", "identityPoolId"}
