"""Splits the body of an HTTP request into records."""

import codecs
import json
import sys
from itertools import islice

import msgspec

from stream_app.events.formats import FORMATS
from stream_app.events.native import MALFORMED
from stream_app.settings.events import FormatName

_decode = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw]).decode


def split_body(body: bytes, name: FormatName, most: int = sys.maxsize - 1) -> list[bytes]:
    """The records of one event, an array, lines of JSON or TSV, or a vendor's batch envelope.

    Never raises: what cannot be split stays a record, for the format to reject with its reason. Of a body with
    over `most` records, only one more than that is returned.
    """
    body = body.removeprefix(codecs.BOM_UTF8)
    if (records := _split_json(body, name, most)) is not None:
        return records
    lines = [line for line in body.splitlines() if line.strip()]
    # One broken document over many lines is one bad record, not many.
    if lines and lines[0].strip() in (b"{", b"[", b"[{"):
        return [body]
    return list(islice((record for line in lines for record in unwrap(line, name, most)), most + 1))


def is_broken_batch(record: bytes, name: FormatName) -> bool:
    """Whether a body that stayed one record is an array or an envelope that could not be split."""
    is_batch = record.lstrip().startswith(b"[") or _may_be_envelope(record, name)
    return is_batch and _split_json(record, name, 0) is None


def unwrap(record: bytes, name: FormatName, most: int = sys.maxsize - 1) -> list[bytes]:
    """The events of a batch envelope. Any other record stands for itself."""
    if not _may_be_envelope(record, name):
        return [record]
    records = _split_json(record, name, most)
    return [record] if records is None else records


def _may_be_envelope(record: bytes, name: FormatName) -> bool:
    key = FORMATS[name].envelope
    return key is not None and f'"{key}"'.encode() in record


def _split_json(body: bytes, name: FormatName, most: int) -> list[bytes] | None:
    try:
        document = _members(body)
        if isinstance(document, list):
            return [bytes(each) for each in document[: most + 1]]
        key = FORMATS[name].envelope
        if key not in document or document.keys() & {"type", "event", "event_type"}:
            return [body.strip()]
        if not isinstance(batch := _members(bytes(document[key])), list):
            return None
        records = [bytes(each) for each in batch[: most + 1]]
        shared = msgspec.json.decode(document.get("context", b"null"))
    except (*MALFORMED, ValueError):
        return None
    # Of the context that Segment's batch shares among its events, we need only the agent.
    agent = shared.get("userAgent") if isinstance(shared, dict) else None
    return [_with_agent(record, agent[:512]) for record in records] if isinstance(agent, str) else records


def _members(text: bytes) -> list[msgspec.Raw] | dict[str, msgspec.Raw]:
    """Python's own reader lets a NaN or half a character through, so that only the event that has it is rejected."""
    try:
        members: list[msgspec.Raw] | dict[str, msgspec.Raw] = _decode(text)
    except msgspec.DecodeError:
        document = json.loads(text.decode(errors="surrogateescape"))
        if isinstance(document, list):
            return [msgspec.Raw(json.dumps(each).encode()) for each in document]
        if not isinstance(document, dict):
            raise
        return {key: msgspec.Raw(json.dumps(each).encode()) for key, each in document.items()}
    return members


def _with_agent(record: bytes, agent: str) -> bytes:
    try:
        event = msgspec.json.decode(record)
        if "event" not in event:
            return record
        return msgspec.json.encode(event | {"context": {"userAgent": agent} | (event.get("context") or {})})
    except (*MALFORMED, TypeError, AttributeError):
        return record
