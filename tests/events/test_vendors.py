import json

import pytest

from stream_app.errors import SettingsError
from stream_app.events.formats import decoder_for, likeliest_format, require_outcomes
from stream_app.events.native import Verdict
from stream_app.runners.replay import Replay
from stream_app.settings.rules import Rules
from stream_app.stages.observations import observation_rows
from stream_app.times import parse_time
from tests.events.shapes import BROWSER, SHAPES, as_lines, as_record, ga4, tsv
from tests.events.story import STORY

TIME = "2026-03-04T10:00:00Z"
PAGE = {"pool": "hero", "lines": ["h2"]}


def decoded(format, record, **events):
    rules = Rules({"events": {"outcomes": ["Saved"], **events}})
    (event,) = decoder_for(format, rules)([as_record(record)])
    return event


def who(event):
    return event.type, event.visitor, event.user, event.links


def track(event="Copy Shown", **fields):
    return {"type": "track", "event": event, "anonymousId": "v", "timestamp": TIME, "properties": PAGE, **fields}


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("Report *", "Report Saved", True),
        ("Report *", "My Report Saved", False),
        ("*a*b", "xaxbxb", True),
        ("[Amplitude] Page Viewed", "[Amplitude] Page Viewed", True),
        ("[AB]", "A", False),
        ("v1.0?", "v1x0!", False),
        ("Cre\u0301e\u0301", "Cr\u00e9\u00e9", True),
        ("*a" * 30 + "b", "a" * 200, False),
    ],
)
def test_only_a_star_is_special_in_a_name(pattern, name, matches):
    assert decoded("segment", track(name), outcomes=[pattern]).type == ("outcome" if matches else "other")


def test_the_impression_wins_over_an_outcome_pattern():
    assert decoded("segment", track(), outcomes="*").type == "impression"


def test_a_name_that_a_pool_counts_is_an_outcome():
    rules = Rules({"pools": {"hero": {"outcomes": ["Paid"]}}})
    assert decoder_for("segment", rules)([as_record(track("Paid"))])[0].type == "outcome"
    require_outcomes(["segment"], rules)


def test_settings_under_which_every_reward_is_zero_are_refused():
    with pytest.raises(SettingsError, match=r"events\.outcomes"):
        require_outcomes(["segment"], Rules({}))
    require_outcomes(["segment", "native"], Rules({}))
    with pytest.raises(SettingsError, match="both"):
        Rules({"events": {"impression": "A", "outcomes": ["A"]}})


def test_paths_go_into_objects_lists_json_text_and_the_whole_record():
    properties = {"a.b": {"pool": 7}, "copy": [{"head": "h1"}, '{"rest": "p1 | p2"}'], "arm": {"held": "true"}}
    event = decoded(
        "segment",
        track(properties=properties, context={"device": {"type": "ios"}}),
        pool="a.b.pool",
        lines=["copy.head", "copy.1.rest", "copy.9"],
        holdout="arm.held",
        context={"device": "$.context.device.type"},
    )
    assert (event.pool, event.lines, event.holdout, event.context) == (7, ["h1", "p1", "p2"], True, {"device": "ios"})


def test_context_is_a_property_or_in_an_object():
    rules = Rules({"defaults": {"context": {"device": ["mobile"], "plan": ["free"]}}})
    record = track(properties=PAGE | {"device": "mobile", "context": {"plan": "free"}})
    assert decoder_for("segment", rules)([as_record(record)])[0].context == {"device": "mobile", "plan": "free"}


@pytest.mark.parametrize(("given", "value"), [(0, 0), ("2.5", 2.5), (None, None), (-3, -3), (10**30, 1e30)])
def test_the_value_is_a_number_or_text(given, value):
    assert decoded("segment", track("Saved", properties={"n": given}), value="n").value == value


@pytest.mark.parametrize("properties", [{"lines": [{}]}, {"lines": "[h1"}, {"pool": [1]}, {"holdout": "maybe"}])
def test_a_property_of_the_wrong_type_rejects_our_events_only(properties):
    assert decoded("segment", track(properties=PAGE | properties)).type.reason == "a field has the wrong type"
    assert decoded("segment", track("Clicked", properties=PAGE | properties)).type == "other"


