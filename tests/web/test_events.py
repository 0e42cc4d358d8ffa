import asyncio
import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from stream_app import limits
from stream_app.runners.local.database import DiskError
from tests.waiting import eventually
from tests.web.serving import call, serving_folder

EVENT = {"type": "impression", "time": "2026-03-04", "pool": "landing", "visitor": "v1", "lines": ["h1"]}
LINE = json.dumps(EVENT).encode()
TIME = "2026-03-11T08:30:00.000Z"
SEGMENT = {"type": "track", "event": "Saved", "messageId": "m1", "userId": "u1", "timestamp": TIME}
POSTHOG = {"event": "Saved", "uuid": "p1", "distinct_id": "u1", "timestamp": TIME, "properties": {}}
AMPLITUDE = {"event_type": "Saved", "user_id": "user-1", "event_time": "2026-03-11 08:30:00.125000"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving_folder(tmp_path_factory.mktemp("events")) as (url, _):
        yield f"{url}/events"


@pytest.mark.parametrize(
    ("body", "headers", "count"),
    [
        (LINE, {}, 1),
        (json.dumps(EVENT, indent=2).encode(), {"Content-Type": "text/plain"}, 1),
        ([EVENT] * 3, {}, 3),
        ([], {}, 0),
        (b"\xef\xbb\xbf" + LINE + b"\r\n\r\n" + LINE + b"\r\n", {}, 2),
        (b"\n".join([LINE] * 5_000), {}, 5_000),
        (gzip.compress(LINE), {"Content-Encoding": "gzip"}, 1),
        (gzip.compress(LINE + b"\n") * 2, {}, 2),
        (iter([LINE[:9], LINE[9:]]), {}, 1),
    ],
    ids=[
        "one",
        "indented",
        "array",
        "none",
        "windows",
        "lines",
        "gzip",
        "unannounced gzip members",
        "chunked",
    ],
)
def test_every_shape_of_body(url, body, headers, count):
    assert call(url, body, headers).json == {"accepted": count, "rejected": 0, "rejections": []}


def test_vendors_webhooks_and_batches_are_read_as_outcomes(tmp_path):
    bodies = [
        ("segment", SEGMENT),
        ("segment", [SEGMENT]),
        ("rudderstack", {"batch": [SEGMENT], "sentAt": TIME}),
        ("posthog", {"event": POSTHOG, "person": {"id": "p"}}),
        ("posthog", {"api_key": "phc", "batch": [POSTHOG]}),
        ("amplitude", AMPLITUDE),
        ("amplitude", {"events": [AMPLITUDE]}),
        ("mixpanel", [{"event": "Saved", "properties": {"time": 1773217800, "distinct_id": "u1"}}]),
    ]
    with serving_folder(tmp_path, {"events": {"outcomes": ["Saved"]}}) as (url, service):
        for name, body in bodies:
            assert call(f"{url}/events?format={name}", body).json["accepted"] == 1, name
        eventually(lambda: service.board.account()["read"] == len(bodies))
        assert service.board.account()["entries"] == [{"kind": "outcome", "fate": "read", "reason": "", "count": 8}]


def test_each_caller_hears_of_its_own_rejections(url):
    def post(bad):
        return call(url, [EVENT | {"time": "soon"} if at == bad else EVENT for at in range(40)]).json

    with ThreadPoolExecutor(16) as threads:
        for bad, answer in enumerate(threads.map(post, range(40))):
            (rejection,) = answer["rejections"]
            assert (answer["accepted"], rejection["index"], rejection["reason"]) == (39, bad, "no valid time")
            assert "'soon'" in rejection["detail"]


def test_bad_records_do_not_spoil_their_neighbours(url):
    huge = json.dumps(EVENT | {"padding": "x" * limits.RECORD_BYTES}).encode()
    bad = [b"{not json", b'{"type":"outcome","visitor":"\xff"}', b"[" * 100_000, b'{"time":"\\ud800"}', b"{}", huge]
    answer = call(url, b"\n".join([LINE, *bad, LINE])).json
    assert answer["accepted"] == 2 and [each["index"] for each in answer["rejections"]] == [1, 2, 3, 4, 5, 6]


def test_a_flood_of_rejections_is_counted_but_not_all_listed(url):
    answer = call(url, b"1\n" * 3_000).json
    assert (answer["rejected"], len(answer["rejections"])) == (3_000, 1_000)


@pytest.mark.parametrize(
    ("query", "body", "headers", "status", "message"),
    [
        ("", b"", {}, 400, "empty"),
        ("", b"[" + LINE + b",", {}, 400, "cut short"),
        ("?format=segment", b'{"batch":[{"type":"track"},', {}, 400, "cut short"),
        ("?format=segmnt", LINE, {}, 400, "did you mean 'segment'"),
        ("", gzip.compress(LINE)[:-9], {}, 400, "cut short"),
        ("", LINE, {"Content-Encoding": "br"}, 415, "gzip"),
        ("", b" " * (limits.BODY_BYTES + 1), {}, 413, "smaller batches"),
        ("", (b" " * (1 << 20) for _ in range(11)), {}, 413, "smaller batches"),
        ("", gzip.compress(b" " * (1 << 20)) * 2_000, {}, 413, "once unzipped"),
        ("", b"1\n" * (limits.EVENTS_PER_REQUEST + 1), {}, 413, "events"),
    ],
    ids=[
        "empty",
        "cut array",
        "cut envelope",
        "format",
        "cut gzip",
        "brotli",
        "large",
        "large in chunks",
        "large unzipped",
        "many",
    ],
)
def test_a_body_that_cannot_be_used_is_refused_whole(url, query, body, headers, status, message):
    answer = call(url + query, body, headers)
    assert answer.status == status and message in answer.json["error"]


def test_a_body_cut_short_is_not_stored(tmp_path, caplog):
    with serving_folder(tmp_path) as (url, service):
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
            connection.sendall(
                b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n" + LINE + b"\n"
            )
        call(f"{url}/events", [EVENT] * 10)
        assert eventually(lambda: service.board.account()["read"]) == 10
    assert not caplog.records


def test_a_service_that_cannot_store_asks_for_a_retry_and_keeps_its_paths_to_itself(tmp_path):
    async def accept(records, format):
        raise DiskError("/var/secret is full")

    with serving_folder(tmp_path) as (url, service):
        service.engine.accept = accept
        answer = call(f"{url}/events", EVENT)
    assert (answer.status, answer.headers["Retry-After"]) == (503, "2") and b"secret" not in answer.body


def test_bodies_that_wait_are_bounded(tmp_path):
    go_on, body = threading.Event(), b"1" * limits.BODY_BYTES

    async def accept(records, format):
        while records == [body] and not go_on.is_set():
            await asyncio.sleep(0.01)
        return []

    with serving_folder(tmp_path) as (url, service), ThreadPoolExecutor(8) as threads:
        service.engine.accept = accept
        posts = [threads.submit(call, f"{url}/events", body) for _ in range(8)]
        try:
            refused = eventually(lambda: [post.result() for post in posts if post.done()])[0]
            assert call(f"{url}/events", EVENT).status == 200
        finally:
            go_on.set()
        assert refused.status == 503 and refused.headers["Retry-After"]
        assert {post.result().status for post in posts} == {200, 503}
        assert call(f"{url}/events", body).status == 200
