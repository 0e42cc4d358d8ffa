import doctest
import subprocess
import sys
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from stream_app import Pipeline, StreamAppError
from stream_app.runners import pipeline as module
from tests.benchmarks.load import Load

IMPRESSION = {"type": "impression", "time": "2026-03-04", "pool": "landing", "visitor": 1, "lines": ["a"]}


def test_the_example():
    assert doctest.testmod(module) == (0, 4)


def test_a_realistic_load_gives_its_known_totals():
    load, pipeline = Load(30_000, seed=5), Pipeline({"defaults": {"model": "plain", "bleed": 1}}, shards=4)
    pipeline.feed(event for _, event in load.events())
    pipeline.advance("2026-06-01")
    for pool, count in load.observations.items():
        assert pipeline.snapshot(pool)["observations"] == count
        assert pipeline.snapshot(pool)["mean_reward"] == pytest.approx(load.rewards[pool] / count, abs=1e-12)


@pytest.mark.parametrize(
    "time",
    [datetime(2026, 3, 5, tzinfo=UTC), np.datetime64("2026-03-05"), pd.Timestamp("2026-03-05"), np.int64(1772668800)],
)
def test_values_from_a_data_frame_are_taken(time):
    pipeline = Pipeline()
    pipeline.feed({**IMPRESSION, "lines": np.array(["a", "b"])})
    pipeline.feed({"type": "outcome", "time": time, "visitor": np.int64(1), "value": np.float32(2)})
    pipeline.advance(datetime(2026, 4, 1))
    assert pipeline.snapshot("landing")["mean_reward"] == 2


def test_bad_events_are_listed_and_the_rest_are_used():
    pipeline = Pipeline()
    not_a_number = {"type": "outcome", "time": "2026-03-05", "visitor": 1, "value": float("nan")}
    pipeline.feed(
        ["text", not_a_number, IMPRESSION, {**IMPRESSION, "visitor": object()}, {**IMPRESSION, "pool": "\ud800"}]
    )
    pipeline.advance("2026-04-01")
    assert [each.number for each in pipeline.rejections()] == [0, 1, 3, 4]
    assert (pipeline.snapshot("landing")["observations"], pipeline.snapshot("landing")["mean_reward"]) == (1, 0)


@pytest.mark.parametrize("error", [UnicodeDecodeError("utf-8", b"", 0, 1, "bad"), RecursionError(), OSError()])
def test_an_error_of_the_callers_iterator_is_raised_and_earlier_events_are_kept(error):
    def events():
        yield from ({**IMPRESSION, "visitor": n} for n in range(5000))
        raise error

    pipeline = Pipeline()
    with pytest.raises(type(error)):
        pipeline.feed(events())
    assert (pipeline.account()["read"], pipeline.rejections()) == (5000, [])


def test_a_callback_that_raises_loses_nothing_and_is_given_the_rest_later():
    observed = []

    def observe(row):
        observed.append(row["lines"])
        if len(observed) == 2:
            raise KeyError("the caller's own")

    pipeline = Pipeline(on_observation=observe, shards=2)
    pipeline.feed({**IMPRESSION, "visitor": n, "lines": [n]} for n in range(9))
    with pytest.raises(KeyError):
        pipeline.advance("2026-04-01")
    assert pipeline.snapshot("landing")["observations"] == 9
    pipeline.advance("2026-04-01")
    assert sorted(observed) == [[str(n)] for n in range(9)]


def test_an_event_may_be_reused_once_fed():
    observed, event = [], {**IMPRESSION, "lines": ["a"], "context": {"device": "a"}}
    pipeline = Pipeline({"defaults": {"context": {"device": ["a", "b"]}}}, on_observation=observed.append)
    pipeline.feed([event])
    event["lines"][0], event["context"]["device"] = "b", "b"
    pipeline.advance("2026-04-01")
    assert [(row["lines"], row["context"]) for row in observed] == [(["a"], {"device": "a"})]


def test_a_pool_is_found_however_its_accent_is_typed():
    assert Pipeline({"pools": {"café": {}}}).snapshot("cafe\u0301")["pool"] == "café"


def test_an_unknown_pool_is_an_error_with_a_hint():
    with pytest.raises(StreamAppError, match="did you mean 'landing'"):
        Pipeline({"pools": {"landing": {}}}).snapshot("landng")


def test_a_wrong_argument_is_named_and_a_date_is_a_time():
    pipeline = Pipeline({"pools": {"landing": {}}})
    with pytest.raises(TypeError, match="file's name"):
        pipeline.feed("events.jsonl")
    with pytest.raises(StreamAppError, match="weights, agent, history, not 'weight'"):
        pipeline.snapshot("landing", "weight")
    pipeline.feed({"type": "impression", "time": date(2026, 3, 4), "pool": "landing", "visitor": "v", "lines": ["a"]})
    pipeline.advance(date(2026, 3, 18))
    assert (pipeline.account()["read"], pipeline.snapshot("landing")["settling"]) == (1, 1)


def test_the_library_does_not_load_faust():
    program = "import sys; from stream_app import *; import stream_app.client; sys.exit('faust' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize("ids", [{"users": "ann"}, {"visitors": ["ann-phone"]}])
@pytest.mark.parametrize("clock", [None, "2026-03-05"])
def test_a_person_is_forgotten_with_their_other_devices(ids, clock):
    pipeline, page = Pipeline(), {"type": "impression", "time": "2026-03-04", "pool": "landing", "lines": ["h1"]}
    pipeline.feed([page | {"visitor": "ann-laptop", "user": "ann"}, page | {"visitor": "bob"}])
    pipeline.feed({"type": "link", "time": "2026-03-04", "visitor": "ann-phone", "user": "ann"})
    if clock:
        pipeline.advance(clock)
    pipeline.forget(**ids)
    pipeline.feed(page | {"visitor": "ann-phone", "time": "2026-03-06"})
    pipeline.advance("2026-05-01")
    assert (pipeline.snapshot("landing")["observations"], pipeline.account()["excluded"]) == (1, 2)


def test_settings_are_applied_to_a_running_pipeline():
    def settings(**texts):
        return {"pools": {"landing": {"lines": {line: {"text": text} for line, text in texts.items()}}}}

    pipeline = Pipeline(settings(a="One", b="Two"))
    pipeline.feed(IMPRESSION)
    pipeline.advance("2026-04-01")
    assert pipeline.apply(settings(a="One", b="Two", c="Three")) == ["landing: adds the line “Three”"]
    assert [line["id"] for line in pipeline.snapshot("landing")["lines"]] == ["a", "b", "c"]
    with pytest.raises(StreamAppError, match="visitors have seen the old"):
        pipeline.apply(settings(a="Other words", b="Two", c="Three"))
    assert pipeline.snapshot("landing")["observations"] == 1
