"""With a real registry. They are in one file so that they share it."""

import asyncio
import json
from base64 import b64decode, b64encode
from decimal import Decimal
from types import SimpleNamespace

import pytest
import trustme
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.json_format import ParseDict

from stream_app.errors import SettingsError
from stream_app.kafka.registry.client import RegistryError
from stream_app.kafka.registry.transcoder import Transcoder
from stream_app.settings.load import load_settings
from tests.commands import run
from tests.events.story import OBSERVATIONS, STORY
from tests.files.commands import replay, write
from tests.kafka.broker import unique
from tests.kafka.rig import Rig
from tests.kafka.token_server import TokenServer
from tests.registry.producers import AVRO, PROTOBUF, TEXT, Producers, array, message_type, record
from tests.registry.servers import Gateway, running_registry

KINDS = ("avro", "protobuf", "json")


@pytest.fixture(scope="module")
def registry():
    with running_registry() as url:
        yield url


@pytest.fixture
def producers(registry):
    return Producers(registry, unique("topic"))


def in_header(value):
    """As Confluent's newer serializers can write it: by GUID, and with Protobuf's indexes in the header too."""
    indexes = 2 * value.startswith(b"\x02\x02", 5)
    return value[5 + indexes :], [("__value_schema_id", b"\x01" + value[1:5].rjust(16, b"\0") + value[5 : 5 + indexes])]


def transcoded(url, values, **settings):
    pairs = (each if isinstance(each, tuple) else (each, []) for each in values)
    records = [SimpleNamespace(value=value, headers=headers) for value, headers in pairs]
    kafka = load_settings({"kafka": {"schema_registry": url, **settings}}).kafka
    return asyncio.run(Transcoder(kafka).transcode(records))


def as_json(url, values, **settings):
    found = transcoded(url, values, **settings)
    assert not found.faults
    return list(map(json.loads, found.values))


@pytest.mark.parametrize("place", [bytes, in_header])
@pytest.mark.parametrize("kind", KINDS)
def test_the_story_gives_the_same_observations(tmp_path, registry, producers, kind, place):
    values = map(getattr(producers, kind)(), STORY)
    with Gateway(registry) as gateway:
        found = transcoded(gateway.url, map(place, values))
    assert replay(tmp_path, "-", stdin=b"\n".join(found.values)).observations == OBSERVATIONS


def test_avro_with_references_and_several_types_on_a_topic(registry, producers):
    page, subject = record("Page", pool="string", lines=array("string")), unique("page")
    producers.register(subject, page, "AVRO")
    price = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    for amount, value in (("double", 19.99), (price, Decimal("19.99"))):
        types = [record("Shown", page="shop.Page", note=TEXT), record("Paid", amount=amount)]
        schema = Schema(json.dumps(types), "AVRO", [SchemaReference("shop.Page", subject, 1)])
        shown = {"page": {"pool": "p", "lines": ["a"]}}
        values = map(producers.avro(schema, dict), [shown, {"amount": value}])
        assert as_json(registry, values) == [{"$record": "Shown", **shown}, {"$record": "Paid", "amount": 19.99}]


