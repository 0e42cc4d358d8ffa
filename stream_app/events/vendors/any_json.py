"""Any other JSON, with every field found by a path from the settings."""

from typing import Any

import msgspec

from stream_app.events.mapping import EventMapping, id_in
from stream_app.events.native import OTHER, WRONG_TYPE, Event, Id, Time, Unusable
from stream_app.events.paths import RECORD, first_keys, follow
from stream_app.events.vendors.common import Format, Reader

_TYPES: dict[str, Any] = {
    "name": Id | None,
    "id": Id | None,
    "time": Time | None,
    "visitor": Id | None,
    "user": Id | None,
}


def _reader(mapping: EventMapping) -> Reader:
    paths = [getattr(mapping.settings.json, field).removeprefix(f"{RECORD}.") for field in _TYPES]
    name_path, id_path, time_path, visitor_path, user_path = paths
    types_by_path = dict(zip(paths, _TYPES.values(), strict=True))
    dotted = {path: kind for path, kind in types_by_path.items() if "." in path}
    keys = {key: Any for path in dotted for key in first_keys(path)}
    decode = msgspec.json.Decoder(mapping.properties_type({"account": Any} | keys | types_by_path), strict=False).decode
    fill, types, find_account = mapping.filler(), mapping.types, mapping.account_finder()

    def read(record: bytes) -> Event:
        fields = decode(record)
        if dotted:
            fields |= {path: _typed(path, fields, kind) for path, kind in dotted.items()}
        get = fields.get
        name = get(name_path)
        # A record without a name takes its source's type.
        kind = None if name is None else types[name]
        event = Event(kind, get(id_path), get(time_path), None, get(visitor_path), None, None, get(user_path), name)
        if find_account:
            event.account = find_account(fields, record)
        elif "account" in fields:
            event.account = id_in(fields["account"])
        return event if kind is OTHER else fill(event, fields, record)

    return read


def _typed(path: str, fields: dict[str, Any], kind: Any) -> Any:
    value = follow(path, fields)
    try:
        return value if value is None or type(value) is str else msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Unusable(WRONG_TYPE, f"{error} - at `$.{path}`") from None


FORMAT = Format(_reader, times=(), ids=("account",), fields=())
