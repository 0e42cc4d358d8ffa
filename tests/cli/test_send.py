import asyncio
import json
import time

import pytest

from stream_app.cli.send import Sending, Topics
from stream_app.errors import InputError
from stream_app.files.events import EventFiles, FileOptions
from stream_app.kafka.sources import SourceProducer
from stream_app.runners.replay import Replay
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.rules import Rules
from stream_app.times import format_time
from tests.commands import run
from tests.events.shapes import SHAPES, as_lines
from tests.events.story import OBSERVATIONS, STORY
from tests.files.commands import replay, write
from tests.kafka.rig import Rig, toml

EVENTS = {"outcomes": ["report_*"], "value": "rows"}
CONTEXT = {"context": {"device": ["mobile", "desktop"]}}
PAGE = {"time": "2026-03-04", "pool": "p", "visitor": "v", "lines": ["a"]}


def routed(path, sources=None, **options):
    rules = Rules({"events": EVENTS, "defaults": CONTEXT, **({"sources": sources} if sources else {})})
    (piece,) = EventFiles([path], rules, FileOptions(**options)).slices(Replay(rules).intake.decode)
    return asyncio.run(Topics(rules, SourceProducer(KafkaSettings())).route(piece))


def configured(rig):
    config = rig.config()
    return write(config, f"events = {toml(EVENTS)}\n" + config.read_text())


def test_each_record_goes_unchanged_to_the_source_of_its_type(tmp_path):
    found = routed(write(tmp_path / "events", as_lines(STORY))).by_topic
    assert found["outcomes"] == as_lines(each for each in STORY if each["type"] == "outcome").splitlines()
    assert found["impressions"] == as_lines(each for each in STORY if each["type"] != "outcome").splitlines()


def test_a_type_that_the_source_does_not_imply_is_written_into_the_record(tmp_path):
    path = write(tmp_path / "events", as_lines([PAGE | {"version": 3}]))
    (record,) = routed(path, [{"topic": "all"}], type="impression").by_topic["all"]
    assert json.loads(record) == PAGE | {"version": 3, "type": "impression"}
    assert routed(path, type="impression").by_topic == {"impressions": [path.read_bytes().strip()]}


def test_a_record_without_a_type_is_not_given_that_of_some_topic(tmp_path):
    found = routed(write(tmp_path / "events", as_lines([PAGE])))
    assert (found.by_topic, [verdict.reason for _, verdict in found.unsent]) == ({}, ["no type"])


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "native"])
def test_a_vendors_file_is_translated_for_native_sources(tmp_path, shape):
    found = routed(write(tmp_path / "events", as_lines(STORY, shape)), format=SHAPES[shape][0])
    records = [record for records in found.by_topic.values() for record in records]
    assert len(records) + found.left_out.total() == len(STORY)
    assert replay(tmp_path, "-", stdin=b"\n".join(records)).observations == OBSERVATIONS


def test_a_destination_is_given_the_context_even_if_these_settings_declare_none(tmp_path):
    contexts = []

    class Recording:
        def route(self, piece):
            contexts.extend(event.context for event in piece.events)
            return Topics(Rules({}), SourceProducer(KafkaSettings())).route(piece)

        async def send(self, place, records):
            pass

    path = write(tmp_path / "impressions.json", as_lines([PAGE | {"context": {"device": "mobile"}}]))
    asyncio.run(Sending(EventFiles([path], Rules({}), FileOptions()), Rules({}), Recording()).run())
    assert contexts == [{"device": "mobile"}]


def test_a_format_that_no_source_can_take_is_refused(tmp_path):
    with pytest.raises(InputError, match="the sources read ga4, not native"):
        routed(write(tmp_path / "events", as_lines(STORY)), [{"topic": "all", "format": "ga4"}], format="native")


def test_whatever_is_not_sent_is_named_and_fails_the_command(tmp_path, broker):
    good, large = PAGE | {"type": "impression"}, PAGE | {"type": "impression", "note": "x" * 950_000}
    path = write(tmp_path / "events", as_lines([good, PAGE, large]) + b"oops\n")
    with Rig(broker) as rig:
        result = run("send", path, "--config", rig.config())
        messages = rig.messages_now(rig.impressions)
        assert sorted(each.value() for each in messages) == [b"oops", as_lines([good]).strip()]
        assert all(abs(each.timestamp()[1] / 1_000 - time.time()) < 120 for each in messages)
        for said in ("events:2: no type", "events:3: over the", "events:4: not JSON", f"2 sent to {rig.impressions}"):
            assert said in result.stderr
        assert (result.exit_code, result.stderr.splitlines()[-1]) == (1, "Error: could not send 2 records")

        misread = run("send", write(tmp_path / "vendor", as_lines(STORY, "mixpanel")), "--config", rig.config())
        assert (misread.exit_code, len(rig.messages_now(rig.impressions))) == (1, 2)
        assert "looks like mixpanel" in misread.stderr


def test_the_story_gives_the_same_observations_through_a_worker_in_every_format(tmp_path, broker):
    with Rig(broker) as rig:
        rig.kafka["shards"] = 1
        rig.defaults |= CONTEXT
        rig.sources = []
        for number, (shape, (format, _)) in enumerate(SHAPES.items()):
            rig.sources.append({"topic": f"{rig.prefix}-{number}", "format": format})
            own = [
                event | {key: f"{shape} {event[key]}" for key in ("visitor", "user", "pool") if key in event}
                if event.get("visitor") != "undefined"
                else event
                for event in STORY
            ]
            write(tmp_path / f"{rig.prefix}-{number}.json", as_lines(own, shape))
        config = configured(rig)
        said = run("send", tmp_path, "--config", config).stderr.splitlines()
        assert {f"{len(STORY)} sent to {source['topic']}" for source in rig.sources} <= set(said)

        rig.config = lambda rules=None: config
        rig.start()

        def published():
            rows = {}
            for *_, value in rig.records("observations"):
                batch = json.loads(value)
                names, logged = batch["names"], batch["propensities"]
                for at, pool in enumerate(batch["pool"]):
                    rows[names["pool"][pool], batch["time"][at]] = {
                        "pool": names["pool"][pool],
                        "phase": batch["phase"][at],
                        "time": format_time(batch["time"][at]),
                        "lines": [names["lines"][line] for line in batch["lines"][at] if line >= 0],
                        "propensities": logged[at] if logged and any(logged[at]) else None,
                        "context": names["context"][batch["context"][at]],
                        "holdout": batch["holdout"][at],
                        "eligible": batch["eligible"],
                        "reward": batch["reward"][at],
                        "watch": batch["watch"] or {},
                    }
            return [rows[key] for key in sorted(rows)]

        expected = [row | {"pool": f"{shape} café"} for shape in sorted(SHAPES) for row in OBSERVATIONS]
        rig.until(lambda: len(published()) >= len(expected), "every observation")
        assert published() == sorted(expected, key=lambda row: row["pool"])
