"""What the vendors' readers share."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from stream_app.errors import InputError
from stream_app.events.mapping import EventMapping
from stream_app.events.native import Event, Id, Time, Unusable, Verdict, dismissed
from stream_app.times import parse_time

Reader = Callable[[bytes], Event]

BOT = dismissed(Verdict("excluded", "bot"))
ZERO_UUID = "00000000-0000-0000-0000-000000000000"


class Format(NamedTuple):
    reader: Callable[[EventMapping], Reader]
    times: tuple[str, ...]
    """The fields that hold a time, which a spreadsheet may have spelled its own way."""
    fields: tuple[str, ...]
    """The other fields, by which a table's header is found."""
    envelope: str | None = None
    """The key under which an HTTP body holds a batch of events."""


def record_decoder(record_type: Any, properties_type: Any) -> Callable[[bytes | str], Any]:
    """For a record that is generic in its properties. Not strict, so that numbers may come as text."""
    return msgspec.json.Decoder(record_type[properties_type], strict=False).decode


def wrong_format(lacking: str) -> Unusable:
    return Unusable("not in this format", f"it has no {lacking}")


def junk_ids(words: Iterable[str]) -> frozenset[Id]:
    """With their usual spellings, so that a reader needs only one look-up."""
    spellings = {form for word in ("", *words) for form in (word, word.lower(), word.upper(), word.capitalize())}
    return frozenset({*spellings, *(int(word) for word in spellings if word in ("0", "-1"))})


def milliseconds(time: Time) -> int:
    try:
        return parse_time(time)
    except InputError as error:
        raise Unusable("no valid time", str(error)) from None


def corrected(time: Time | None, sent: Time | None, received: Time | None) -> Time | None:
    """A device's time, less the error of its clock, which shows between sending and receiving."""
    if time and sent and received:
        return milliseconds(time) + milliseconds(received) - milliseconds(sent)
    return time or received
