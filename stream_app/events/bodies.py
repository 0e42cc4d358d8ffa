"""Splits the body of an HTTP request into records."""

import codecs
from typing import Any

import msgspec

from stream_app.events.formats import FORMATS
from stream_app.settings.events import FormatName

_decode = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw]).decode
_decode_batch = msgspec.json.Decoder(list[msgspec.Raw]).decode
_MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError)


def split_body(body: bytes, name: FormatName) -> list[bytes]:
    """The records of one event, an array, lines of JSON or TSV, or a vendor's batch envelope.

    Never raises: what cannot be split stays a record, for the format to reject with its reason.
    """
    body = body.removeprefix(codecs.BOM_UTF8)
    if (records := _split_json(body, name)) is not None:
        return records
    lines = [line for line in body.splitlines() if line.strip()]
    # One broken document over many lines is one bad record, not many.
    if lines and lines[0].strip() in (b"{", b"[", b"[{"):
        return [body]
    return [record for line in lines for record in unwrap(line, name)]


def unwrap(record: bytes, name: FormatName) -> list[bytes]:
    """The events of a batch envelope. Any other record stands for itself."""
    key = FORMATS[name].envelope
    if key is None or f'"{key}"'.encode() not in record:
        return [record]
    records = _split_json(record, name)
    return [record] if records is None else records


def _split_json(body: bytes, name: FormatName) -> list[bytes] | None:
    try:
        document = _decode(body)
        if isinstance(document, list):
            return [bytes(each) for each in document]
        key = FORMATS[name].envelope
        if key not in document or document.keys() & {"type", "event", "event_type"}:
            return [body.strip()]
        records = [bytes(each) for each in _decode_batch(document[key])]
        shared = msgspec.json.decode(document.get("context", b"null"))
    except _MALFORMED:
        return None
    # Of the context that Segment's batch shares among its events, we need only the agent.
    agent = shared.get("userAgent") if isinstance(shared, dict) else None
    return [_with_agent(record, agent) for record in records] if agent and len(str(agent)) < 1_024 else records


def _with_agent(record: bytes, agent: Any) -> bytes:
    try:
        event = msgspec.json.decode(record)
        return msgspec.json.encode(event | {"context": {"userAgent": agent} | (event.get("context") or {})})
    except (*_MALFORMED, TypeError, AttributeError):
        return record
