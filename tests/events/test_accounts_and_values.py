"""What every format carries besides the story: accounts, values by name, and the lines that were eligible."""

import json

import msgspec
import pytest

from stream_app import Pipeline
from stream_app.errors import SettingsError
from stream_app.events.formats import decoder_for, require_outcomes
from stream_app.events.mapping import only_watched
from stream_app.events.routing import route
from stream_app.settings.rules import Rules
from tests.events import shapes
from tests.events.shapes import SHAPES, as_record, ga4
from tests.events.test_vendors import PAGE, TIME, decoded, track

VALUES = {"report_sold": "rows", "report_refunded": "-rows"}


def posthog(name="Saved", **properties):
    return {"event": name, "distinct_id": "u", "timestamp": TIME, "properties": properties}


@pytest.mark.parametrize(
    ("format", "record", "account"),
    [
        ("native", {"type": "seen", "user": "u", "account": 7, "value": "its own"}, 7),
        ("segment", {"type": "group", "userId": "u", "groupId": "acme"}, "acme"),
        ("segment", {"userId": "u", "groupId": "acme"}, "acme"),
        ("segment", track("Clicked", userId="u", context={"groupId": "acme"}), "acme"),
        ("rudderstack", track("Saved", userId="u", context='{"groupId": 7}'), 7),
        ("segment", track("Saved", userId="u", properties={"account": "premium"}), None),
        ("posthog", posthog(**{"$groups": {"project": "p1", "company": "acme"}}), "acme"),
        ("posthog", posthog("$pageview", **{"$groups": {"team": "t1", "organization": "acme"}}), "acme"),
        ("posthog", posthog(**{"$groups": {"channel": "general"}}), None),
        ("posthog", posthog("$groupidentify", **{"$group_type": "company", "$group_key": "acme"}), None),
        ("amplitude", {"event_type": "$identify", "user_id": "u", "groups": {"org id": ["acme", "b"]}}, "acme"),
        ("amplitude", {"event_type": "Saved", "user_id": "u", "groups": '{"account_id": 7}'}, 7),
        ("mixpanel", {"event": "Clicked", "properties": {"distinct_id": "u", "company_id": ["acme"]}}, "acme"),
        ("json", {"event": "Clicked", "user": "u", "account": "acme"}, "acme"),
    ],
)
def test_the_account_is_the_vendors_own_group(format, record, account):
    event = decoded(format, record)
    assert (event.user, event.account) == ("u", account)


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "native"])
@pytest.mark.parametrize("name", ["Saved", "Clicked"])
def test_a_path_finds_the_account_in_any_event(shape, name):
    format, written = SHAPES[shape]
    record = written({"type": "outcome", "name": name, "time": TIME, "user": "u", "value": 7})
    assert decoded(format, record, account="rows").account == 7


def test_a_path_may_name_a_type_of_group_or_start_from_the_record():
    assert (
        decoded("posthog", posthog(**{"$groups": {"shop": "s", "company": "c"}}), account="$groups.shop").account == "s"
    )
    row = ga4({"type": "outcome", "name": "Clicked", "time": TIME, "user": "u"})
    row["user_properties"] = [{"key": "team", "value": {"string_value": "acme"}}]
    assert decoded("ga4", row, account="$.user_properties.team").account == "acme"


@pytest.mark.parametrize("shape", SHAPES)
def test_a_refund_subtracts_once_however_it_travels(shape):
    format, written = SHAPES[shape]
    rules = Rules({"events": {"outcomes": ["report_saved"], "values": VALUES}})
    story = [("report_sold", {"value": 100}), ("report_refunded", {"value": 40}), ("report_refunded", {})]
    records = [
        as_record(written({"type": "outcome", "name": name, "time": TIME, "user": "u", **more})) for name, more in story
    ]
    events = decoder_for(format, rules)(records)
    assert [(event.type, event.value) for event in events] == [("outcome", value) for value in (100, -40, -1)]
    sent = route(records, events, format, rules.sources).by_topic["outcomes"]
    assert [event.value for event in decoder_for("native", rules)(sent)] == [100, -40, -1]


def test_a_native_value_may_be_in_a_field_of_its_own():
    refund = {"type": "outcome", "name": "refund", "order": {"total": "12.5"}}
    assert decoded("native", refund, values={"refund": "-order.total"}).value == -12.5
    assert decoded("native", refund, values={"refund": "-order"}).type.fate == "rejected"
    with pytest.raises(SettingsError, match="whole name"):
        Rules({"events": {"values": {"Order *": "total"}}})


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("eligible", [["h1", "h2"], "h1|h2"])
def test_a_page_says_which_lines_it_was_drawn_from(shape, eligible, monkeypatch):
    usual = shapes.properties_of
    monkeypatch.setattr(shapes, "properties_of", lambda event: usual(event) | {"eligible": eligible})
    format, written = SHAPES[shape]
    page = {"type": "impression", "time": TIME, "visitor": "v", "eligible": eligible, **PAGE}
    event = decoded(format, written(page))
    assert (event.lines, event.eligible) == (["h2"], ["h1", "h2"])


def test_translation_keeps_a_membership():
    record = as_record({"type": "group", "userId": "u", "groupId": "acme", "timestamp": TIME})
    events = [decoded("segment", json.loads(record))]
    (sent,) = route([record], events, "segment", Rules({}).sources).by_topic["impressions"]
    assert msgspec.json.decode(sent)["account"] == "acme"


def test_a_watched_name_is_an_outcome_but_not_a_goal():
    watch = {"tickets": {"outcomes": ["Ticket Opened"]}, "saves": {"outcomes": ["Saved"]}}
    rules = Rules({"events": {"outcomes": ["Save*"]}, "defaults": {"watch": watch}})
    assert decoder_for("segment", rules)([as_record(track("Ticket Opened"))])[0].type == "outcome"
    assert only_watched(rules) == {"Ticket Opened"}


@pytest.mark.parametrize("shape", [shape for shape, (format, _) in SHAPES.items() if format != "native"])
@pytest.mark.parametrize("goal", [{"events": {"values": VALUES}}, {"pools": {"other": {"outcomes": ["report_sold"]}}}])
def test_to_watch_a_vendors_event_does_not_change_the_goal(shape, goal):
    format, written = SHAPES[shape]
    config = goal | {"defaults": {"reward": "count", "watch": {"tickets": {"outcomes": ["report_disputed"]}}}}
    story = [
        {"type": "outcome", "name": name, "time": "2026-03-05T10:00:00.000Z", "user": "u"}
        for name in ("report_sold", "report_disputed")
    ]
    records, rules = [as_record(written(event)) for event in story], Rules(config)
    sent = route(records, decoder_for(format, rules)(records), format, rules.sources).by_topic["outcomes"]
    page = {"type": "impression", "time": TIME, "visitor": "v", "user": "u", **PAGE}
    # A native outcome counts whether it is watched or not, so to watch one does not take it from the goal.
    for outcomes, reward in ((map(json.loads, sent), 1), (story, 2)):
        pipeline = Pipeline(config)
        pipeline.feed([page, *outcomes])
        pipeline.advance("2030-01-01")
        weights = pipeline.snapshot(PAGE["pool"])
        assert (weights["mean_reward"], weights["watch"]["tickets"]["mean"]) == (reward, 1)


def test_a_watched_name_alone_is_no_goal():
    with pytest.raises(SettingsError, match="name the events that count as use"):
        require_outcomes(["segment"], Rules({"defaults": {"watch": {"tickets": {"outcomes": ["Ticket Opened"]}}}}))
