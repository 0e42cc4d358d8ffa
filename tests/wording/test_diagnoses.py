import json

import pytest

from stream_app import Pipeline
from stream_app.wording.diagnoses import EXAMPLES, misspelling_of, rejected_records, wrong_outcome_names


@pytest.mark.parametrize(
    ("wanted", "seen", "is_slip"),
    [
        ("landing", "landng", True),
        ("landing", "lnading", True),
        ("landing", "Landing ", True),
        ("report_saved", "Report Saved", True),
        ("report_saved", "reports_saved", True),
        ("report_saved", "report_shared", False),
        ("subscribed", "unsubscribed", False),
        ("pricing1", "pricing2", False),
        ("pricing", "pricing2", False),
        ("cart", "card", False),
        ("landing", "landing", False),
    ],
)
def test_a_slip_is_told_from_another_name(wanted, seen, is_slip):
    assert misspelling_of(wanted, ["other", seen]) == (seen if is_slip else None)


def test_the_example_events_join():
    pipeline = Pipeline()
    pipeline.feed(map(json.loads, EXAMPLES.values()))
    pipeline.advance("2026-05-01")
    assert pipeline.snapshot("landing")["mean_reward"] == 1


@pytest.mark.parametrize(
    ("kind", "field"),
    [(kind, field) for kind, event in EXAMPLES.items() for field in json.loads(event) if field != "name"],
)
def test_a_missing_field_is_named_in_the_advice(kind, field):
    pipeline = Pipeline()
    pipeline.feed({key: value for key, value in json.loads(EXAMPLES[kind]).items() if key != field})
    (rejection,) = pipeline.rejections()
    assert f"`{field}`" in rejected_records(rejection.reason, 1, kind).advice


def test_a_wrong_name_is_shown_beside_the_one_that_comes():
    found = wrong_outcome_names("outcomes", ["report_saved"], {"login": 90, "Report Saved": 12})
    assert found.detail == "No event is named “report_saved”, but “Report Saved” has come 12 times."
    assert found.example == 'outcomes = ["Report Saved"]'
