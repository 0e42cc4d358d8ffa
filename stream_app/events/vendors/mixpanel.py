"""Mixpanel: its raw export and tracking calls, and the tables of its data pipelines."""

import re
from typing import Any, Generic, TypeVar

import msgspec

from stream_app.events.mapping import EventMapping, id_in, properties_reader
from stream_app.events.native import OTHER, Event, Id, Time
from stream_app.events.vendors.common import ZERO_UUID, Format, Reader, junk_ids, record_decoder, wrong_format

P = TypeVar("P")

_BLOCKED = "anon anonymous nil none null n/a na undefined unknown <nil> 0 -1 true false [] {}"
_JUNK = junk_ids([*_BLOCKED.split(), ZERO_UUID])
_DEVICE = "$device:"
_GENERATED = re.compile(r"\$device:.*|[0-9A-Fa-f]{8,}(-[0-9A-Fa-f]+){4}")
_LINKS = {"$identify", "$create_alias", "$merge"}
_IDS = ("distinct_id", "$distinct_id_before_identity", "$device_id", "$user_id", "$insert_id")
# A group is a plain property, under a key that each project chooses. Mixpanel's docs and SDKs use these.
_GROUP_KEYS = ("$company_id", "company_id", "organization_id", "account_id")
_PROPERTIES: dict[str, Any] = {
    **dict.fromkeys((*_IDS, "$anon_id", "$anon_distinct_id", "$identified_id"), Id | None),
    **dict.fromkeys(("alias", "$distinct_ids", *_GROUP_KEYS), Any),
    "time": Time | None,
}


class _Record(msgspec.Struct, Generic[P], gc=False):
    event: Id | None = None
    properties: P | str | list[Any] | None = None
    # A pipeline's table has these beside the properties.
    event_name: Id | None = None
    time: Time | None = None
    distinct_id: Id | None = None
    device_id: Id | None = None
    user_id: Id | None = None
    insert_id: Id | None = None


def _reader(mapping: EventMapping) -> Reader:
    properties_type = mapping.properties_type(_PROPERTIES)
    decode = record_decoder(_Record, properties_type)
    properties_of, fill, types = properties_reader(properties_type), mapping.filler(), mapping.types
    find_account = mapping.account_finder()

    def read(record: bytes) -> Event:
        row = decode(record)
        name = row.event or row.event_name
        if name is None:
            raise wrong_format("`event`")
        properties: Any = row.properties
        if type(properties) is not dict:
            properties = properties_of(properties)
        get = properties.get
        kind, device, user = types[name], get("$device_id") or row.device_id, get("$user_id") or row.user_id
        if find_account:
            account = find_account(properties, record)
        else:
            account = None if properties.keys().isdisjoint(_GROUP_KEYS) else _account(properties)
        if kind is OTHER and user is None and account is None and name not in _LINKS:
            return Event(OTHER, None, row.time or get("time"), None, device or get("distinct_id"), name=name)
        distinct = get("$distinct_id_before_identity") or get("distinct_id") or row.distinct_id
        if name in _LINKS:
            first, second = _linked(name, distinct, properties)
            kind, device, user = ("link", first, second) if first and second else (OTHER, device, user)
        if type(distinct) is str and distinct[:8] == _DEVICE:
            device, distinct = device or distinct, None
        if device in _JUNK:
            device = None
        elif type(device) is str:
            device = device.removeprefix(_DEVICE)
        event = Event(kind, None, row.time or get("time"), None, device, name=name, account=account)
        if user is not None and user not in _JUNK:
            event.user = user
        elif distinct is not None and distinct != device and distinct not in _JUNK:
            # A server's `distinct_id` may be either id, and an export may have filled it in long after the event.
            event.visitor, event.user, event.links = device or distinct, distinct, False
        if kind is OTHER or kind == "link":
            # An alias and a merge have no direction, unless just one id was made up by an SDK.
            event.either_way = kind == "link" and name != "$identify" and _is_made_up(first) == _is_made_up(second)
            return event
        if kind == "outcome" and (insert_id := get("$insert_id") or row.insert_id) and insert_id not in _JUNK:
            event.id = f"{insert_id} {event.time} {name}"
        return fill(event, properties, record)

    return read


def _linked(name: Id, distinct: Id | None, properties: dict[str, Any]) -> list[Id | None]:
    """The visitor and the user that an event of the original ID merge joins."""
    get = properties.get
    if name == "$identify":
        pair = [get("$anon_id") or get("$anon_distinct_id"), get("$identified_id") or distinct]
    elif name == "$create_alias":
        pair = [distinct, get("alias")]
    else:
        ids = get("$distinct_ids")
        pair = ids if type(ids) is list and len(ids) == 2 else [None, None]
    pair = [each if type(each) in (str, int) and each not in _JUNK else None for each in pair]
    return pair if name == "$identify" else sorted(pair, key=_is_made_up, reverse=True)


def _is_made_up(id: Id | None) -> bool:
    return bool(_GENERATED.fullmatch(str(id)))


def _account(properties: dict[str, Any]) -> Id | None:
    return next(filter(None, map(id_in, map(properties.get, _GROUP_KEYS))), None)


FORMAT = Format(
    _reader,
    times=("time", "properties.time"),
    ids=("distinct_id", "device_id", "user_id", *(f"properties.{name}" for name in (*_IDS, *_GROUP_KEYS))),
    fields=(*_Record.__struct_fields__, *(f"properties.{name}" for name in _PROPERTIES)),
    properties="properties",
)
