"""After `forget`, no file of the data folder has a person's ids, and only the list of the erased has their hashes."""

import json
import sqlite3
import tomllib
from contextlib import closing, suppress

import pytest

from stream_app.runners.local.folder import Folder, rejected_records
from stream_app.runners.local.journal import Journal
from stream_app.runners.local.state import State
from stream_app.settings.events import hashed_id
from stream_app.stages.ids import to_forget
from stream_app.stages.storage import store
from tests.commands import run_expecting
from tests.erasing import ANN, BOB, STAFF, events_of, hashed_in, malformed_of, raw_in, with_unzipped
from tests.runners.local.process import Server
from tests.waiting import eventually
from tests.web.serving import KEYS, READ_KEY, WRITE_KEY, call, serving_folder

SETTINGS = f"""
kafka = {{ checkpoint_every = "1s" }}
events = {{ ignore_users = ["{STAFF}"], outcomes = ["Saved"] }}
defaults = {{ grace = "1s" }}
"""
ERASE_KEY, ADMIN_KEY = "erase-key-0123456789", "admin-key-0123456789"
DELETION = {"type": "delete", "userId": ANN[0], "timestamp": "2026-03-04T00:30:08.276Z", "context": []}


def bytes_of(data):
    found = b""
    for path in data.rglob("*"):
        with suppress(IsADirectoryError, FileNotFoundError):
            found += path.read_bytes()
    return found


def traces(data, ids):
    """Which are there as text, and which as hashes outside the lists of the erased."""
    with closing(sqlite3.connect(data / "stream-app.sqlite")) as database:
        lists = database.execute("SELECT DISTINCT value FROM checkpoints WHERE key LIKE '%/erased-%'").fetchall()
    everything = bytes_of(data)
    for (kept_out,) in lists:
        everything = everything.replace(kept_out, b"")
    return raw_in(everything, ids), hashed_in(everything, ids)


def fill(url, key=None):
    crowd = [each for at in range(300) for each in events_of(f"u{at}", f"p{at}", f"l{at}")]
    assert call(f"{url}/events", body=events_of(*ANN) + crowd + events_of(*BOB), key=key).json["rejected"] == 0
    for record in malformed_of(*ANN) + malformed_of(*BOB):
        assert call(f"{url}/events", body=record, key=key).json["rejected"] == 1


def rejected(data):
    return b"".join(each.record for each in rejected_records(data, 0, 100))


def test_a_running_service_clears_its_folder_and_keeps_the_person_out(tmp_path):
    with Server(tmp_path, SETTINGS) as server:
        data = server.data
        fill(server.url)
        eventually(lambda: server.observations() == 302)
        assert traces(data, ANN) == (ANN[:2], ANN)
        assert "will erase 1 user and 2 visitors" in run_expecting("forget", "--visitor", ANN[2], "--data", data).stderr
        eventually(lambda: "cleared of erased ids" in server.log)
        assert traces(data, ANN) == ([], [])
        assert traces(data, BOB) == (BOB[:2], BOB)
        assert STAFF.encode() not in with_unzipped(bytes_of(data))

        server.post(events_of(*ANN))
        assert server.post(malformed_of(*ANN)[1])["rejected"] == 1
        eventually(lambda: not raw_in(bytes_of(data), ANN))
        assert raw_in(rejected(data), BOB) == BOB[:2]
        server.stop()
        assert not raw_in(server.log.encode(), ANN)
    shown = json.loads(run_expecting("settings", "--json", "--data", data).stdout)
    assert shown["events"]["ignore_users"][0].startswith("hash:")


def test_a_request_that_was_stored_is_carried_out_after_a_crash(tmp_path):
    with serving_folder(data := tmp_path / "data", tomllib.loads(SETTINGS)) as (url, _):
        fill(url)
    with Folder(data) as folder:
        Journal(folder, State(folder, 8)).forget(to_forget(users=[ANN[0]]))
    assert traces(data, ANN) == (ANN[:2], ANN)
    with serving_folder(data, tomllib.loads(SETTINGS)):
        eventually(lambda: not raw_in(rejected(data), ANN))
    assert traces(data, ANN) == ([], [])


def test_a_stopped_folder_and_its_cache_are_cleared_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "CACHED_ROWS", 8)
    monkeypatch.chdir(tmp_path)
    with serving_folder(data := tmp_path / "data", tomllib.loads(SETTINGS)) as (url, _):
        fill(url)
    assert hashed_in(bytes_of(data / "cache"), ANN)
    assert "Erased 1 user" in run_expecting("forget", "--user", ANN[0], "--data", data).stderr
    assert traces(data, ANN) == ([], [])
    assert traces(data, BOB) == (BOB[:2], BOB)


def test_a_running_service_clears_its_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "CACHED_ROWS", 8)
    with serving_folder(data := tmp_path / "data", tomllib.loads(SETTINGS)) as (url, _):
        fill(url)
        eventually(lambda: hashed_in(bytes_of(data / "cache"), ANN))
        assert call(f"{url}/forget", body={"users": [ANN[0]]}).json == {"users": 1, "visitors": 0}
    assert hashed_in(bytes_of(data / "cache"), ANN + BOB[:1]) == BOB[:1]
    assert traces(data, ANN) == ([], [])


