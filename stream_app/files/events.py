"""Reads files of events, whatever their kind, as slices of records in a format."""

import codecs
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePath

from stream_app.errors import InputError
from stream_app.events.bodies import unwrap
from stream_app.events.formats import RECORDS_TRIED, likeliest_format
from stream_app.events.native import Event, Verdict, dismissed
from stream_app.events.vendors.snowplow import TSV_COLUMNS
from stream_app.files.columns import Columns
from stream_app.files.documents import document_records
from stream_app.files.opening import File, list_files, open_file
from stream_app.files.text import Records, line_records
from stream_app.settings.events import EventType, FormatName, Source
from stream_app.settings.rules import Rules
from stream_app.times import DateOrder, iso_time

_SLICE_EVENTS = 20_000

_OF_IDENTITIES = re.compile("identif|identit|alias|link|group", re.IGNORECASE)

Decode = Callable[[Sequence[bytes], FormatName], Sequence[Event]]


@dataclass(frozen=True)
class Slice:
    origin: str
    """The file's name."""
    format: FormatName
    implied_type: str | None
    records: Sequence[bytes]
    """Empty where the file had a fault, or a row of no use, in place of a record."""
    lines: Sequence[int] | Sequence[str]
    """For a sample of a topic, partitions and offsets."""
    events: Sequence[Event]
    topic: str | None = None
    """That of the source that the file is named after."""

    def place(self, index: int) -> str:
        return f"{self.origin}:{self.lines[index]}"


@dataclass(frozen=True)
class FileOptions:
    """What the command line says of the files. Without it, they are like the sources in the settings."""

    format: FormatName | None = None
    type: EventType | None = None
    date_order: DateOrder | None = None


class EventFiles:
    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        rules: Rules,
        options: FileOptions,
        say: Callable[[str], None] = lambda note: None,
    ) -> None:
        self._rules, self._options, self._say = rules, options, say
        self.paths = list_files(paths, self._skipped)
        self.formats = (
            [options.format] if options.format else list(dict.fromkeys(each.format for each in rules.sources))
        )
        self.sizes = {path: path.stat().st_size if path.is_file() else 0 for path in self.paths}
        self.total_bytes = sum(self.sizes.values()) if all(path.is_file() for path in self.paths) else None
        self.bytes_read = 0

    def slices(self, decode: Decode) -> Iterator[Slice]:
        for path in self.paths:
            before = self.bytes_read
            for piece, progress in self.slices_of(path, decode):
                self.bytes_read = before + progress
                yield piece
            self.bytes_read = before + self.sizes[path]

    def slices_of(self, path: Path, decode: Decode) -> Iterator[tuple[Slice, int]]:
        """With the bytes of the file that were read so far."""
        for file in open_file(path, self._skipped):
            source = self.source_named_like(file.name)
            topic, implied_type = (source.topic, source.type) if source else (None, None)
            implied_type = self._options.type or implied_type
            # The source's own format is tried first.
            formats = sorted(self.formats, key=lambda each: source is None or each != source.format)
            for format, batch in self._records(file, formats):
                for records, lines, events in _decoded(batch, format, decode):
                    if format == "json":
                        implied_type = implied_type or self._type_of_nameless(events, file.name)
                    if implied_type == "link" and format != "native":
                        _pass_over_half_links(records := list(records), events := list(events))
                    piece = Slice(file.name, format, implied_type, records, lines, events, topic)
                    yield piece, file.progress()

    def source_named_like(self, name: str) -> Source | None:
        """The source of impressions.csv, impressions-2026.jsonl.gz or impressions/part-0 is `impressions`."""
        longest_first = sorted(self._rules.sources, key=lambda source: -len(source.topic))
        for part in reversed(PurePath(name).parts[-2:]):
            for source in longest_first:
                if re.match(rf"{re.escape(source.topic)}($|\.|[-_ ]\(?\d)", part, re.IGNORECASE):
                    return source
        return None

    def _skipped(self, name: str) -> None:
        self._say(f"{name}: skipped, as it is not named like JSON, CSV, TSV, Parquet or Avro")

    def _type_of_nameless(self, events: Sequence[Event], file_name: str) -> EventType | None:
        """A warehouse's tables of exposures and of identities name no event, but what they hold tells."""
        nameless = [event for event in events if event.type is None]
        if any(event.lines for event in nameless):
            return "impression"
        if not any(each.user and (each.visitor or each.account) for each in nameless):
            return None
        if not _OF_IDENTITIES.search(PurePath(*PurePath(file_name).parts[-2:]).as_posix()):
            self._say(
                f"{file_name}: its records name no event, so they are read as links. "
                "If they are outcomes, name the file outcomes.csv, or the like."
            )
        return "link"

    def _records(self, file: File, formats: list[FormatName]) -> Iterator[tuple[FormatName, Records]]:
        read = _text_reader(file)
        if read is None:
            yield from self._table_records(file, formats)
            return
        batches = (batch for batch in read(file) if batch.records or batch.faults)
        if (first := next(batches, None)) is None:
            return
        format = formats[0]
        if len(formats) > 1:
            format = likeliest_format(first.records, self._rules, formats) or format
        in_envelopes = any(unwrap(record, format) != [record] for record in first.records[:RECORDS_TRIED])
        for batch in chain([first], batches):
            batch = _unwrapped(batch, format) if in_envelopes else batch
            order = self._options.date_order
            yield format, _with_iso_times(batch, Columns(format, self._rules), order) if order else batch

    def _table_records(self, file: File, formats: list[FormatName]) -> Iterator[tuple[FormatName, Records]]:
        # Arrow is slow to import, and JSON does not need it.
        from stream_app.files.cells import RowEncoder
        from stream_app.files.rows import read_rows

        choices, encoder = [Columns(format, self._rules) for format in formats], None
        for rows in read_rows(file, {name for each in choices for name in each.expected}):
            if encoder is None:
                names = rows.table.column_names
                columns = max(choices, key=lambda each: each.fit(names))
                encoder = RowEncoder(columns.fields_of(names, file.name), columns, self._options.date_order)
            yield columns.format, encoder.records(rows)


