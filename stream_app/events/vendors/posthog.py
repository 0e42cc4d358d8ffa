"""PostHog: its capture topic, its ClickHouse topic, its exports and its webhook."""

from typing import Any, Generic, TypeVar

import msgspec

from stream_app.events.mapping import EventMapping, properties_reader
from stream_app.events.native import OTHER, Event, Id, Time, dismissed
from stream_app.events.spellings import is_true
from stream_app.events.vendors.common import (
    BOT,
    Format,
    Reader,
    account_among,
    corrected,
    junk_ids,
    milliseconds,
    record_decoder,
    wrong_format,
)
from stream_app.times import HOUR

P = TypeVar("P")

_BLOCKED = "anonymous guest distinctid distinct_id id not_authenticated email undefined true false NaN none null 0"
_JUNK = junk_ids(
    quote + word + quote
    # Every cookieless visitor has the same stand-in until PostHog's own ingestion replaces it.
    for word in (*_BLOCKED.split(), "distinctId", "[object Object]", "$posthog_cookieless", "")
    for quote in ("", "'", '"')
)
_LINKED_BY = {"$identify": "$anon_distinct_id", "$create_alias": "alias", "$merge_dangerously": "alias"}
_PROPERTIES: dict[str, Any] = {
    **dict.fromkeys(("distinct_id", "$device_id", "$user_id", "$anon_distinct_id"), Id | None),
    **dict.fromkeys(("alias", "$is_identified", "$browser_type", "$raw_user_agent", "$groups"), Any),
}


class _Event(msgspec.Struct, Generic[P], gc=False):
    event: Id | None = None
    uuid: Id | None = None
    distinct_id: Id | None = None
    timestamp: Time | None = None
    properties: P | str | list[Any] | None = None
    offset: float | None = None


class _Record(_Event[P], gc=False):
    event: Id | _Event[P] | None = None  # type: ignore[assignment]
    """The webhook puts the whole event here."""
    data: str | _Event[P] | None = None
    """The capture topic puts it here, as the SDK sent it."""
    now: Time | None = None
    sent_at: Time | None = None


def _reader(mapping: EventMapping) -> Reader:
    properties_type = mapping.properties_type(_PROPERTIES)
    decode = record_decoder(_Record, properties_type)
    decode_data = record_decoder(_Event, properties_type)
    properties_of, fill, types = properties_reader(properties_type), mapping.filler(), mapping.types
    find_account = mapping.account_finder()

    def read(record: bytes) -> Event:
        outer = decode(record)
        inner: Any = outer.data or (outer.event if type(outer.event) is _Event else outer)
        if type(inner) is str:
            inner = decode_data(inner)
        name: Any = inner.event or outer.event
        if name is None or type(name) is _Event:
            raise wrong_format("`event`")
        properties = properties_of(inner.properties)
        time = outer.timestamp or _captured(outer, inner)
        event = Event(types[name], outer.uuid or inner.uuid, time, name=name)
        _identify(event, outer.distinct_id or inner.distinct_id or properties.get("distinct_id"), properties)
        if find_account:
            event.account = find_account(properties, record)
        elif groups := properties.get("$groups"):
            event.account = account_among(groups)
        if event.type is OTHER or event.type == "link":
            return event
        if properties.get("$browser_type") == "bot":
            return dismissed(BOT, name)
        if type(agent := properties.get("$raw_user_agent")) is str:
            event.user_agent = agent
        return fill(event, properties, record)

    return read


def _captured(outer: _Record[Any], inner: _Event[Any]) -> Time | None:
    """The time of a record from before capture began to work it out, by capture's own rules."""
    if not outer.now:
        return inner.timestamp
    now = milliseconds(outer.now)
    if inner.offset is not None and abs(inner.offset) < now:
        time = now - int(inner.offset)
    else:
        time = milliseconds(corrected(inner.timestamp, outer.sent_at, now) or now)
    return now if time > now + 23 * HOUR else time


def _identify(event: Event, distinct: Id | None, properties: dict[str, Any]) -> None:
    """`distinct_id` is the visitor before login and the user after it. Only client SDKs say which."""
    device, user = properties.get("$device_id"), properties.get("$user_id")
    identified = properties.get("$is_identified")
    if identified is None and (device is not None or user is not None):
        identified = distinct == user or distinct != device
    anonymous = identified is False or (identified is not True and is_true(identified) is False)
    if distinct in _JUNK:
        distinct = None
    if event.name in _LINKED_BY:
        other = properties.get(_LINKED_BY[event.name])
        if type(other) in (str, int) and other not in _JUNK and distinct is not None and other != distinct:
            # An anonymous browser that calls `alias` gives the user's id as the alias.
            backwards = anonymous and event.name != "$identify"
            event.visitor, event.user = (distinct, other) if backwards else (other, distinct)
            # A server may name the two ids of an alias or a merge in either order.
            event.type, event.either_way = "link", identified is None and event.name != "$identify"
            # A server does not say that the `distinct_id` of its impression is a user's.
            event.user_visits = not event.either_way
            return
        event.type = OTHER
    if anonymous:
        event.visitor = distinct
    elif identified is not None:
        event.visitor, event.user = None if device in _JUNK else device, distinct
    else:
        event.visitor = event.user = distinct
        event.links = False


FORMAT = Format(
    _reader,
    times=("timestamp", "now", "sent_at"),
    ids=("uuid", "distinct_id", "properties.$device_id", "properties.$user_id", "properties.$anon_distinct_id"),
    fields=(*_Record.__struct_fields__, *(f"properties.{name}" for name in _PROPERTIES)),
    properties="properties",
    envelope="batch",
)
