import json

import pytest

from stream_app.events.bodies import split_body
from tests.events.shapes import tsv

A, B = {"event": "A"}, {"event": "B", "batch": [1], "events": [2]}


@pytest.mark.parametrize(
    ("format", "body"),
    [
        ("native", json.dumps([A, B], indent=2)),
        ("native", f"\ufeff{json.dumps(A)}\r\n\r\n{json.dumps(B)}"),
        ("mixpanel", json.dumps([A, B])),
        ("segment", json.dumps({"batch": [A, B], "writeKey": "key"})),
        ("rudderstack", f"{json.dumps({'batch': [A]})}\n{json.dumps(B)}\n"),
        ("posthog", json.dumps({"api_key": "key", "batch": [A, B]}, indent=1)),
        ("amplitude", json.dumps({"api_key": "key", "events": [A, B]})),
    ],
)
def test_each_kind_of_body_gives_its_events(format, body):
    assert list(map(json.loads, split_body(body.encode(), format))) == [A, B]


def test_one_event_over_several_lines_is_one_record():
    assert list(map(json.loads, split_body(json.dumps(B, indent=2).encode(), "segment"))) == [B]


def test_snowplow_lines_keep_their_trailing_tabs():
    line = tsv({5: "page_view"}).encode()
    assert split_body(line + b"\n" + line, "snowplow") == [line, line]


def test_a_batch_shares_its_user_agent_with_events_that_have_none():
    body = {"batch": [A, A | {"context": {"userAgent": "own"}}, 7], "context": {"userAgent": "shared"}}
    first, second, third = map(json.loads, split_body(json.dumps(body).encode(), "segment"))
    assert (first["context"]["userAgent"], second["context"]["userAgent"], third) == ("shared", "own", 7)


@pytest.mark.parametrize("body", [b"not json", b'[\n{"a": 1},\n{"a"', b"\xff", b'{"batch": 3}', b"[" * 100_000])
def test_what_cannot_be_split_stays_one_record(body):
    assert split_body(body, "segment") == [body]


@pytest.mark.parametrize("body", [b"[" + b"{}," * 99 + b"{}]", b"{}\n" * 100, b'{"batch":[{},{},{}]}\n' * 40])
def test_it_stops_just_past_the_bound(body):
    assert len(split_body(body, "segment", most=10)) == 11


@pytest.mark.parametrize("bad", [b'{"value":NaN}', b'{"x":"\\ud83d"}', b'{"visitor":"\xff"}'])
@pytest.mark.parametrize(("name", "body"), [("native", b"[%s]"), ("segment", b'{"batch":[%s]}')])
def test_one_event_that_is_not_json_leaves_the_rest_of_its_batch(name, body, bad):
    first, _, last = split_body(body % (b'{"id":1},' + bad + b',{"id":"\xc3\xa9"}'), name)
    assert (json.loads(first), json.loads(last)) == ({"id": 1}, {"id": "é"})