def _pass_over_half_links(records: list[bytes], events: list[Event]) -> None:
    """A table of identities has a row for every `identify`, and a server's has no visitor."""
    for at, event in enumerate(events):
        if event.type is None and (event.user is None or (event.visitor is None and event.account is None)):
            records[at], events[at] = b"", dismissed(Verdict("ignored", "only one id"))


def _with_iso_times(batch: Records, columns: Columns, order: DateOrder) -> Records:
    """Nothing after this knows the order of day and month."""
    keys = "|".join(re.escape(name.rpartition(".")[2]) for name in columns.times)
    time = re.compile(rf'("(?:{keys})"\s*:\s*")([ -!#-~]+)'.encode())

    def rewritten(found: re.Match[bytes]) -> bytes:
        return found[1] + iso_time(found[2].decode().replace("\\/", "/"), order).encode()

    return batch._replace(records=[time.sub(rewritten, record) for record in batch.records])


def _text_reader(file: File) -> Callable[[File], Iterator[Records]] | None:
    """Goes by what the file holds, since names mislead and standard input has none. None for a table."""
    if file.is_parquet:
        return None
    if file.head.startswith(b"Obj\x01"):
        from stream_app.files.avro import container_records

        return container_records
    lines = [line for line in file.head.removeprefix(codecs.BOM_UTF8)[: 1 << 16].splitlines()[:50] if line.strip()]
    if not lines:
        return line_records
    first, second = lines[0].strip(), b"".join(lines[1:2])
    if re.match(rb"\[\s*(\{|\]?$)", first) and not second.startswith(b"{" if first.endswith(b"]") else b"\0"):
        return document_records
    if first == b"{" or (first.startswith(b"{") and not first.endswith(b"}") and second.lstrip().startswith(b'"')):
        return document_records
    above = next((at for at, line in enumerate(lines) if line.rstrip() in (b"[", b"{")), 0)
    if above and b"{" not in b"".join(lines[:above]):
        raise InputError(f"{file.name} starts with {first[:40].decode(errors='replace')!r}; remove all above the JSON")
    named_json = {".json", ".jsonl", ".ndjson"} & set(PurePath(file.name.lower()).suffixes[-2:])
    if named_json or any(line.lstrip().startswith(b'{"') for line in lines) or first.startswith(b"{"):
        return line_records
    is_snowplow = any(TSV_COLUMNS - 5 <= line.count(b"\t") < TSV_COLUMNS for line in lines)
    return line_records if is_snowplow and b"collector_tstamp" not in first.lower() else None


def _unwrapped(batch: Records, format: FormatName) -> Records:
    events = [unwrap(record, format) for record in batch.records]
    lines = [line for line, each in zip(batch.lines, events, strict=True) for _ in each]
    return Records(list(chain.from_iterable(events)), lines, batch.faults)


def _decoded(
    batch: Records, format: FormatName, decode: Decode
) -> Iterator[tuple[Sequence[bytes], Sequence[int], Sequence[Event]]]:
    """In even slices of a size that suits intake, with each fault in its place as a rejection."""
    records, lines = batch.records, batch.lines
    faults: dict[int, Event] = {}
    if batch.faults:
        faults = {fault.line: dismissed(Verdict("rejected", fault.reason, fault.detail)) for fault in batch.faults}
        by_line = dict(zip(lines, records, strict=True))
        lines = sorted([*by_line, *faults])
        records = [by_line.get(line, b"") for line in lines]
    count = -(-len(records) // _SLICE_EVENTS)
    for number in range(count):
        part = slice(len(records) * number // count, len(records) * (number + 1) // count)
        some, their_lines = records[part], lines[part]
        events = decode(some, format)
        if faults:
            events = [faults.get(line, event) for line, event in zip(their_lines, events, strict=True)]
        yield some, their_lines, events
