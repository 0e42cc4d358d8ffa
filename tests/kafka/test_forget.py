"""After `forget` and compaction, no topic of the workers has a person's ids, nor their hashes but to keep them out."""

import json

from tests.erasing import ANN, BOB, STAFF, events_of, hashed_in, malformed_of, raw_in, with_unzipped

STAGES = ("join", "identity", "learn", "account")
STATES = [f"{stage}-state" for stage in STAGES]
TOPICS = [*STAGES, *STATES, "settings", "rejected", "observations", "snapshots", "status"]
SOON_TRIMMED = "import stream_app.runners.kafka.stage_runner as runner; runner._TRIM_BEHIND_CHECKPOINTS = 2"


def held(rig, topics=TOPICS):
    records = (record for topic in topics for record in rig.records_now(topic))
    return b"".join(value or b"" for _, key, value in records if b"/erased-" not in (key or b""))


def compact_soon(rig):
    for topic in STATES:
        rig.configure_topic(rig.topic(topic), segment_ms=1_000, max_compaction_lag_ms=1_000)


def test_a_person_leaves_every_topic_and_their_late_events_do_too(rig):
    rig.create_sources()
    worker = rig.start(before=SOON_TRIMMED).ready()
    compact_soon(rig)
    for person in (BOB, ANN):
        rig.send(rig.impressions, [json.dumps(event).encode() for event in events_of(*person)] + malformed_of(*person))
    rig.until(lambda: rig.weights("old")["observations"] == 2, "the old windows to close")
    rig.until(lambda: hashed_in(held(rig, STATES), ANN) == ANN, "a checkpoint")
    assert raw_in(held(rig, ["rejected"]), ANN) == ANN[:2]

    def is_gone():
        return not raw_in(data := held(rig), ANN) and not hashed_in(data, ANN)

    assert "will erase 1 user and 2 visitors" in rig.command("forget", "--visitor", ANN[2]).stderr
    rig.until(is_gone, "the person to be gone")
    assert (raw_in(data := held(rig), BOB), hashed_in(data, BOB)) == (BOB[:2], BOB)
    assert len(rig.records_now("rejected")) == 2

    rig.send(rig.impressions, [json.dumps(event).encode() for event in events_of(*ANN)] + malformed_of(*ANN))
    rig.until(lambda: rig.status("account")["rejected"] == 6, "the late events")
    assert worker.request("/forget", json.dumps({"users": [BOB[0]]}).encode())[0] == 202
    rig.until(lambda: is_gone() and not hashed_in(held(rig), BOB) and not held(rig, ["rejected"]), "both to be gone")
    assert rig.weights("old")["observations"] == 2


def test_the_ids_of_staff_that_the_first_release_stored_leave_every_topic(rig, first_release):
    rig.create_sources()
    rig.events = {"ignore_users": [STAFF]}
    released = rig.start(before=f"import sys; sys.path.insert(0, {str(first_release)!r})").ready()
    rig.clock_passes()
    released.stop()
    assert STAFF.encode() in with_unzipped(held(rig, ["settings"]))
    compact_soon(rig)
    worker = rig.start(before=SOON_TRIMMED, rules=False).ready()

    def is_gone():
        # Kafka compacts only closed segments, and closes one only when more is written. An idle `learn` writes nothing.
        rig.feed(1)
        return STAFF.encode() not in with_unzipped(held(rig))

    rig.until(is_gone, "the raw id to be gone")
    worker.stop()
    rig.start().ready()
    rig.send(rig.outcomes, [json.dumps({"time": "2026-03-04", "user": STAFF}).encode()])
    rig.until(lambda: "staff" in str(rig.status("account").get("entries")), "the outcome to be left out")
