"""Reads native events."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from stream_app.events.json_lines import JsonLines
from stream_app.events.mapping import Values, id_in, signed
from stream_app.events.native import MALFORMED, OUR_TYPES, Event, Id, Time, Unusable, decode_all, each_event
from stream_app.events.paths import follow
from stream_app.events.spellings import FROM_TEXT
from stream_app.names import loosely
from stream_app.settings.events import EventSettings

# Not strict, so that numbers and booleans may come as text.
decode_native = msgspec.json.Decoder(Event, strict=False).decode


class _WithoutContext(Event, gc=False):
    """For settings that declare no context, where building it would be a tenth of the work of reading."""

    context: None = msgspec.field(default=None, name="$unread")


class _Foreign(msgspec.Struct, gc=False):
    """An event that is not ours may have its own meaning for `value` or `context`."""

    type: str
    time: Time | None = None
    visitor: Id | None = None
    user: Id | None = None
    account: Any = None


def native_decoder(settings: EventSettings, with_context: bool) -> Callable[[Sequence[bytes]], list[Event]]:
    decode = partial(_decode, msgspec.json.Decoder(Event if with_context else _WithoutContext, strict=False))
    if not settings.values:
        return decode
    values = Values(settings)

    def decode_with_values(records: Sequence[bytes]) -> list[Event]:
        events = decode(records)
        named = [at for at, event in enumerate(events) if values[event.name] and not event.valued]
        valued = each_event(lambda at: with_value(events[at], msgspec.json.decode(records[at]), values), named)
        for at, event in zip(named, valued, strict=True):
            events[at] = event
        return events

    return decode_with_values


def _decode(decoder: msgspec.json.Decoder[Any], records: Sequence[bytes]) -> list[Event]:
    if isinstance(records, JsonLines):
        with suppress(*MALFORMED):
            if len(events := decoder.decode_lines(records.text)) == len(records):
                return events
    return decode_all(decoder.decode, records, _leniently)


def with_value(event: Event, fields: object, values: Values) -> Event:
    path, sign = values[event.name] or ("value", 1)
    found = None if path == "value" else follow(path.removeprefix("$."), fields)
    event.value, event.valued = signed(event.value if found is None else found, sign), True
    return event


def _leniently(record: bytes) -> Event | None:
    """For what the decoder refused: an event that is not ours, or a table's row that was exported as JSON."""
    try:
        fields = msgspec.json.decode(record, type=dict[str, Any])
        if isinstance(kind := fields.get("type"), str) and loosely(kind) not in (*OUR_TYPES, ""):
            other = msgspec.convert(fields, _Foreign)
            return Event(kind, time=other.time, visitor=other.visitor, user=other.user, account=id_in(other.account))
        texts = {name: text for name in FROM_TEXT if type(text := fields.get(name)) is str}
        fields |= {name: FROM_TEXT[name](text) if text else None for name, text in texts.items()}
        return msgspec.convert(fields, Event, strict=False)
    except (*MALFORMED, Unusable):
        return None
