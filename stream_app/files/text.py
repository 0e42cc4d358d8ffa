"""Cuts a text file into blocks of whole lines."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from stream_app import limits
from stream_app.errors import InputError
from stream_app.events.json_lines import JsonLines
from stream_app.files.opening import File

_LONE_RETURN = re.compile(rb"\r(?!\n)")
# Enough records to spread the fixed cost of a batch at intake.
_BLOCKS_AT_ONCE = 4


class Fault(NamedTuple):
    """A part of a file that cannot be made into a record. The rest of the file is not affected."""

    line: int
    reason: str
    detail: str = ""


class Records(NamedTuple):
    records: Sequence[bytes]
    lines: Sequence[int]
    """Where each starts in the file."""
    faults: list[Fault]


def too_long(line: int) -> Fault:
    return Fault(line, f"over {limits.RECORD_BYTES:,} bytes")


def text_pieces(file: File) -> Iterator[bytes]:
    """The file without its byte-order mark, and with one kind of line end."""
    start = file.head[:1024]
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:8] or start.count(0) > 64:
        raise InputError(f"{file.name} is not UTF-8 text; save it as UTF-8, as JSON, CSV or TSV, or as Parquet")
    after_return = False
    for piece in file.pieces():
        piece = piece.removeprefix(codecs.BOM_UTF8 if piece is file.head else b"\n" if after_return else b"")
        after_return = piece.endswith(b"\r")
        if b"\r" in piece:
            piece = _LONE_RETURN.sub(b"\n", piece).replace(b"\r", b"")
        yield piece


def line_blocks(file: File) -> Iterator[bytes | None]:
    """Each block ends in a line end. None stands for one line that is over the limit, and was never held whole."""
    return (b"".join(parts) if parts else None for parts in _block_parts(file))


def _block_parts(file: File) -> Iterator[tuple[bytes, bytes | memoryview] | None]:
    rest = b""
    for piece in text_pieces(file):
        first_end = piece.find(b"\n") + 1
        if not first_end:
            rest = (rest + piece)[: limits.RECORD_BYTES + 1]
            continue
        if len(rest) + first_end - 1 > limits.RECORD_BYTES:
            yield None
            rest, piece = b"", piece[first_end:]
        if last_end := piece.rfind(b"\n") + 1:
            yield rest, memoryview(piece)[:last_end]
        rest = piece[last_end:]
    if rest:
        yield (rest, b"\n") if len(rest) <= limits.RECORD_BYTES else None


def line_records(file: File) -> Iterator[Records]:
    """Each line that is not blank, with its line end."""
    first, blocks = 1, _block_parts(file)
    while some := list(islice(blocks, _BLOCKS_AT_ONCE)):
        if objects := JsonLines.of(b"".join([part for parts in some for part in parts or [b"\n"]])):
            yield Records(objects, range(first, first := first + len(objects)), [])
            continue
        records: list[bytes] = []
        faults = []
        for parts in some:
            if parts is None:
                faults.append(too_long(first + len(records)))
            # Twice as fast as `split`, which looks at every byte itself.
            records += io.BytesIO(b"".join(parts or [b"\n"])).readlines()
        lines: Sequence[int] = range(first, first + len(records))
        first += len(records)
        if any(map(bytes.isspace, records)):
            lines = [line for line, record in zip(lines, records, strict=True) if not record.isspace()]
            records = [record for record in records if not record.isspace()]
        yield Records(records, lines, faults)
