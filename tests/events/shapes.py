"""A native event, written as each vendor would deliver it."""

import json
from datetime import datetime
from functools import partial

BROWSER = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0 Safari/537.36"
CRAWLER = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
SETTINGS = '[events]\noutcomes = ["report_*"]\nvalue = "rows"\n'


def name_of(event):
    return {"impression": "copy_shown", "link": "signed_up"}.get(event["type"]) or event["name"]


def properties_of(event):
    if event["type"] == "impression":
        sampled = {key: event[key] for key in ("holdout", "version", "propensities") if key in event}
        return {"pool": event["pool"], "lines": event["lines"], **sampled, **event.get("context", {})}
    return {"rows": event["value"]} if "value" in event else {}


def agent_property(event):
    """For the vendors whose exports have no place for it."""
    return {"user_agent": event["user_agent"]} if "user_agent" in event else {}


def spaced(event):
    return event["time"].replace("T", " ").removesuffix("Z")


def milliseconds(event):
    return round(datetime.fromisoformat(event["time"]).timestamp() * 1000)


def segment(event):
    call = {"type": "identify", "traits": {"plan": "trial"}}
    if event["type"] != "link":
        call = {"type": "track", "event": name_of(event), "properties": properties_of(event)}
    return {
        **call,
        "messageId": event.get("id"),
        "anonymousId": event.get("visitor"),
        "userId": event.get("user"),
        "timestamp": event["time"],
        "receivedAt": event["time"],
        "context": {"userAgent": event.get("user_agent", BROWSER), "library": {"name": "analytics.js"}},
    }


def rudderstack(event):
    flagged = event.get("user_agent") == CRAWLER
    return segment(event) | {"context": {"userAgent": BROWSER, "isBot": flagged}, "channel": "web"}


def posthog_export(event):
    visitor, user = event.get("visitor"), event.get("user")
    name, properties = name_of(event), properties_of(event)
    if visitor:
        properties |= {"$device_id": visitor, "$is_identified": bool(user), "$user_id": user}
        properties |= {"$raw_user_agent": event.get("user_agent", BROWSER)}
    if event["type"] == "link":
        name, properties = "$identify", properties | {"$anon_distinct_id": visitor}
    return {
        "uuid": event.get("id"),
        "event": name,
        "distinct_id": user or visitor,
        "timestamp": event["time"],
        "properties": properties,
    }


def posthog_clickhouse(event):
    row = posthog_export(event)
    return row | {"team_id": 3, "timestamp": spaced(event) + "000", "properties": json.dumps(row["properties"])}


def posthog_capture(event):
    row = posthog_export(event)
    data = json.dumps({"event": row["event"], "properties": row.pop("properties")})
    return row | {"token": "phc_test", "now": event["time"], "data": data}


def snowplow_json(event):
    return {
        "app_id": "site",
        "platform": "web",
        "event": "unstruct",
        "event_name": name_of(event),
        "event_id": event.get("id"),
        "domain_userid": event.get("visitor"),
        "user_id": event.get("user"),
        "collector_tstamp": event["time"],
        "derived_tstamp": event["time"],
        "useragent": BROWSER,
        f"unstruct_event_com_example_{name_of(event)}_1": properties_of(event),
        "contexts_com_iab_snowplow_spiders_and_robots_1": [{"spiderOrRobot": event.get("user_agent") == CRAWLER}],
    }


def snowplow_tsv(event):
    data = {"schema": f"iglu:com.example/{name_of(event)}/jsonschema/1-0-0", "data": properties_of(event)}
    flag = {"bot": event.get("user_agent") == CRAWLER}
    entity = {"schema": "iglu:com.snowplowanalytics.snowplow/bot_detection/jsonschema/1-0-1", "data": flag}
    wrapper = "iglu:com.snowplowanalytics.snowplow/{}/jsonschema/1-0-0"
    return tsv(
        {
            0: "site",
            1: "web",
            3: spaced(event),
            5: "unstruct",
            6: event.get("id"),
            12: event.get("user"),
            15: event.get("visitor"),
            58: json.dumps({"schema": wrapper.format("unstruct_event"), "data": data}),
            77: BROWSER,
            122: json.dumps({"schema": wrapper.format("contexts"), "data": [entity]}),
            124: spaced(event),
            126: name_of(event),
        }
    )


def tsv(cells):
    return "\t".join(cells.get(at) or "" for at in range(131))


def amplitude(event):
    return {
        "event_type": name_of(event),
        "$insert_id": event.get("id"),
        "event_id": 14,
        "device_id": event.get("visitor"),
        "user_id": event.get("user"),
        "amplitude_id": 880011,
        "event_time": spaced(event) + "000",
        "server_upload_time": spaced(event) + "000",
        "event_properties": properties_of(event) | agent_property(event),
    }


def mixpanel(event):
    visitor, user = event.get("visitor"), event.get("user")
    own = {"time": milliseconds(event), "distinct_id": user or f"$device:{visitor}", "$insert_id": event.get("id")}
    if visitor:
        own |= {"$device_id": visitor, "$user_id": user}
    return {"event": name_of(event), "properties": own | properties_of(event) | agent_property(event)}


def mixpanel_table(event):
    properties = mixpanel(event)["properties"]
    own = ("time", "distinct_id", "$device_id", "$user_id", "$insert_id")
    columns = {key.lstrip("$"): properties.pop(key, None) for key in own}
    return {"event_name": name_of(event), **columns, "properties": properties}


def ga4(event):
    def typed(value):
        if isinstance(value, list | bool):
            return {"string_value": "|".join(map(str, value)) if isinstance(value, list) else str(value).lower()}
        kind = {str: "string_value", int: "int_value", float: "double_value"}[type(value)]
        return {kind: str(value) if kind == "int_value" else value}

    properties = properties_of(event) | agent_property(event)
    return {
        "event_date": event["time"][:10].replace("-", ""),
        "event_timestamp": str(milliseconds(event) * 1000),
        "event_name": name_of(event),
        "user_pseudo_id": event.get("visitor"),
        "user_id": event.get("user"),
        "stream_id": "7001",
        "event_params": [{"key": key, "value": typed(value)} for key, value in properties.items()],
    }


def any_json(event):
    ids = {key: event.get(key) for key in ("id", "time", "visitor", "user")}
    return {"event": name_of(event), **ids, **properties_of(event), **agent_property(event)}


SHAPES = {
    "native": ("native", dict),
    "segment": ("segment", segment),
    "rudderstack": ("rudderstack", rudderstack),
    "posthog capture": ("posthog", posthog_capture),
    "posthog clickhouse": ("posthog", posthog_clickhouse),
    "posthog export": ("posthog", posthog_export),
    "snowplow tsv": ("snowplow", snowplow_tsv),
    "snowplow json": ("snowplow", snowplow_json),
    "amplitude": ("amplitude", amplitude),
    "mixpanel": ("mixpanel", mixpanel),
    "mixpanel table": ("mixpanel", mixpanel_table),
    "ga4": ("ga4", ga4),
    "json": ("json", any_json),
}
_compact = partial(json.dumps, separators=(",", ":"), ensure_ascii=False)


def as_record(written):
    return (written if isinstance(written, str) else _compact(written)).encode()


def as_lines(events, shape="native"):
    return b"".join(as_record(SHAPES[shape][1](event)) + b"\n" for event in events)
