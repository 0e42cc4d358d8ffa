"""Turns rows into JSON records, so that a table is read by the same formats as everything else."""

import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any
from unicodedata import normalize

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from stream_app.events.native import WRONG_TYPE, Unusable, split_lines
from stream_app.events.spellings import DateOrder, Numbers, iso_time
from stream_app.files.rows import Rows
from stream_app.files.text import Fault, Records

_ISO_OR_EPOCH = r"^(\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[-+][\d:]+)?)?|\d{9,}(\.\d*)?)$"
# What R and databases write for a blank cell.
_MISSING = ("NA", "NULL", "null", "\\N")
_RETYPED_ID = re.compile(r"^(?:(\d+)\.0|\d([.,]\d+)?E\+\d\d|NA|NULL|null|\\N)$")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)
_UNFIT_FOR_A_KEY = re.compile(r'["\\\x00-\x1f]')
_DEEPEST_COLUMN = 8
_encode = msgspec.json.Encoder(enc_hook=str).encode


class RowEncoder:
    """For the rows of one file."""

    def __init__(self, native: bool, times: tuple[str, ...], value: str | None, date_order: DateOrder | None) -> None:
        self._native, self._times, self._value = native, times, "value" if native else value
        self._date_order = date_order
        self._numbers = Numbers()

    def records(self, rows: Rows) -> Records:
        faults: dict[int, Unusable] = {}
        columns: dict[str, list[Any]] = {}
        for name, cells in zip(rows.table.column_names, rows.table.columns, strict=True):
            if cells.null_count < len(cells) and not _UNFIT_FOR_A_KEY.search(name):
                columns[name] = _python_values(cells)
                if cells.type == pa.string() and (read := self._reader(name, cells, columns[name])):
                    columns[name] = _each_distinct(read, columns[name], faults)
        if self._native and "lines" in columns:
            _blank_missing_names(rows.table, columns)
        records = list(map(_encode, _objects(columns))) if columns else [b"{}"] * len(rows.lines)
        if not faults:
            return Records(records, rows.lines, rows.faults)
        kept = [row for row in range(len(records)) if row not in faults]
        found = [Fault(rows.lines[row], *fault.args) for row, fault in faults.items()]
        return Records([records[row] for row in kept], [rows.lines[row] for row in kept], rows.faults + found)

    def _reader(self, name: str, cells: Any, texts: list[str | None]) -> Callable[[str], Any] | None:
        """What makes the text of this column into a field, unless it is one as it stands."""
        if name in self._times:
            is_plain = pc.all(pc.match_substring_regex(cells, _ISO_OR_EPOCH)).as_py()
            return None if is_plain else partial(iso_time, order=self._date_order)
        if self._value and f".{name}".endswith("." + self._value.removeprefix("$.")):
            self._numbers.note(filter(None, set(texts)))
            return self._number
        if not self._native:
            return None
        if name in ("id", "visitor", "user"):
            return _id if pc.any(pc.match_substring_regex(cells, _RETYPED_ID.pattern)).as_py() else None
        return _NATIVE_READERS.get(name)

    def _number(self, text: str) -> float | str | None:
        return None if text in _MISSING else _finite(self._numbers.read(text))


def _finite(number: float) -> float | str:
    """JSON has no infinity, and null would be taken for the default value."""
    return number if math.isfinite(number) else str(number)


def _python_values(cells: Any) -> list[Any]:
    if pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp("ms", cells.type.tz), safe=False).cast(pa.int64())
    elif pa.types.is_floating(cells.type):
        # A data frame marks a missing number as NaN.
        return [None if each is None or math.isnan(each) else _finite(each) for each in cells.to_pylist()]
    values: list[Any] = cells.to_pylist(maps_as_pydicts="lossy") if "map<" in str(cells.type) else cells.to_pylist()
    return values


def _each_distinct(read: Callable[[str], Any], texts: list[str | None], faults: dict[int, Unusable]) -> list[Any]:
    values: dict[str | None, Any] = dict.fromkeys(texts)
    failed: dict[str | None, Unusable] = {}
    for text in filter(None, values):
        try:
            values[text] = read(text)
        except Unusable as error:
            failed[text] = error
    if failed:
        faults.update({row: failed[text] for row, text in enumerate(texts) if text in failed and row not in faults})
    return list(map(values.__getitem__, texts))


def _id(text: str) -> str | None:
    if not (retyped := _RETYPED_ID.match(text)):
        return text
    if "E+" in text:
        raise Unusable("an id that a spreadsheet has rounded", f"{text}; format the column as text and export again")
    # pandas writes whole numbers as 42.0 in a column that has blanks.
    return retyped[1]


def _boolean(text: str) -> bool | None:
    if text not in _MISSING and text.lower() not in _BOOLEANS:
        raise Unusable(WRONG_TYPE, f"`holdout` is {text[:40]!r}, not true or false")
    return _BOOLEANS.get(text.lower())


def _context(text: str) -> Any:
    try:
        return None if text in _MISSING else msgspec.json.decode(text if '"' in text else text.replace("'", '"'))
    except (msgspec.DecodeError, RecursionError):
        raise Unusable(WRONG_TYPE, "`context` is not JSON; or use a column for each, such as context.device") from None


_NATIVE_READERS: dict[str, Callable[[str], Any]] = {
    "type": lambda text: normalize("NFKC", text).lower().rstrip("."),
    "lines": lambda text: None if text in _MISSING else split_lines(text),
    "holdout": _boolean,
    "context": _context,
}


def _blank_missing_names(table: pa.Table, columns: dict[str, list[Any]]) -> None:
    """NA can be a real pool or name. It is not in a row that has NA for its lines too."""
    lines = table["lines"]
    if lines.type != pa.string() or columns["lines"].count(None) == lines.null_count:
        return
    for name in columns.keys() & {"pool", "name"}:
        pairs = zip(columns[name], lines.to_pylist(), strict=True)
        columns[name] = [None if cell == mark and mark in _MISSING else cell for cell, mark in pairs]


def _objects(columns: dict[str, Any], depth: int = 0) -> Iterator[Any]:
    """A column named `context.device` becomes a field of the object `context`."""
    fields: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = {}
    for name, values in columns.items():
        outer, _, inner = name.partition(".")
        if outer and inner and outer not in columns and depth < _DEEPEST_COLUMN:
            nested.setdefault(outer, {})[inner] = values
        else:
            fields[name] = values
    fields |= {outer: _objects(inner, depth + 1) for outer, inner in nested.items()}
    return map(_object_type(tuple(fields)), *fields.values())


@lru_cache(maxsize=64)
def _object_type(keys: tuple[str, ...]) -> type[msgspec.Struct]:
    names = {f"field{at}": key for at, key in enumerate(keys)}
    return msgspec.defstruct("Row", [(name, Any, None) for name in names], rename=names, omit_defaults=True, gc=False)
