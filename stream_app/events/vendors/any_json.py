"""Any other JSON, with every field found by a path from the settings."""

from typing import Any

import msgspec

from stream_app.events.mapping import EventMapping
from stream_app.events.native import OTHER, Event
from stream_app.events.paths import RECORD, first_keys, getter
from stream_app.events.vendors.common import Format, Reader


def _reader(mapping: EventMapping) -> Reader:
    paths = {
        field: path.removeprefix(f"{RECORD}.") for field, path in msgspec.structs.asdict(mapping.settings.json).items()
    }
    getters = [(field, getter(path)) for field, path in paths.items()]
    keys = {key: Any for path in paths.values() for key in first_keys(path)}
    decode = msgspec.json.Decoder(mapping.properties_type(keys)).decode

    def read(record: bytes) -> Event:
        fields = decode(record)
        event = msgspec.convert({field: get(fields) for field, get in getters}, Event, strict=False)
        # A record without a name takes its source's type.
        event.type = None if event.name is None else mapping.types[event.name]
        return event if event.type is OTHER else mapping.fill(event, fields, record)

    return read


FORMAT = Format(_reader, times=(), fields=())