def test_protobuf_as_text_with_references_nesting_and_well_known_types(registry, producers):
    base, subject = 'syntax = "proto3"; package base; message Node { string name = 1; Node next = 2; }', unique("base")
    producers.register(subject, base, "PROTOBUF")
    text = """syntax = "proto3"; import "a/base.proto"; import "google/protobuf/struct.proto";
        import "google/protobuf/wrappers.proto"; import "confluent/type/decimal.proto"; import "confluent/meta.proto";
        message First { string user_id = 1; }
        message Outer { message Unused {} message Inner {
            base.Node node = 1; google.protobuf.Struct properties = 2; google.protobuf.Int64Value rows = 3;
            confluent.type.Decimal price = 4 [(confluent.field_meta) = { doc: "In euros" }];
            oneof who { string device = 5 [json_name = "$device_id"]; int64 user = 6; }
            map<string, base.Node> nodes = 7; double plain = 8; repeated string none = 9; string blank = 10;
        } }"""
    id = producers.register(unique("text"), text, "PROTOBUF", **{"a/base.proto": subject})
    same = {"node": {"name": "a", "next": {"name": "b", "next": {"name": "c"}}}, "nodes": {"k": {"name": "d"}}}
    same |= {"properties": {"id": 42, "list": [1.5, None, {"deep": True}]}, "rows": 0, "$device_id": "phone"}
    price = {"value": b64encode((-1999).to_bytes(2, signed=True)).decode(), "scale": 2}
    inner = ParseDict(same | {"price": price}, message_type(text, "Outer.Inner", {"a/base.proto": base})())
    values = [id + b"\0\x0a\x03ann", id + b"\x04\x02\x02" + inner.SerializeToString(), id + b"\0"]
    found = as_json(registry, values)
    assert found == [
        {"$record": "First", "user_id": "ann"},
        {"$record": "Inner", **same, "price": -19.99, "plain": 0},
        {"$record": "First"},
    ]
    assert type(found[1]["properties"]["id"]) is int


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_bad_record_fails_alone(registry, producers, kind):
    good = getattr(producers, kind)()(STORY[0])
    broken = producers.register(unique("broken"), 'syntax = "proto3"; message A { Missing b = 1; }', "PROTOBUF")
    bad = {
        good[:-3]: "does not fit its schema",
        good[:3]: "does not fit its schema",
        good.replace("café".encode(), b"caf\xff\xff"): "does not fit its schema",
        good[:5] + b"\x02\x7f": "does not fit its schema",
        b"\0\x7f\0\0\0rest": "an unknown schema",
        b"\x01" + bytes(20): "an unknown schema",
        broken + b"\0": "a schema that cannot be used",
    }
    found = transcoded(registry, [None, b"", b"{}", *(value for each in bad for value in (each, good))])
    assert {at: verdict.reason for at, verdict in found.faults.items()} == dict(
        zip(range(3, 17, 2), bad.values(), strict=True)
    )
    assert found.values[:3] == [None, b"", b"{}"]
    assert set(found.values[4::2]) == {transcoded(registry, [good]).values[0]}


def test_a_wrong_address_rejects_no_record(registry, producers):
    with pytest.raises(RegistryError, match=r"not as a schema registry does; check kafka\.schema_registry"):
        transcoded(registry.removesuffix("/v6"), [producers.avro()(STORY[0])])


@pytest.mark.parametrize(
    ("settings", "demands"),
    [
        ({"username": "key", "password": "se:cret"}, {"Authorization": f"Basic {b64encode(b'key:se:cret').decode()}"}),
        (
            {"token": "t0", "headers": ["target-sr-cluster=l-1"]},
            {"Authorization": "Bearer t0", "target-sr-cluster": "l-1"},
        ),
    ],
)
def test_signing_in(registry, producers, settings, demands):
    values = [producers.avro()(STORY[0])]
    with Gateway(registry, demands) as gateway:
        assert as_json(gateway.url, values, **{f"schema_registry_{key}": each for key, each in settings.items()})
        with pytest.raises(RegistryError, match="refused us with 401") as refusal:
            transcoded(gateway.url, values, schema_registry_token="wrong-secret")
    assert "wrong-secret" not in str(refusal.value)


def test_certificates_and_the_clusters_own_token(tmp_path, registry, producers):
    values, authority = [producers.avro()(STORY[0])], trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("worker").private_key_and_cert_chain_pem.write_to_path(cert := tmp_path / "cert.pem")
    files = {"schema_registry_ca_file": str(ca), "schema_registry_cert_file": str(cert)}
    with Gateway(registry, authority=authority) as gateway, TokenServer() as tokens:
        assert as_json(gateway.url, values, **files, **tokens.settings)
        assert gateway.headers["Authorization"] == f"Bearer {tokens.tokens[0]}"
        with pytest.raises(RegistryError, match=r"is not trusted.*schema_registry_ca_file"):
            transcoded(gateway.url, values)


@pytest.mark.parametrize(
    ("kafka", "error"),
    [
        ({"schema_registry": "https://key:s3cret@registry"}, "credentials go in"),
        ({"schema_registry_token": "s3cret"}, "need `schema_registry`"),
        ({"schema_registry": "https://registry", "schema_registry_password": "s3cret"}, "go together"),
        ({"schema_registry": "https://registry", "schema_registry_token": "s3cret\n"}, "the token alone"),
        ({"schema_registry": "https://registry", "schema_registry_headers": ["Authorization=s3cret"]}, "must be like"),
    ],
)
def test_wrong_settings_are_refused_without_the_secret(kafka, error):
    with pytest.raises(SettingsError, match=error) as refusal:
        load_settings({"kafka": kafka})
    assert "s3cret" not in str(refusal.value)


