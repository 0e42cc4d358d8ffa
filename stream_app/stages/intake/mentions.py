"""Whether a record that could not be read names someone of whom only a hash is left."""

import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

import orjson

from stream_app.stages.ids import hashes_of
from stream_app.stages.storage.runs import among
from stream_app.stages.storage.table import Column

# Whatever stands between quotes, also in JSON that is held as text; a bare word or number; and a part of an address.
_SHAPES = tuple(map(re.compile, (r"[^\"\\]+", r"[\w.@+-]+", r"[^\s\"'\\,;&=?/{}\[\]]+")))
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_BINARY, _TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f]"), re.compile(rb"[^\x00-\x1f]+")


def mentions(record: bytes, hashes: Column) -> bool:
    """`hashes` are sorted. The record may be cut short or malformed, so every piece that could be an id is tried."""
    text = record.decode(errors="replace")
    spellings = {text, unquote(text), _unescaped(text)}
    pieces = {piece for spelling in spellings for shape in _SHAPES for piece in shape.findall(spelling)}
    if _BINARY.search(record):
        pieces.update(_counted_strings(record))
    return bool(among(hashes_of(list(pieces)), hashes).any())


def _counted_strings(record: bytes) -> Iterator[str]:
    """In Protobuf a string follows its length, and in Avro twice its length. Either may take a second byte."""
    for run in _TEXT.finditer(record):
        for start in range(max(run.start(), 1), run.end()):
            last, before = record[start - 1], record[start - 2]
            for count in (last, last << 7 | before & 127) if before > 127 else (last,):
                ends = (start + count, start + count // 2)
                yield from (record[start:end].decode(errors="replace") for end in ends if start < end <= run.end())


def _unescaped(text: str) -> str:
    strings = []
    for quoted in _STRING.findall(text) if "\\" in text else ():
        with suppress(orjson.JSONDecodeError):
            strings.append(orjson.loads(quoted))
    return '"'.join(strings)