def test_a_foreign_native_event_may_use_our_field_names_its_own_way():
    record = {"type": "click", "value": "big", "context": [], "visitor": "v", "user": "u", "time": TIME}
    assert who(decoded("native", record)) == ("click", "v", "u", True)
    assert decoded("native", record | {"type": "outcome"}).type.fate == "rejected"


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"type": "alias", "previousId": "v", "userId": "u"}, ("link", "v", "u", True)),
        ({"type": "identify", "userId": "u"}, ("other", None, "u", True)),
        ({"type": "identify", "anonymousId": "v", "userId": -1}, ("other", "v", None, True)),
        ({"type": "page", "anonymousId": "v", "userId": "u", "properties": []}, ("other", "v", "u", True)),
        (track(type=None), ("impression", "v", None, True)),
        (track(type="screen"), ("other", "v", None, True)),
        (track(anonymousId="0000", userId="u"), ("impression", None, "u", True)),
    ],
)
def test_segment_identities(record, expected):
    assert who(decoded("segment", record)) == expected


def test_segment_corrects_the_clock_where_the_timestamp_is_missing():
    times = {"originalTimestamp": "2020-01-01T00:00:00Z", "sentAt": "2020-01-01T00:00:02Z", "receivedAt": TIME}
    assert decoded("segment", track(timestamp=None, **times)).time == parse_time(TIME) - 2_000


@pytest.mark.parametrize(
    ("name", "distinct", "properties", "expected"),
    [
        ("Saved", "x", {}, ("outcome", "x", "x", False)),
        ("Saved", "d", {"$device_id": "d"}, ("outcome", "d", None, True)),
        ("Saved", "u", {"$device_id": "d", "$user_id": "u"}, ("outcome", "d", "u", True)),
        ("Saved", "after-reset", {"$device_id": "d", "$is_identified": False}, ("outcome", "after-reset", None, True)),
        ("Saved", "$posthog_cookieless", {}, ("outcome", None, None, False)),
        ("$identify", "u", {"$anon_distinct_id": "a"}, ("link", "a", "u", True)),
        ("$identify", '"guest"', {"$anon_distinct_id": "a"}, ("other", None, None, False)),
        ("$create_alias", "u", {"alias": "a"}, ("link", "a", "u", True)),
        ("$create_alias", "d", {"alias": "u", "$device_id": "d"}, ("link", "d", "u", True)),
    ],
)
def test_posthog_identities(name, distinct, properties, expected):
    assert who(decoded("posthog", {"event": name, "distinct_id": distinct, "properties": properties})) == expected


@pytest.mark.parametrize(
    ("data", "sent_at", "before_now"),
    [
        ({"offset": 1_500}, None, 1_500),
        ({"timestamp": "2020-01-01T00:00:00Z"}, "2020-01-01T00:00:03Z", 3_000),
        ({"timestamp": "2026-03-04T09:59:00Z"}, None, 60_000),
        ({"timestamp": "2026-03-06T00:00:00Z"}, None, 0),
        ({}, None, 0),
    ],
)
def test_posthog_times_of_older_capture_records(data, sent_at, before_now):
    record = {"distinct_id": "x", "now": TIME, "sent_at": sent_at, "data": json.dumps({"event": "Saved", **data})}
    assert decoded("posthog", record).time == parse_time(TIME) - before_now


def test_posthog_webhook_and_bot_flag():
    event = {"event": "Copy Shown", "uuid": "e", "distinct_id": "v", "timestamp": TIME, "properties": PAGE}
    found = decoded("posthog", {"event": event, "person": {"id": "p"}})
    assert (found.type, found.id, found.time, found.visitor, found.lines) == ("impression", "e", TIME, "v", ["h2"])
    assert decoded("posthog", event | {"properties": {"$browser_type": "bot"}}).type == Verdict("excluded", "bot")


@pytest.mark.parametrize(
    ("name", "properties", "expected"),
    [
        ("Saved", {"distinct_id": "$device:d"}, ("outcome", "d", None, True)),
        ("Saved", {"distinct_id": "x"}, ("outcome", "x", "x", False)),
        ("Saved", {"distinct_id": "resolved", "$device_id": "d"}, ("outcome", "d", "resolved", False)),
        ("Saved", {"distinct_id": "<nil>"}, ("outcome", None, None, True)),
        ("$identify", {"$anon_id": "$device:d", "$identified_id": "u"}, ("link", "d", "u", True)),
        ("$create_alias", {"distinct_id": "a", "alias": "u"}, ("link", "a", "u", True)),
        ("$merge", {"$distinct_ids": ["u", "$device:d"]}, ("link", "d", "u", True)),
        ("$merge", {"$distinct_ids": ["u"]}, ("other", None, None, True)),
    ],
)
def test_mixpanel_identities(name, properties, expected):
    assert who(decoded("mixpanel", {"event": name, "properties": properties})) == expected


