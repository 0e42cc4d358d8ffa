"""Whatever a record holds, its format gives one event for it and intake accounts for that."""

import json
import random

import pytest

from stream_app.runners.replay import Replay
from stream_app.settings.rules import Rules
from tests.events.shapes import SHAPES, as_record
from tests.events.story import STORY

ODD = [None, True, 0, -1, 1.5, 1e308, 10**400, "", " ", "x", "[", "{", "\ud800", "NaN", [], [[]], [None], {}, {"a": {}}]
ODD += ["[" * 3_000, '{"a":' * 3_000, '"\\"x\\""', "$identify", "$merge", "alias", "struct", "9" * 5_000]
EVENTS = {"outcomes": ["report_*"], "value": "rows"}
BY_PATHS = EVENTS | {"pool": "$.properties.pool", "lines": ["lines", "a.0"], "context": {"device": "$.context.x.y"}}


def damaged(value, rng):
    if isinstance(value, dict) and value and rng.random() < 0.95:
        key = rng.choice(list(value))
        return value | {key: damaged(value[key], rng)}
    if isinstance(value, list) and value and rng.random() < 0.7:
        return [damaged(value[0], rng), *value[1:]]
    if isinstance(value, str) and "\t" in value:
        cells = value.split("\t")
        at = rng.choice([at for at, cell in enumerate(cells) if cell])
        cells[at] = ascii(damaged(cells[at], rng))[1:-1]
        return "\t".join(cells)
    if isinstance(value, str) and value.startswith("{") and rng.random() < 0.8:
        return json.dumps(damaged(json.loads(value), rng))
    return rng.choice(ODD)


@pytest.mark.parametrize("settings", [EVENTS, BY_PATHS])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_record_is_accounted_for(shape, settings):
    (format, written), rng = SHAPES[shape], random.Random(shape)
    records = []
    for event in rng.choices(STORY, k=1_000):
        odd = damaged(written(event), rng)
        records.append(odd.encode() if isinstance(odd, str) and "\t" in odd else json.dumps(odd).encode())
        whole, at = as_record(written(event)), rng.randrange(200)
        records.append(whole[:at] + rng.choice([b"", b"\xff", b"\0", b'"', b"\t"]) + whole[at + rng.randrange(9) :])
    replay = Replay(Rules({"events": settings, "defaults": {"context": {"device": ["mobile"]}, "model": "plain"}}))
    events = replay.intake.decode(records, format)
    assert len(events) == len(records)
    assert replay.add(events)
    replay.finish(2**42)
    account = replay.stages.account()
    assert (account["read"], account["pending"]) == (len(records), 0)
