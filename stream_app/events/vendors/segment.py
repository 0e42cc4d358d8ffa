"""Segment, and RudderStack, which has the same messages and adds a flag for bots."""

from typing import Any, Generic, TypeVar

import msgspec

from stream_app.events.mapping import EventMapping, id_in
from stream_app.events.native import OTHER, OUR_TYPES, Event, Id, Time, Verdict, dismissed
from stream_app.events.spellings import is_true
from stream_app.events.vendors.common import BOT, Format, Reader, corrected, junk_ids, record_decoder, wrong_format

P = TypeVar("P")

_JUNK = junk_ids(["-1", *("0" * size for size in range(1, 41)), *("-" * size for size in range(1, 9)), "0000-0000"])
_NOT_TRACK = {"identify", "alias", "page", "screen", "group", *OUR_TYPES}
# The write key is public, and reaches every source, so no record that intake reads may erase anyone.
_NOT_ERASED = Verdict(
    "rejected",
    "a deletion request that was not carried out",
    "post it to /events with http.erase_key and a real id, or run `stream-app forget`",
)


class _Context(msgspec.Struct, gc=False, rename="camel"):
    user_agent: Any = None
    is_bot: Any = None
    group_id: Any = None


class _Message(msgspec.Struct, Generic[P], gc=False, rename="camel"):
    type: str | None = None
    event: Id | None = None
    message_id: Id | None = None
    anonymous_id: Id | None = None
    user_id: Id | None = None
    previous_id: Id | None = None
    group_id: Any = None
    timestamp: Time | None = None
    original_timestamp: Time | None = None
    sent_at: Time | None = None
    received_at: Time | None = None
    properties: P | str | list[Any] | None = None
    context: _Context | str | list[Any] | None = None


def _reader(mapping: EventMapping) -> Reader:
    decode = record_decoder(_Message, mapping.properties_type())
    fill, types, find_account = mapping.filler(), mapping.types, mapping.account_finder()

    def read(record: bytes) -> Event:
        message = decode(record)
        call, name, visitor, user = message.type, message.event, message.anonymous_id, message.user_id
        if call is None and name is None and (user is not None or visitor is not None):
            # A warehouse has a table for each call, with no `type`.
            call = "group" if message.group_id else "alias" if message.previous_id else "identify" if user else "page"
        if call == "delete":
            return dismissed(_NOT_ERASED)
        if call == "alias":
            visitor = message.previous_id or visitor
        if visitor in _JUNK:
            visitor = None
        if user in _JUNK:
            user = None
        if call == "track" or (name is not None and call not in _NOT_TRACK):
            kind = types[name]
        elif call is None or call in OUR_TYPES:
            raise wrong_format("`type` such as track or identify")
        else:
            kind, name = "link" if call in ("identify", "alias") and visitor and user else OTHER, call
        time = message.timestamp or corrected(message.original_timestamp, message.sent_at, message.received_at)
        event = Event(kind, message.message_id, time, visitor=visitor, user=user, name=name)
        context = message.context
        if type(context) is str:
            context = _context_in(context)
        if find_account:
            event.account = find_account(message.properties, record)
        elif (group := message.group_id or (context.group_id if type(context) is _Context else None)) is not None:
            event.account = None if (account := id_in(group)) in _JUNK else account
        if kind is OTHER or kind == "link":
            return event
        if type(context) is _Context:
            if context.is_bot and is_true(context.is_bot):
                return dismissed(BOT, name)
            if type(context.user_agent) is str:
                event.user_agent = context.user_agent
        return fill(event, message.properties, record)

    return read


def _context_in(text: str) -> _Context | None:
    return _decode_context(text) if text.startswith("{") else None


_decode_context = msgspec.json.Decoder(_Context).decode

FORMAT = Format(
    _reader,
    times=("timestamp", "originalTimestamp", "sentAt", "receivedAt"),
    ids=("messageId", "anonymousId", "userId", "previousId", "groupId", "context.groupId"),
    properties="properties",
    aliases=(("id", "messageId"),),
    fields=(*_Message.__struct_encode_fields__, "context.userAgent", "context.isBot"),
    envelope="batch",
)