def test_an_id_is_as_wide_as_the_vendors_own_key_for_duplicates():
    def ids(format, *records):
        return len({decoded(format, record, outcomes="S*").id for record in records})

    mixpanel = [{"event": name, "properties": {"$insert_id": "order-1", "time": 1}} for name in ("Saved", "Sent")]
    amplitude = [{"event_type": "Saved", "insert_id": "1", "device_id": device} for device in "ab"]
    snowplow = [{"event_name": "Saved", "event_id": "e", "event_fingerprint": mark} for mark in "ab"]
    row = ga4({"type": "outcome", "name": "Saved", "time": TIME, "visitor": "v", "value": 1, "user_agent": "x"})
    assert ids("mixpanel", *mixpanel) == ids("amplitude", *amplitude) == ids("snowplow", *snowplow) == 2
    assert ids("ga4", row, row | {"event_params": row["event_params"][::-1]}) == 1
    assert ids("ga4", row, row | {"batch_event_index": "2"}, row | {"event_params": []}) == 3


def test_amplitude_http_events_and_junk():
    event = decoded("amplitude", {"event_type": "Saved", "time": 1772618400000, "device_id": "lmy47d", "user_id": "u"})
    assert (event.time, event.visitor, event.user) == (1772618400000, None, "u")
    assert decoded("amplitude", {"event_type": "$identify"}, outcomes="*").type == "other"


def entities(schema, data):
    return json.dumps({"data": [{"schema": f"iglu:{schema}/jsonschema/1-0-2", "data": data}]})


def test_snowplow_structured_events_entities_and_mobile_ids():
    session = entities("com.snowplowanalytics.snowplow/client_session", {"userId": "phone"})
    cells = {3: "2026-03-04 10:00:00", 5: "struct", 54: "Copy Shown", 56: "h1|p2", 122: session, 126: "event"}
    record = tsv(cells | {52: entities("com.example/pageInfo", {"pool": "hero"}), 18: "DE"})
    paths = {"pool": "$.contexts_com_example_page_info_1.pool", "lines": "se_property"}
    for written in (record, record.rstrip("\t")):
        event = decoded("snowplow", written, **paths, context={"country": "$.geo_country"})
        assert (event.visitor, event.pool, event.lines) == ("phone", "hero", ["h1", "p2"])
        assert event.context == {"country": "DE"}


def test_snowplow_flags_count_for_browsers_and_not_for_servers():
    cells = {5: "unstruct", 12: "u", 122: entities("nl.basjes/yauaa_context", {"deviceClass": "Robot"}), 126: "Saved"}
    assert decoded("snowplow", tsv(cells | {1: "web", 77: BROWSER})).type.fate == "excluded"
    assert decoded("snowplow", tsv(cells | {1: "srv", 77: "python-requests/2.32"})).type == "outcome"


def test_any_json_by_paths():
    fields = {"name": "what.kind", "time": "at", "visitor": "who.cookie", "user": "$.who.account"}
    record = {"what": {"kind": "Saved", "amount": "3"}, "at": 1772618400, "who": {"cookie": "v", "account": 42}}
    event = decoded("json", record, json=fields, value="what.amount")
    assert (*who(event), event.time, event.value) == ("outcome", "v", 42, True, 1772618400, 3)
    assert "$.who.cookie" in decoded("json", record | {"who": {"cookie": []}}, json=fields).type.detail
    assert decoded("json", PAGE | {"visitor": "v"}).type is None


@pytest.mark.parametrize("shape", SHAPES)
def test_each_format_is_recognised(shape):
    expected = {"rudderstack": "segment"}.get(SHAPES[shape][0], SHAPES[shape][0])
    assert likeliest_format(as_lines(STORY, shape).splitlines(), Rules({})) == expected


@pytest.mark.parametrize("pair", [("a", "u"), ("u", "a")])
@pytest.mark.parametrize("outcome_by", ["a", "u"])
def test_a_posthog_servers_alias_leaves_one_trial_of_a_person_who_comes_back_signed_in(pair, outcome_by):
    story = [
        ("Copy Shown", "a", PAGE),
        ("$create_alias", pair[0], {"alias": pair[1]}),
        ("Copy Shown", "u", PAGE | {"lines": ["h1"], "$is_identified": True}),
        ("Saved", outcome_by, {}),
    ]
    replay = Replay(Rules({"events": {"outcomes": ["Saved"]}}), (windows := []).append)
    for day, (name, distinct, properties) in enumerate(story, 1):
        record = {"event": name, "distinct_id": distinct, "timestamp": f"2026-03-0{day}", "properties": properties}
        assert not replay.add(replay.intake.decode([as_record(record)], "posthog"))
    replay.finish(parse_time("2026-06-01"))
    assert [(row["lines"], row["reward"]) for each in windows for row in observation_rows(each)] == [(["h2"], 1)]
