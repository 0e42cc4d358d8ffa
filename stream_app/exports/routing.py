"""Which source topic each record of a file belongs on, and in what form."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec

from stream_app import limits
from stream_app.errors import InputError
from stream_app.events.formats import FORMATS
from stream_app.events.native import OTHER, Event, Verdict
from stream_app.exports.files import Slice
from stream_app.settings.events import FormatName, Source
from stream_app.settings.rules import Rules

UNTYPED = Verdict("rejected", "no type", "pass --type, or name the file after its source's topic")
_TOO_LARGE = Verdict("rejected", f"over the {limits.OUTPUT_BYTES:,} bytes that fit in a Kafka record")


@dataclass
class Routed:
    by_place: dict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    """A place is a topic, or an address to post to."""
    unsent: list[tuple[int, Verdict]] = field(default_factory=list)
    """Bad records that no topic can take, by index."""
    left_out: Counter[str] = field(default_factory=Counter)
    """What translation showed to be of no use, by reason."""


def sources_for(format: FormatName, rules: Rules) -> list[Source]:
    """Those that read this format, or else the native ones, for which the events are translated."""
    for wanted in (FORMATS[format], FORMATS["native"]):
        if sources := [source for source in rules.sources if FORMATS[source.format] is wanted]:
            return sources
    expected = " and ".join(dict.fromkeys(source.format for source in rules.sources))
    raise InputError(f'the sources read {expected}, not {format}; add one with format = "{format}" to [[sources]]')


def route(piece: Slice, rules: Rules) -> Routed:
    sources = sorted(sources_for(piece.format, rules), key=lambda source: source.topic != piece.topic)
    translating = FORMATS[sources[0].format] is not FORMATS[piece.format]
    by_type: dict[object, Source] = {source.type: source for source in reversed(sources)}
    fallback = by_type.get(None, sources[0])
    routed = Routed()
    for index, (record, event) in enumerate(zip(piece.records, piece.events, strict=True)):
        kind = event.type or piece.implied_type
        source = by_type.get(kind, fallback)
        form: bytes | Verdict = record.rstrip(b"\n")
        if kind is None:
            form = UNTYPED
        elif translating:
            form = _translated(event, kind)
        elif not record and isinstance(kind, Verdict):
            form = kind
        elif not event.type and source.type != kind:
            form = _with_type(record, kind) if piece.format == "native" else _no_source(kind)
        if isinstance(form, bytes) and len(form) <= limits.OUTPUT_BYTES:
            routed.by_place[source.topic].append(form)
        elif isinstance(form, bytes) or form.fate == "rejected":
            routed.unsent.append((index, _TOO_LARGE if isinstance(form, bytes) else form))
        else:
            routed.left_out[form.reason] += 1
    return routed


def _with_type(record: bytes, kind: str) -> bytes:
    """A native record that says its own type, for where no source implies it."""
    return msgspec.json.encode(_decode_fields(record) | {"type": kind})


_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _no_source(kind: str) -> Verdict:
    return Verdict("rejected", "no source for its type", f'add one with type = "{kind}" to [[sources]]')


def _translated(event: Event, kind: str | Verdict) -> bytes | Verdict:
    if isinstance(kind, Verdict):
        return kind
    if kind == OTHER and (event.visitor is None or event.user is None or not event.links):
        return Verdict("ignored", "not an event of ours")
    return msgspec.json.encode(msgspec.structs.replace(event, type=kind))
