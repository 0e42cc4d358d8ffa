"""Whether a record that could not be read names someone of whom only a hash is left."""

import re
from contextlib import suppress
from urllib.parse import unquote

import orjson

from stream_app.stages.ids import hash_ids
from stream_app.stages.storage.runs import among
from stream_app.stages.storage.table import Column

# Whatever stands between quotes, also in JSON that is held as text; a bare word or number; and a part of an address.
_SHAPES = tuple(map(re.compile, (r"[^\"\\]+", r"[\w.@+-]+", r"[^\s\"'\\,;&=?/{}\[\]]+")))
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)


def mentions(record: bytes, hashes: Column) -> bool:
    """`hashes` are sorted. The record may be cut short or malformed, so every piece that could be an id is tried."""
    text = record.decode(errors="replace")
    spellings = {text, unquote(text), _unescaped(text)}
    pieces = {piece for spelling in spellings for shape in _SHAPES for piece in shape.findall(spelling)}
    return bool(among(hash_ids(list(pieces)), hashes).any())


def _unescaped(text: str) -> str:
    strings = []
    for quoted in _STRING.findall(text) if "\\" in text else ():
        with suppress(orjson.JSONDecodeError):
            strings.append(orjson.loads(quoted))
    return '"'.join(strings)
