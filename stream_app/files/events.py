"""Reads files of events, whatever their kind, as slices of records in a format."""

import codecs
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePath

from stream_app.errors import InputError, nearest
from stream_app.events.bodies import unwrap
from stream_app.events.formats import RECORDS_TRIED, format_for, likeliest_format
from stream_app.events.native import Event, Verdict, dismissed
from stream_app.events.spellings import DateOrder
from stream_app.events.vendors.snowplow import TSV_COLUMNS
from stream_app.files.documents import document_records
from stream_app.files.opening import File, Skipped, list_files, open_file
from stream_app.files.text import Records, line_records
from stream_app.settings.events import EventType, FormatName, Source
from stream_app.settings.rules import Rules

# About as many events as stay in cache.
_SLICE_EVENTS = 4_096

Decode = Callable[[Sequence[bytes], FormatName], list[Event]]


@dataclass(frozen=True)
class Slice:
    origin: str
    """The file's name."""
    format: FormatName
    implied_type: str | None
    records: list[bytes]
    """Empty where the file had a fault in place of a record."""
    lines: Sequence[int] | Sequence[str]
    """For a sample of a topic, partitions and offsets."""
    events: list[Event]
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
        skipped: Skipped = lambda name: None,
    ) -> None:
        self._rules, self._options, self._skipped = rules, options, skipped
        self.paths = list_files(paths, skipped)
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
            yield format, _unwrapped(batch, format) if in_envelopes else batch

    def _table_records(self, file: File, formats: list[FormatName]) -> Iterator[tuple[FormatName, Records]]:
        # Arrow is slow to import, and JSON does not need it.
        from stream_app.files.cells import RowEncoder
        from stream_app.files.rows import read_rows

        known = {name: format_for(name, self._rules) for name in formats}
        encoder = None
        for rows in read_rows(file, {field for each in known.values() for field in (*each.fields, *each.times)}):
            if encoder is None:
                columns = rows.table.column_names
                format = max(known, key=lambda name: len({*known[name].fields} & {*columns}))
                if format == "native":
                    _require_native_columns(file, columns)
                value, date_order = self._rules.events.value, self._options.date_order
                encoder = RowEncoder(format == "native", known[format].times, value, date_order)
            yield format, encoder.records(rows)


def _require_native_columns(file: File, columns: Sequence[str]) -> None:
    for choices in (("time",), ("visitor", "user")):
        if not set(choices) & set(columns):
            found = ", ".join(repr(name[:30]) for name in columns[:12]) + (", ..." if len(columns) > 12 else "")
            hint = nearest(choices[0], columns) or "; for a vendor's export, pass --format"
            raise InputError(f"{file.name} has no column {' or '.join(map(repr, choices))}, only {found}{hint}")


def _text_reader(file: File) -> Callable[[File], Iterator[Records]] | None:
    """Goes by what the file holds, since names mislead and standard input has none. None for a table."""
    if file.is_parquet:
        return None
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
) -> Iterator[tuple[list[bytes], Sequence[int], list[Event]]]:
    """In even slices of at most intake's size, with each fault in its place as a rejection."""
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
