"""Protobuf with no registry."""

import json
import random

from stream_app.events.native import Verdict
from stream_app.kafka.registry.codecs import decode_each
from stream_app.kafka.registry.protobuf import Protobuf
from tests.events.story import STORY
from tests.registry.producers import PROTOBUF


def test_damage_harms_no_other_record():
    codec, rng = Protobuf(PROTOBUF, {}), random.Random(0)
    good = list(map(codec.encoders()[-1], STORY))
    (text,), faults = codec.decode(good[:1]), 0
    for _ in range(1_500):
        damaged = bytearray(rng.choice(good))
        for at in rng.sample(range(len(damaged) - 3), rng.randint(1, 3)):
            damaged[at : at + 1] = rng.choice([rng.randbytes(1), b"\xff" * rng.randint(1, 9) + b"\x01", b""])
        first, second = decode_each(codec, [good[0], bytes(damaged)], "1")
        assert first == text
        faults += isinstance(second, Verdict)
    assert 1_000 < faults < 1_500


def test_nesting_without_end_is_refused():
    opened, closed = b"\xfb\x7f" * 200_000, b"\xfc\x7f" * 200_000
    found = decode_each(Protobuf(PROTOBUF, {}), [b"\0" + opened, b"\0" + opened + closed], "1")
    assert [each.reason for each in found] == ["does not fit its schema"] * 2


def test_an_id_that_was_not_set_is_nobodys():
    fields = (
        "int64 user = 1; uint64 id = 2; optional int32 rows = 3; double value = 4; bool holdout = 5; Kind kind = 6;"
    )
    codec = Protobuf(f'syntax = "proto3"; enum Kind {{ FIRST = 0; }} message E {{ {fields} }}', {})
    (encode,) = codec.encoders()
    unset, given = map(json.loads, codec.decode([encode({}), encode({"user": "-7", "id": 1, "rows": 0})]))
    assert unset == {"$record": "E", "value": 0, "holdout": False, "kind": "FIRST"}
    assert given == unset | {"user": -7, "id": 1, "rows": 0}
