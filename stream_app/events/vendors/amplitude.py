"""Amplitude: its export and webhook, and the events of its HTTP API."""

from typing import Any, Generic, TypeVar

import msgspec

from stream_app.events.mapping import EventMapping
from stream_app.events.native import OTHER, Event, Id, Time
from stream_app.events.vendors.common import (
    ZERO_UUID,
    Format,
    Reader,
    account_among,
    junk_ids,
    record_decoder,
    wrong_format,
)

P = TypeVar("P")

_BLOCKED = 'anonymous nil none null n/a na undefined unknown "" {} lmy47d 0 -1'
_JUNK = junk_ids([*_BLOCKED.split(), ZERO_UUID])


class _Record(msgspec.Struct, Generic[P], gc=False, rename={"exported_insert_id": "$insert_id"}):
    event_type: Id | None = None
    device_id: Id | None = None
    user_id: Id | None = None
    event_time: Time | None = None
    time: Time | None = None
    exported_insert_id: Id | None = None
    insert_id: Id | None = None
    uuid: Id | None = None
    user_agent: str | None = None
    groups: Any = None
    event_properties: P | str | list[Any] | None = None


def _reader(mapping: EventMapping) -> Reader:
    decode = record_decoder(_Record, mapping.properties_type())
    fill, types, find_account = mapping.filler(), mapping.types, mapping.account_finder()
    types.update(dict.fromkeys(("$identify", "$groupidentify"), OTHER))

    def read(record: bytes) -> Event:
        row = decode(record)
        name, device, user = row.event_type, row.device_id, row.user_id
        if name is None:
            raise wrong_format("`event_type`")
        event = Event(types[name], None, row.event_time or row.time, None, None if device in _JUNK else device)
        event.user, event.name = None if user in _JUNK else user, name
        if find_account:
            event.account = find_account(row.event_properties, record)
        elif row.groups and name != "$groupidentify":
            event.account = account_among(row.groups)
        if event.type is OTHER:
            return event
        insert_id = row.exported_insert_id or row.insert_id
        event.id, event.user_agent = f"{insert_id} {device}" if insert_id else row.uuid, row.user_agent
        return fill(event, row.event_properties, record)

    return read


FORMAT = Format(
    _reader,
    times=("event_time", "time"),
    ids=("device_id", "user_id", "$insert_id", "insert_id"),
    fields=_Record.__struct_encode_fields__,
    properties="event_properties",
    envelope="events",
)