@pytest.fixture
def keyed(tmp_path):
    keys = KEYS | {"erase_key": ERASE_KEY, "admin_key": ADMIN_KEY}
    with serving_folder(tmp_path, tomllib.loads(SETTINGS), **keys) as (url, service):
        yield url, lambda: service.engine._journal.last_erasure


def test_only_the_erase_key_and_the_admin_key_erase_and_only_from_a_header(keyed, tmp_path):
    url, last_erasure = keyed
    vendor, people = f"{url}/events?format=segment", {"users": [ANN[0]]}
    assert [call(f"{url}/forget", body=people, key=key).status for key in (None, WRITE_KEY, READ_KEY)] == [
        401,
        403,
        403,
    ]
    assert call(f"{url}/forget?key={ERASE_KEY}", body=people).status == 401
    assert call(f"{vendor}&key={ERASE_KEY}", body=DELETION).status == 401
    refused = call(vendor, body=DELETION, key=WRITE_KEY)
    assert (refused.status, "erase_key" in refused.json["error"]) == (403, True)
    batch = [DELETION, {"type": "identify", "userId": "u", "anonymousId": "v", "timestamp": "2026-03-04"}, 5]
    answer = call(vendor, body={"batch": batch}, key=WRITE_KEY).json
    assert [each["index"] for each in answer["rejections"]] == [0, 2]
    assert "deletion request" in answer["rejections"][0]["reason"]
    assert (last_erasure(), raw_in(bytes_of(tmp_path), ANN)) == (0, [])
    assert hashed_id(ANN[0]).encode() in rejected(tmp_path)
    assert call(f"{url}/settings", key=ERASE_KEY).status == 401

    for key, format in ((ERASE_KEY, "segment"), (ADMIN_KEY, "rudderstack")):
        before = last_erasure()
        answer = call(f"{url}/events?format={format}", body={"batch": batch}, key=key).json
        assert (answer["accepted"], [each["index"] for each in answer["rejections"]]) == (2, [2])
        assert last_erasure() > before
    eventually(lambda: not raw_in(rejected(tmp_path), ANN))
    assert call(vendor, body=DELETION | {"userId": "undefined"}, key=ERASE_KEY).json["rejected"] == 1

    for body in ({}, {"user": ["u"]}, {"users": "u"}, {"users": [""]}, {"users": [None]}, b"["):
        assert call(f"{url}/forget", body=body, key=ERASE_KEY).status == 400
    assert (
        "will erase" in run_expecting("forget", "--user", "u", "--url", url, STREAM_APP_HTTP_ERASE_KEY=ERASE_KEY).stderr
    )
    assert "--user ID" in run_expecting("forget", "--url", url, status=1).stderr


def test_with_no_keys_a_listed_site_may_post_but_not_erase(tmp_path):
    site = "https://www.example.com"
    with serving_folder(tmp_path, tomllib.loads(SETTINGS), origins=(site,)) as (url, service):
        assert call(f"{url}/events?format=segment", body=DELETION, headers={"Origin": site}).status == 403
        assert call(f"{url}/forget", body={"users": ["u"]}, headers={"Origin": site}).status == 403
        assert service.engine._journal.last_erasure == 0
        assert call(f"{url}/events?format=segment", body=DELETION).json["accepted"] == 1


def test_the_ids_of_staff_that_the_first_release_stored_become_hashes(tmp_path, first_release):
    with Server(tmp_path, SETTINGS, PYTHONPATH=str(first_release)) as released:
        released.stop()
    assert STAFF.encode() in with_unzipped(bytes_of(released.data))
    with Server(tmp_path) as server:
        eventually(lambda: "cleared of erased ids" in server.log)
        assert STAFF.encode() not in with_unzipped(bytes_of(server.data))
        assert len(server.get("/settings/history")["changes"]) == 1
        server.post([{"type": "outcome", "time": "2026-03-04", "user": STAFF}])
        eventually(lambda: "staff" in str(server.get("/account")["entries"]))


def test_forget_says_whom_it_reaches_and_stops_for_what_may_be_a_crowd(tmp_path):
    def links(user, devices, time="2026-03-04"):
        return [{"type": "link", "time": time, "visitor": device, "user": user} for device in devices]

    events = links("ann", ["a1", "a2"]) + links("bob", ["b1"]) + links("ann", ["b1"], "2026-03-05")
    with serving_folder(tmp_path, {"events": {"link_ttl": "999d"}}) as (url, service):
        call(f"{url}/events", events + links("guest", map(str, range(60))))
        eventually(lambda: service.board.account() and service.board.account()["read"] == 64)
        stopped = run_expecting("forget", "--visitor", "7", "--url", url, status=1).stderr
        assert "reaches 1 user and 60 visitors" in stopped and service.engine._journal.last_erasure == 0
    for named, visitors in ((["--user", hashed_id("ann")], 2), (["--visitor", "7", "-y"], 60)):
        assert f"Erased 1 user and {visitors} visitors" in run_expecting("forget", *named, "--data", tmp_path).stderr
