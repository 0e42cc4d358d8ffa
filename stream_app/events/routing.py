"""Which source each record belongs on, and in what form: for `send`, and for `POST /events` on a worker."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from stream_app import limits
from stream_app.errors import InputError
from stream_app.events.formats import FORMATS
from stream_app.events.native import OTHER, Event, Verdict
from stream_app.settings.events import FormatName, Source

UNTYPED = Verdict("rejected", "no type", "pass --type, or name the file after its source's topic")


@dataclass
class Routed:
    by_topic: dict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    indexes: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """Of those records."""
    unsent: list[tuple[int, Verdict]] = field(default_factory=list)
    """Bad records that no source can take, by index."""
    left_out: Counter[str] = field(default_factory=Counter)
    """What translation showed to be of no use, by reason."""


def sources_reading(format: FormatName, sources: Sequence[Source]) -> list[Source]:
    return [source for source in sources if FORMATS[source.format] is FORMATS[format]]


def require_source(format: FormatName, sources: Sequence[Source]) -> None:
    """A native source will do for any format, since events can be translated for it."""
    if not (sources_reading(format, sources) or sources_reading("native", sources)):
        expected = " and ".join(dict.fromkeys(source.format for source in sources))
        raise InputError(f'the sources read {expected}, not {format}; add one with format = "{format}" to [[sources]]')


def route(
    records: Sequence[bytes],
    events: Sequence[Event],
    format: FormatName,
    sources: Sequence[Source],
    implied_type: str | None = None,
    most_bytes: int = limits.OUTPUT_BYTES,
) -> Routed:
    """A record goes unchanged wherever a source would read it rightly. Of several such sources, the first takes it."""
    require_source(format, sources)
    own, native = _by_type(sources_reading(format, sources)), _by_type(sources_reading("native", sources))
    routed = Routed()
    for index, (record, event) in enumerate(zip(records, events, strict=True)):
        kind = event.type or implied_type
        source = own.get(kind) or own.get(None)
        form: bytes | Verdict = record.rstrip(b"\n")
        if kind is None:
            form = UNTYPED
        elif not record and isinstance(kind, Verdict):
            form = kind
        elif source and (event.type or source.type == kind):
            pass
        elif source := native.get(kind) or native.get(None):
            form = _with_type(record, kind) if format == "native" else _translated(event, kind)
        else:
            form = Verdict("rejected", "no source for its type", f'add one with type = "{kind}" to [[sources]]')
        if isinstance(form, bytes) and len(form) > most_bytes:
            form = Verdict("rejected", f"over the {most_bytes:,} bytes that fit in a record")
        if source and isinstance(form, bytes):
            routed.by_topic[source.topic].append(form)
            routed.indexes[source.topic].append(index)
        elif isinstance(form, Verdict) and form.fate == "rejected":
            routed.unsent.append((index, form))
        elif isinstance(form, Verdict):
            routed.left_out[form.reason] += 1
    return routed


def _by_type(sources: list[Source]) -> dict[object, Source]:
    """Under None is the source for all other types."""
    return {None: sources[0], **{source.type: source for source in reversed(sources)}} if sources else {}


_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _with_type(record: bytes, kind: object) -> bytes:
    return msgspec.json.encode(_decode_fields(record) | {"type": kind})


def _translated(event: Event, kind: str | Verdict) -> bytes | Verdict:
    if isinstance(kind, Verdict):
        return kind
    is_link = event.visitor is not None and event.user is not None and event.links
    if kind == OTHER and not is_link and event.account is None:
        return Verdict("ignored", "not an event of ours")
    return msgspec.json.encode(msgspec.structs.replace(event, type=kind))
