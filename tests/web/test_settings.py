import json
import re
import socket
from base64 import b64encode
from urllib.parse import urlsplit

import pytest

from stream_app.settings.events import hashed_id
from tests.manual import blocks, page_text
from tests.web.serving import ADMIN_KEY, KEYS, READ_KEY, WRITE_KEY, call, serving_folder

STAFF = "u-staff-7f3"
CONFIG = {"events": {"ignore_users": [STAFF]}, "pools": {"landing": {"lines": {"a": {"text": "One"}, "b": {}}}}}
ANY = {"If-Match": "*"}
HOLDOUT = {"pools": {"landing": {"holdout": 0.2}}}
WAYS_TO_CHANGE = [("PATCH", "/settings"), ("POST", "/settings/changes"), ("POST", "/edit/pool"), ("GET", "/edit/new")]


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with serving_folder(tmp_path_factory.mktemp("keyed"), CONFIG, **KEYS, admin_key=ADMIN_KEY) as (url, _):
        yield url


@pytest.fixture(scope="module")
def keyless(tmp_path_factory):
    with serving_folder(tmp_path_factory.mktemp("keyless"), CONFIG, origins=["https://shop.test"]) as (url, _):
        yield url


def patch(url, body, headers=ANY, query="", key=None):
    return call(f"{url}/settings{query}", body, headers, "PATCH", key)


def statuses(url, headers=None, key=None, query=""):
    """Of every way to change something, each with a body that changes nothing."""
    headers = {**ANY, **(headers or {})}
    return {call(url + path + query, b"", headers, method, key).status for method, path in WAYS_TO_CHANGE}


def test_a_patch_merges_and_needs_the_latest_tag(keyless):
    before = call(f"{keyless}/settings")
    seen = {"If-Match": before.headers["ETag"]}
    change = {"pools": {"landing": {"lines": {"b": None, "c": {"text": "Drei"}}}}}
    assert patch(keyless, change, {}).status == 428
    assert patch(keyless, change, seen, "?dry_run=true").json["applied"] is False
    after = patch(keyless, change, seen, "?note=Why+not")
    assert after.json["pools"]["landing"]["lines"] == {"a": {"text": "One"}, "c": {"text": "Drei"}}
    assert after.headers["ETag"] == call(f"{keyless}/settings").headers["ETag"] != before.headers["ETag"]
    assert call(f"{keyless}/settings/history").json["changes"][0]["note"] == "Why not"
    assert patch(keyless, HOLDOUT, seen).status == patch(keyless, HOLDOUT, {"If-Match": '"x"'}).status == 412
    assert call(f"{keyless}/settings").json == after.json
    assert patch(keyless, HOLDOUT, {"If-Match": f"W/{after.headers['ETag']}"}).status == 200


