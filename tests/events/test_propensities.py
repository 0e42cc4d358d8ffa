"""Propensities stay with their lines, however they are written, and junk costs an impression nothing else."""

import json

import pytest

from stream_app.model.pool import PoolModel
from stream_app.stages.intake.fields import Pages
from stream_app.times import DAY
from tests.files.commands import replay, write
from tests.stages.job import T0, Job, impression

JUNK = ("impression", "read", "junk propensities")
RIGHT = [
    [0.25, 1],
    ["0.25", "1.0"],
    "0.25|1",
    " 0.25 | 1 ",
    "0,25|1",
    "[0.25, 1]",
    "{0.25,1}",
    "['0.25', '1']",
    "2.5e-1|1",
    "\uff10\uff0e25|1",
]
NOT_LOGGED = [None, "", [], "[]"]
WRONG = [
    *([0.5], [0.5] * 3, [0.5] * 300, 0.5, "0.5,0.5", "0.5|" * 9_999),
    *([0.5, bad] for bad in (0, -0.1, 1.0001, 2, 1e-300, 10**30, None, True, "x", "nan", "inf", "25%", [0.5], {})),
    *({"a": 0.5, "b": 0.5}, True, "[0.5", "|"),
]


def short(value):
    return repr(value)[:24]


@pytest.mark.parametrize("company", [None, [0.5]])
@pytest.mark.parametrize(
    ("written", "read"),
    [
        *((each, [0.25, 1]) for each in RIGHT),
        *((each, None) for each in NOT_LOGGED),
        *((each, [0, 0]) for each in WRONG),
    ],
    ids=short,
)
def test_each_spelling_and_each_kind_of_junk(written, read, company):
    job = Job([impression(0, "v0", propensities=company), impression(1, lines=["b", "a"], propensities=written)])
    assert job.until(DAY).entries().get(JUNK, 0) == (read == [0, 0])
    assert job.pipeline.account()["arrivals"]["series"]["impression|read|"]["total"] == 2
    job.until(20 * DAY)
    assert [row["propensities"] for row in sorted(job.observed, key=lambda row: row["time"])] == [company, read]
    assert (job.pipeline.account()["used"], job.pipeline.account()["pending"]) == (2, 0)


@pytest.mark.parametrize("odd", [[0.75, 0.125], *RIGHT[:3], None, [], [0.5], [0.5, True], [0.5, "12345678"]], ids=short)
def test_a_long_run_of_like_pages_is_read_as_each_would_be_alone(odd):
    def read(logged):
        pages = Pages()
        pages.add([["a", "b"]] * len(logged))
        pages.add_propensities(logged)
        return pages.columns()[2].tolist()

    assert str(read([[0.25, 0.5]] * 300 + [odd])[-2:]) == str(read([[0.25, 0.5], odd]))


def test_a_line_that_is_listed_twice_keeps_its_first():
    job = Job([impression(lines=["b", "b", "a"], propensities=[0.1, 0.2, 0.3])]).until(20 * DAY)
    assert [(row["lines"], row["propensities"]) for row in job.observed] == [(["b", "a"], [0.1, 0.3])]


def test_the_model_gets_them_in_the_shape_of_the_lines_while_windows_are_open(monkeypatch):
    seen = []
    monkeypatch.setattr(PoolModel, "learn_open", lambda _, windows: seen.append(windows))
    pages = [(["a"], [0.5]), (["a", "b"], None), (["a", "b", "c"], "junk")]
    Job([impression(at, at, lines, propensities=odds) for at, (lines, odds) in enumerate(pages)], shards=1).until(DAY)
    (windows,) = seen
    assert (
        str(windows.propensities[windows.time.argsort()].tolist())
        == "[[0.5, nan, nan], [nan, nan, nan], [0.0, 0.0, 0.0]]"
    )


def test_each_slot_may_have_a_property_of_its_own(tmp_path):
    page = {"pool": "p", "headline": "a", "button": "x", "headline_odds": 0.5, "button_odds": "0.25"}
    events = write(tmp_path / "a.jsonl", json.dumps({"event": "Copy Shown", "time": T0, "visitor": "v", **page}))
    settings = '[events]\nlines = ["headline", "button"]\npropensities = ["headline_odds", "button_odds"]\n'
    observed = replay(tmp_path, events, "--format", "json", settings=settings + 'outcomes = "Saved"').observations
    assert [(row["lines"], row["propensities"]) for row in observed] == [(["a", "x"], [0.5, 0.25])]


def test_they_are_found_beside_lines_that_are_nested(tmp_path):
    page = {"pool": "p", "data": {"lines": ["a"], "propensities": [0.25]}}
    events = write(tmp_path / "a.jsonl", json.dumps({"event": "Copy Shown", "time": T0, "visitor": "v", **page}))
    settings = '[events]\nlines = "data.lines"\noutcomes = "Saved"'
    (row,) = replay(tmp_path, events, "--format", "json", settings=settings).observations
    assert row["propensities"] == [0.25]
