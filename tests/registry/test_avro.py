"""Avro with no registry: random schemas, damaged records, and container files."""

import gzip
import io
import json
import random
from datetime import date
from uuid import UUID

import fastavro
import pytest

from stream_app.files.avro import AvroDecoder
from stream_app.kafka.registry.avro import Avro
from stream_app.kafka.registry.codecs import decode_each
from tests.events.story import OBSERVATIONS, STORY
from tests.files.commands import replay, write
from tests.registry.producers import AVRO, array, as_avro, record


def decoder_of(schema):
    named = {}
    return AvroDecoder(fastavro.parse_schema(schema, named), named)


def written(schema, value):
    fastavro.schemaless_writer(stream := io.BytesIO(), schema, value)
    return stream.getvalue()


def invented(rng, depth, kinds=None):
    """A schema, and a function that draws a value of it with its JSON. For a union, the value names its branch."""
    name = f"n{rng.getrandbits(40)}"
    simple = {"long": [0, -(2**63), 5], "int": [7], "string": ["", "é\n"], "boolean": [True, False], "float": [0.5]}
    kind = rng.choice(kinds or [*simple, "enum", "double", "date", *["array", "map", "record", "union"] * depth])
    if kind in simple:
        return kind, lambda: (rng.choice(simple[kind]),) * 2
    if kind == "null":
        return kind, lambda: (None, None)
    if kind == "double":
        return kind, lambda: rng.choice([(0.1, 0.1), (0.0, 0.0), (float("inf"), "inf"), (float("nan"), "nan")])
    if kind == "date":
        return {"type": "int", "logicalType": "date"}, lambda: (date(2026, 3, 4), "2026-03-04")
    if kind == "enum":
        return {"type": kind, "name": name, "symbols": ["A", "B"]}, lambda: (rng.choice("AB"),) * 2
    if kind == "union":
        names = rng.sample(["null", "null", "long", "string", "array", "map", "record", "enum"], rng.randint(1, 4))
        branches = {each: invented(rng, depth - 1, [each]) for each in names}

        def one():
            schema, draw = branches[each := rng.choice(names)]
            value, plain = draw()
            return (schema["name"] if each in ("record", "enum") else each, value), plain

        return [schema for schema, _ in branches.values()], one
    parts = {f"f{at}": invented(rng, max(depth - 1, 0)) for at in range(rng.randint(1, 4) if kind == "record" else 1)}

    def several():
        keys = list(parts) if kind == "record" else "xyz"[: rng.randrange(4)]
        pairs = {key: parts.get(key, parts["f0"])[1]() for key in keys}
        if kind == "array":
            return [value for value, _ in pairs.values()], [plain for _, plain in pairs.values()]
        plains = {key: plain for key, (_, plain) in pairs.items() if plain is not None}
        return {key: value for key, (value, _) in pairs.items()}, plains

    if kind == "record":
        return {"type": kind, "name": name, "fields": [{"name": k, "type": t} for k, (t, _) in parts.items()]}, several
    return {"type": kind, "items" if kind == "array" else "values": parts["f0"][0]}, several


@pytest.mark.parametrize("seed", range(8))
def test_both_libraries_read_any_schema_rightly_and_damage_harms_no_other_record(seed):
    rng = random.Random(seed)
    for _ in range(25):
        schema, draw = invented(rng, 3, ["record"])
        values, expected = zip(*(draw() for _ in range(12)), strict=True)
        # Bytes leave the reading to fastavro.
        slow = schema | {"fields": [*schema["fields"], {"name": "raw", "type": "bytes", "default": ""}]}
        for each, more in ((schema, {}), (slow, {"raw": ""})):
            payloads, decoder = [written(each, value | {"raw": b""}) for value in values], decoder_of(each)
            texts = list(decoder.decode(payloads))
            assert list(map(json.loads, texts)) == [{"$record": each["name"], **plain, **more} for plain in expected]
            assert list(decoder.decode_block(b"".join(payloads), len(payloads))) == texts
            payloads[5] = rng.randbytes(rng.randrange(30))
            beside = list(decode_each(decoder, payloads, "1"))
            assert [*beside[:5], *beside[6:]] == texts[:5] + texts[6:]


def test_logical_types_and_recursion():
    id = UUID(int=7)
    schema = record(
        "Node",
        nanos={"type": "long", "logicalType": "timestamp-nanos"},
        local={"type": "long", "logicalType": "local-timestamp-millis"},
        text={"type": "string", "logicalType": "uuid"},
        fixed={"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"},
        children=array("Node"),
    )
    leaf = {"nanos": 1_772_618_400_250_000_001, "local": 1_772_618_400_250, "text": str(id), "fixed": id.bytes}
    plain = leaf | {"nanos": 1_772_618_400_250, "fixed": str(id)}
    (text,) = decoder_of(schema).decode([written(schema, leaf | {"children": [leaf | {"children": []}]})])
    assert json.loads(text) == {"$record": "Node", **plain, "children": [plain | {"children": []}]}


def container(events, codec="null"):
    fastavro.writer(stream := io.BytesIO(), AVRO, map(as_avro, events), codec, sync_interval=300)
    return stream.getvalue()


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_a_bucket_of_container_files_replays(tmp_path, codec):
    folder = tmp_path / "topics" / "events" / "partition=0"
    write(folder / "events+0+0000000000.avro", container(STORY[:6], codec))
    write(folder / "events+0+0000000006.avro.gz", gzip.compress(container(STORY[6:], codec)))
    write(folder / "events+0+0000000013.avro", container([], codec))
    assert replay(tmp_path, tmp_path / "topics").observations == OBSERVATIONS


@pytest.mark.parametrize("end", [10, -1, -30])
def test_a_container_that_is_cut_short_is_named(tmp_path, end):
    result = replay(tmp_path, write(tmp_path / "events.avro", container(STORY)[:end]))
    assert result.exit_code == 1
    assert "events.avro is damaged or cut short" in result.stderr


def test_an_event_is_written_with_the_lists_that_it_lacks_and_a_misfit_names_its_value():
    codec = Avro(json.dumps(record("E", user=["null", "long"], eligible=array("string"))), {})
    (encode,) = codec.encoders()
    assert json.loads(codec.decode([encode({"user": "42"})])[0]) == {"$record": "E", "user": 42, "eligible": []}
    with pytest.raises(ValueError, match="'ann' is neither a whole number nor a time"):
        encode({"user": "ann"})
