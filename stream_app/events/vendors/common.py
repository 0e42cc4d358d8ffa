"""What the vendors' readers share."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from stream_app.errors import InputError
from stream_app.events.mapping import EventMapping, id_in
from stream_app.events.native import Event, Id, Time, Unusable, Verdict
from stream_app.events.paths import parsed
from stream_app.times import parse_time

Reader = Callable[[bytes], Event]

BOT = Verdict("excluded", "bot")
ZERO_UUID = "00000000-0000-0000-0000-000000000000"
# What teams call the group that pays, the widest first. A project or a channel is no account.
ACCOUNT_NAMES = ("company", "organization", "organisation", "org", "account", "customer", "tenant", "workspace", "team")
_ACCOUNT_NAME = re.compile(rf"({'|'.join(ACCOUNT_NAMES)})[-_ ]?(id|name)?", re.IGNORECASE | re.ASCII)


class Format(NamedTuple):
    reader: Callable[[EventMapping], Reader]
    times: tuple[str, ...]
    """The fields that hold a time, which a spreadsheet may have spelled its own way."""
    ids: tuple[str, ...]
    """The fields that hold an id, which a data frame or a spreadsheet may have taken for a number."""
    fields: tuple[str, ...]
    """The other fields, by which a table's header is found."""
    properties: str | None = None
    """The field that holds an event's own properties."""
    aliases: tuple[tuple[str, str], ...] = ()
    """A column of the vendor's warehouse tables, and the field that it holds."""
    envelope: str | None = None
    """The key under which an HTTP body holds a batch of events."""


def record_decoder(record_type: Any, properties_type: Any) -> Callable[[bytes | str], Any]:
    """For a record that is generic in its properties. Not strict, so that numbers may come as text."""
    return msgspec.json.Decoder(record_type[properties_type], strict=False).decode


def account_among(groups: Any) -> Id | None:
    """Of an event's groups by type, the one whose type is named like an account."""
    groups = parsed(groups)
    kind = _account_type(*groups) if type(groups) is dict else None
    return None if kind is None else id_in(groups[kind])


@lru_cache(maxsize=256)
def _account_type(*types: str) -> str | None:
    ranks = {kind: ACCOUNT_NAMES.index(match[1].lower()) for kind in types if (match := _ACCOUNT_NAME.fullmatch(kind))}
    return min(sorted(ranks), key=ranks.__getitem__, default=None)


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
