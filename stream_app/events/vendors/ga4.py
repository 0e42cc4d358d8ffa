"""Google Analytics 4: rows of its BigQuery export."""

from typing import Any

import msgspec

from stream_app.events.mapping import EventMapping
from stream_app.events.native import OTHER, Event, Id, Time
from stream_app.events.vendors.common import Format, Reader, junk_ids, wrong_format

_JUNK = junk_ids(["(not set)"])


class _Value(msgspec.Struct, gc=False):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    float_value: float | None = None


class _Parameter(msgspec.Struct, gc=False):
    key: str
    value: _Value | None = None


class _Row(msgspec.Struct, gc=False):
    event_name: Id | None = None
    event_timestamp: Time | None = None
    user_pseudo_id: Id | None = None
    user_id: Id | None = None
    batch_event_index: Id | None = None
    event_params: msgspec.Raw = msgspec.Raw(b"null")


# Not strict, since BigQuery's JSON extracts put integers in quotes.
_decode = msgspec.json.Decoder(_Row, strict=False).decode
_decode_parameters = msgspec.json.Decoder(list[_Parameter] | str | None, strict=False).decode


def _reader(mapping: EventMapping) -> Reader:
    fill, types, find_account = mapping.filler(_whole), mapping.types, mapping.account_finder(_whole)

    def read(record: bytes) -> Event:
        row = _decode(record)
        name, visitor, user = row.event_name, row.user_pseudo_id, row.user_id
        if name is None:
            raise wrong_format("`event_name`")
        time = int(text) if type(text := row.event_timestamp) is str and text.isdecimal() and len(text) < 19 else text
        event = Event(types[name], None, time, None, None if visitor in _JUNK else visitor)
        event.user, event.name = None if user in _JUNK else user, name
        if find_account:
            event.account = find_account(_properties(row.event_params), record)
        if event.type is OTHER:
            return event
        properties = _properties(row.event_params)
        if event.type == "outcome":
            # Rows have no id, and those sent together share a time, so only one that is all the same is a duplicate.
            parameters = msgspec.json.encode(properties, order="sorted").decode()
            event.id = f"{event.time} {visitor} {name} {row.batch_event_index} {parameters}"
        return fill(event, properties, record)

    return read


def _properties(parameters: msgspec.Raw | bytes) -> dict[str, Any]:
    listed = _decode_parameters(parameters)
    if type(listed) is str:
        return _properties(listed.encode())
    properties: dict[str, Any] = {}
    for parameter in listed or ():
        if (value := parameter.value) is None:
            continue
        if value.string_value is not None:
            properties[parameter.key] = value.string_value
        elif value.int_value is not None:
            properties[parameter.key] = value.int_value
        else:
            properties[parameter.key] = value.float_value if value.double_value is None else value.double_value
    return properties


def _whole(record: bytes) -> dict[str, Any]:
    """With the user's properties by key, as the event's are."""
    row: dict[str, Any] = msgspec.json.decode(record)
    return row | {"user_properties": _properties(msgspec.json.encode(row.get("user_properties")))}


FORMAT = Format(_reader, times=("event_timestamp",), ids=("user_id",), fields=_Row.__struct_fields__)