def test_a_worker_stays_exact_through_every_kind_and_version_and_an_absent_registry(broker, registry):
    with Rig(broker) as rig, Gateway(registry) as gateway:
        rig.create_sources()
        rig.kafka["schema_registry"], gateway.is_down = gateway.url, True
        producers = Producers(registry, unique("topic"))
        newer = AVRO | {"fields": [{"name": "added", "type": "int", "default": 0}, *AVRO["fields"]]}
        forms = [producers.avro(), producers.avro(newer)]
        forms += [getattr(Producers(registry, unique(kind)), kind)() for kind in KINDS[1:]]
        plain, framed = rig.traffic.invent(700), rig.traffic.invent(400)
        rig.traffic.events += plain + framed
        rig.send(rig.impressions, [json.dumps(event).encode() for event in plain], partition=0)
        for at, event in enumerate(framed):
            value, headers = in_header(forms[at % 4](event)) if at % 3 else (forms[at % 4](event), [])
            rig.producer.produce(rig.impressions, value, partition=0, headers=headers)
        lineless = STORY[0] | {"lines": None}
        rig.send(rig.impressions, [cut := forms[0](STORY[0])[:-3], forms[0](lineless)], partition=0)
        rig.traffic.junk += 2

        worker = rig.start()
        worker.logs("WARNING Reading is paused .* answered 503")
        rig.until(lambda: rig.status("clock").get("holding") == f"{rig.impressions}[0]", "the clock to be held")
        assert 0 < rig.status("account")["read"] <= len(plain)
        assert (rig.latest("snapshots"), rig.records("rejected")) == ({}, [])
        gateway.is_down = False
        rig.is_exact()
        damaged, invalid = (json.loads(value) for *_, value in rig.records("rejected"))
        assert (damaged["reason"], b64decode(damaged["base64"])) == ("does not fit its schema", cut)
        assert json.loads(invalid["text"])["visitor"] == "ann-phone"


@pytest.mark.parametrize("kind", KINDS)
def test_send_writes_in_the_topics_schema_and_check_reads_it(tmp_path, broker, registry, kind):
    with Rig(broker) as rig:
        topic, rig.kafka["schema_registry"] = rig.impressions, registry
        rig.sources, producers = [{"topic": topic}], Producers(registry, topic)
        getattr(producers, kind)()(STORY[0])
        events = [*STORY, STORY[0] | {"eligible": ["h2", "p7", "p8"]}]
        file = write(tmp_path / "events.jsonl", "".join(f"{json.dumps(event)}\n" for event in events))
        sent = run("send", file, "--config", rig.config())
        if kind != "json":
            assert sent.exit_code == 1
            assert f":{len(events)}: does not fit the topic's schema" in sent.stderr
            assert "would lose or change its `eligible`" in sent.stderr
        values = [each.value() for each in rig.messages_now(topic)]
        assert replay(tmp_path, "-", stdin=b"\n".join(transcoded(registry, values).values)).observations == OBSERVATIONS
        context = SerializationContext(topic, MessageField.VALUE)
        if kind == "avro":
            assert AvroDeserializer(producers.client)(values[0], context)["lines"] == STORY[0]["lines"]
        elif kind == "protobuf":
            assert ProtobufDeserializer(message_type(PROTOBUF, "shop.Event"))(values[0], context).pool == "café"

        def checked():
            return json.loads(run("check", "--json", "--config", rig.config()).stdout)

        assert "café" in json.dumps(checked()["pools"], ensure_ascii=False)
        del rig.kafka["schema_registry"]
        assert "set kafka.schema_registry" in json.dumps(checked())


def test_without_a_registry_a_worker_says_what_the_records_are(broker, producers):
    with Rig(broker) as rig:
        rig.create_sources()
        value = producers.avro()(STORY[0])
        rig.send(rig.impressions, [json.dumps(STORY[0]).encode(), value], partition=0)
        rig.producer.produce(rig.impressions, in_header(value)[0], partition=1, headers=in_header(value)[1])
        rig.producer.flush()
        rig.start()
        rig.until(lambda: len(rig.records("rejected")) == 2, "the rejections")
        assert all("set kafka.schema_registry" in json.loads(each)["detail"] for *_, each in rig.records("rejected"))
