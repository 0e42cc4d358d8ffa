"""A buggy site's traffic, across shards and a killed worker."""

import json
import os
import time

from stream_app.settings.events import hashed_id

SHORT_HISTORY = "from stream_app import limits; limits.SETTINGS_VERSIONS = 3"
WRITE_KEY = "a-write-key-for-the-test"
KEYS = {"STREAM_APP_HTTP_WRITE_KEY": WRITE_KEY, "STREAM_APP_HTTP_READ_KEY": "a-read-key-for-the-test"}


def send(rig, *events):
    rig.send(rig.impressions, [json.dumps(event).encode() for event in events])


def page(pool, visitor, at, line="a", **more):
    return {"type": "impression", "pool": pool, "visitor": visitor, "lines": [line], "time": at, **more}


def link(visitor, user, at):
    return {"type": "link", "visitor": visitor, "user": user, "time": at}


def test_junk_a_crowd_retry_loops_and_a_late_link_spoil_nothing(rig):
    rig.create_sources()
    rig.defaults = {"grace": "1h", "publish_every": "0.5s"}
    rig.pools = {name: {"lines": {"a": {}, "b": {}}} for name in ("guests", "family", "loops")}
    worker, start = rig.start().ready(), int(time.time()) - 20 * 86_400
    send(rig, *(page(f"/?ref={n}", f"j{n}", start) for n in range(2_000)))
    send(rig, *(page("found", f"f{n}", start, "real" if n % 2 else f"junk{n}") for n in range(1_000)))
    send(rig, *(page("guests", f"g{n}", start + n, user="guest") for n in range(300)))
    send(rig, *(page("loops", f"l{n}", start + 200 * n, "ab"[n % 2]) for n in range(2_000)))
    earned = [f"l{n}" for n in range(0, 2_000, 4)] + ["l1", "l1001"] * 1_000
    send(rig, *({"type": "outcome", "visitor": visitor, "time": start + 5 * 86_400} for visitor in earned))
    for user, line in (("ann", "a"), ("bob", "b")):
        send(rig, page("family", f"{user}-phone", start, line), link(f"{user}-phone", user, start + 1))
    send(rig, link("computer", "bob", start + 20), {"type": "outcome", "visitor": "computer", "time": start + 30})

    def leader(pool):
        return max(rig.weights(pool).get("lines", ()), key=lambda line: line["weight"], default={}).get("id")

    rig.until(lambda: leader("family") == "b", "Bob to be given the outcome")
    worker.kill()
    send(rig, link("computer", "ann", start + 10))
    rig.start().ready()
    rig.until(lambda: leader("family") == "a", "the outcome to go to Ann")
    assert rig.weights("family")["mean_reward"] == 0.5
    rig.until(lambda: (rig.weights("guests")["settling"], leader("loops")) == (300, "a"), "each guest to count")
    assert [line["id"] for line in rig.weights("found")["lines"] if not line["retired"]] == ["real"]
    assert sum(key.endswith("/weights") for key in rig.latest("snapshots")) == 4


def test_old_settings_leave_their_topic_and_a_refused_deletion_is_kept_without_its_id(rig):
    rig.create_sources()
    rig.sources[0] = {"topic": rig.impressions, "format": "segment"}
    rig.events = {"outcomes": ["Report Saved"]}
    worker = rig.start(before=SHORT_HISTORY, environment=os.environ | KEYS).ready()
    for number in range(1, 7):
        rig.defaults["holdout"] = number / 10
        assert rig.command("apply", rig.config(), "-y").returncode == 0
    rig.until(lambda: len(rig.records_now("settings")) == 3, "the topic to be trimmed")
    assert len(rig.records_now("trail")) == 4

    send(rig, request := {"type": "delete", "userId": "ann@example.com"})
    assert worker.request(f"/events?format=segment&key={WRITE_KEY}", json.dumps(request).encode())[0] == 403
    kept = rig.until(lambda: len(found := rig.records("rejected")) == 2 and found, "both requests")
    assert all(b"ann@" not in value and hashed_id("ann@example.com").encode() in value for *_, value in kept)
    assert sum(b"ann@" in each.value() for each in rig.messages_now(rig.impressions)) == 1
    worker.stop()
    rig.start().ready()