@pytest.mark.parametrize(
    ("body", "query", "words"),
    [
        ({"pools": {"landing": {"holdout": 2}}}, "", "holdout"),
        ({"pools": {"landing": {"windwo": "1d"}}}, "", "window"),
        ({"pools": {"landing": 3}}, "", "landing"),
        ({"pool": {}}, "", "pool"),
        ({"notify": [{"url": "http://127.0.0.1:1"}]}, "", "notify"),
        ({"http": {"admin_key": "0123456789abcdef"}}, "", "http"),
        ([], "", "merge patch"),
        (b"{", "", "merge patch"),
        (b'{"pools": {"\xff": {}}}', "", "merge patch"),
        (b'{"pools":' * 50_000 + b"1" + b"}" * 50_000, "", "merge patch"),
        (b'{"pools":' * 500 + b"1" + b"}" * 500, "", ""),
        (HOLDOUT, "?dryrun=true", "dry_run"),
        (HOLDOUT, "?dry_run=perhaps", "dry_run"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_patch_is_named_and_changes_nothing(keyless, body, query, words):
    before = call(f"{keyless}/settings").headers["ETag"]
    answer = patch(keyless, body, query=query)
    assert answer.status == 400 and words in answer.json["error"]
    assert call(f"{keyless}/settings").headers["ETag"] == before


def test_the_read_key_sees_no_id_and_nobody_a_key(keyed):
    assert patch(keyed, {"events": {"ignore_users": ["u-staff-new"]}}, key=ADMIN_KEY).status == 200
    paths = ("/settings", "/settings/history", "/", "/?pool=landing")
    read, admin = (b"".join(call(keyed + path, key=key).body for path in paths) for key in (READ_KEY, ADMIN_KEY))
    assert b"landing" in read and b"hash:" not in read and hashed_id("u-staff-new").encode() in admin
    assert b"u-staff" not in read + admin
    assert b"0123456789abcdef" not in read + admin
    assert call(f"{keyed}/settings", key=WRITE_KEY).status == 401


def test_only_the_admin_key_changes_and_never_from_an_address(keyed):
    assert statuses(keyed) == statuses(keyed, query=f"?key={ADMIN_KEY}") == {401}
    assert statuses(keyed, key=READ_KEY) == statuses(keyed, key=WRITE_KEY) == {403}
    assert statuses(keyed, key=ADMIN_KEY) == {200, 400}
    assert statuses(keyed, {"Origin": "https://other.test"}, ADMIN_KEY) == {403}
    assert statuses(keyed, {"Host": "copy.example.com", "X-Forwarded-For": "192.0.2.1"}, ADMIN_KEY) == {200, 400}


def test_a_browser_that_offers_the_read_key_is_asked_for_the_admin_key(keyed):
    answer = call(
        f"{keyed}/edit/new", headers={"Authorization": f"Basic {b64encode(b'me:' + READ_KEY.encode()).decode()}"}
    )
    assert answer.status == 401 and "admin key" in answer.headers["WWW-Authenticate"]


def test_the_two_older_keys_alone_make_it_read_only(tmp_path):
    with serving_folder(tmp_path, CONFIG, **KEYS) as (url, _):
        assert statuses(url) | statuses(url, key=READ_KEY) | statuses(url, key=WRITE_KEY) == {403}
        assert "admin_key" in patch(url, HOLDOUT, key=READ_KEY).json["error"]
        assert call(f"{url}/settings", key=READ_KEY).status == 200


def test_the_admin_key_alone_guards_changes_and_ids_only(tmp_path):
    with serving_folder(tmp_path, CONFIG, admin_key=ADMIN_KEY) as (url, _):
        assert (statuses(url), statuses(url, key=ADMIN_KEY)) == ({401}, {200, 400})
        assert call(f"{url}/settings").json["events"] == {}
        assert call(f"{url}/settings", headers={"Host": "rebound.test"}).status == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://shop.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.test", "Origin": "http://rebound.test", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "https://proxy.test", "Sec-Fetch-Site": "same-origin"},
        {"Via": "1.1 proxy"},
        {"X-Forwarded-Host": "proxy.test"},
    ],
)
def test_with_no_keys_no_other_site_and_no_proxy_changes_anything(keyless, headers):
    assert statuses(keyless, headers) == {403}
    assert statuses(keyless, {"Origin": keyless, "Sec-Fetch-Site": "same-origin"}) == {200, 400}


@pytest.mark.parametrize(("path", "status"), [("/edit/new", b" 403 "), ("/pools", b" 200 ")])
def test_with_no_keys_a_proxy_that_adds_no_header_is_known_by_its_protocol(keyless, path, status):
    with socket.create_connection(("127.0.0.1", urlsplit(keyless).port)) as connection:
        connection.sendall(f"GET {path} HTTP/1.0\r\nHost: {urlsplit(keyless).netloc}\r\n\r\n".encode())
        assert status in connection.recv(100)


@pytest.mark.parametrize(
    ("user", "password", "author"),
    [("Zoë", ADMIN_KEY, "Zoë"), (ADMIN_KEY, "", ""), (ADMIN_KEY, ADMIN_KEY, ""), (f"{READ_KEY} ", ADMIN_KEY, "")],
)
def test_the_history_names_an_author_and_never_a_key(keyed, user, password, author):
    credential = b64encode(f"{user}:{password}".encode()).decode()
    action = "reopen" if call(f"{keyed}/settings", key=READ_KEY).json["pools"]["landing"].get("archived") else "archive"
    sent = call(
        f"{keyed}/edit/pool?name=landing", f"action={action}".encode(), {"Authorization": f"Basic {credential}"}
    )
    assert sent.status == 303 and call(f"{keyed}/settings/history", key=READ_KEY).json["changes"][0]["author"] == author


def test_the_manuals_patch_and_actions_work(tmp_path):
    head, body = blocks("http.md", "http")[0].replace("ADMIN_KEY", ADMIN_KEY).split("\n\n")
    (method, path), headers = head.split()[:2], dict(line.split(": ") for line in head.splitlines()[1:])
    actions = re.findall(r'^\| `(\{"type".*?)` \|', page_text("http.md").replace("{...}", json.dumps(CONFIG)), re.M)
    with serving_folder(tmp_path, CONFIG, admin_key=ADMIN_KEY) as (url, _):
        assert call(url + path, body.encode(), headers, method).json["pools"]["landing"]["holdout"] == 0.1
        actions.insert(3, json.dumps({"type": "patch", "patch": {"pools": {"landing": {"ship": ["b"]}}}}))
        answers = [call(f"{url}/settings/changes", {"action": json.loads(each)}, key=ADMIN_KEY) for each in actions]
    assert [answer.json["applied"] for answer in answers] == [False, *[True] * 5]
