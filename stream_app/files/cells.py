"""Cleans a table's cells and makes each row a JSON record, so that every format reads tables as it reads JSON."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stream_app.errors import InputError
from stream_app.events.native import Unusable
from stream_app.events.spellings import FROM_TEXT, Numbers
from stream_app.files.columns import Columns
from stream_app.files.objects import encode, finite, objects
from stream_app.files.rows import Rows
from stream_app.files.text import Fault, Records
from stream_app.names import loosely
from stream_app.times import DateOrder, iso_time

_ISO_OR_EPOCH = r"^(\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[-+][\d:]+)?)?|\d{9,}(\.\d*)?)$"
# What R and databases write for a blank cell.
_MISSING = frozenset(("\\N", "NA", "<NA>", "NULL", "null", "(null)"))
_RETYPED_ID = re.compile(r"^(?:(-?\d+)\.0+|\d([.,]\d+)?[Ee]\+\d\d)$")
_UNFIT_FOR_A_KEY = re.compile(r'["\\\x00-\x1f]')
_INDEX = re.compile(r"[0-9]{1,4}")
_DEEPEST_COLUMN = 8


class RowEncoder:
    """For the rows of one file, whose columns have these names."""

    def __init__(self, names: Sequence[str], columns: Columns, date_order: DateOrder | None) -> None:
        self._names, self._columns, self._date_order = names, columns, date_order
        self._numbers = {name: Numbers() for name in columns.values}

    def records(self, rows: Rows) -> Records:
        faults: dict[int, Unusable] = {}
        table = dict(zip(self._names, rows.table.columns, strict=True))
        fields: dict[str, list[Any]] = {}
        for name, cells in table.items():
            if cells.null_count < len(cells) and not _UNFIT_FOR_A_KEY.search(name):
                fields[name] = _python_values(cells)
                if cells.type == pa.string():
                    texts = self._without_markers(name, fields[name], table)
                    read = self._reader(name, cells, texts)
                    fields[name] = _each_distinct(read, texts, faults) if read else texts
        records = list(map(encode, _objects(fields))) if fields else [b"{}"] * len(rows.lines)
        if not faults:
            return Records(records, rows.lines, rows.faults)
        kept = [row for row in range(len(records)) if row not in faults]
        found = [Fault(rows.lines[row], *fault.args) for row, fault in faults.items()]
        return Records([records[row] for row in kept], [rows.lines[row] for row in kept], rows.faults + found)

    def _without_markers(self, name: str, texts: list[Any], table: dict[str, Any]) -> list[Any]:
        """NA can be a real country. It is a real pool in a row that has lines, or if it is declared as one."""
        columns = self._columns
        if name in columns.contexts or name.startswith("context.") or _MISSING.isdisjoint(texts):
            return texts
        if name != columns.pool:
            return [None if text in _MISSING else text for text in texts]
        pages = table[columns.lines[0]].to_pylist() if columns.lines[0] in table else [None] * len(texts)
        return [
            text if text not in _MISSING or (text in columns.pools if page is None else page != text) else None
            for text, page in zip(texts, pages, strict=True)
        ]

    def _reader(self, name: str, cells: Any, texts: list[str | None]) -> Callable[[str], Any] | None:
        """What makes the text of this column into a field, unless it is one as it stands."""
        columns = self._columns
        if name in columns.times:
            is_plain = pc.all(pc.match_substring_regex(cells, _ISO_OR_EPOCH)).as_py()
            return None if is_plain else partial(_time, order=self._date_order)
        if name in columns.ids:
            return _id if pc.any(pc.match_substring_regex(cells, _RETYPED_ID.pattern)).as_py() else None
        if numbers := self._numbers.get(name):
            numbers.note(filter(None, set(texts)))
            return lambda text: finite(numbers.read(text))
        # The other formats read lists and flags from text themselves, since their JSON may hold them so too.
        return _NATIVE_READERS.get(name) if columns.format == "native" else None


_NATIVE_READERS = FROM_TEXT | {"type": loosely}


def _time(text: str, order: DateOrder | None) -> str:
    try:
        return iso_time(text, order)
    except InputError as error:
        raise Unusable("no valid time", str(error)) from None


def _id(text: str) -> str:
    if not (retyped := _RETYPED_ID.match(text)):
        return text
    # pandas writes whole numbers as 42.0 in a column that has blanks.
    if retyped[1]:
        return retyped[1]
    raise Unusable("an id that a spreadsheet has rounded", f"{text}; format the column as text and export again")


def _python_values(cells: Any) -> list[Any]:
    if pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp("ms", cells.type.tz), safe=False).cast(pa.int64())
    elif pa.types.is_floating(cells.type):
        # A data frame marks a missing number as NaN.
        return [None if each is None or math.isnan(each) else finite(each) for each in cells.to_pylist()]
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


def _objects(columns: dict[str, Any], depth: int = 0) -> Iterator[Any]:
    """A column named `context.device` becomes a field of the object `context`, and `lines.0` an item of a list."""
    fields: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = {}
    listed: dict[str, dict[int, Any]] = {}
    for name, values in columns.items():
        outer, _, inner = name.partition(".")
        if outer and _INDEX.fullmatch(inner) and f"{outer}.0" in columns:
            listed.setdefault(outer, {})[int(inner)] = values
        elif outer and inner and outer not in columns and depth < _DEEPEST_COLUMN:
            nested.setdefault(outer, {})[inner] = values
        else:
            fields[name] = values
    fields |= {outer: _objects(inner, depth + 1) for outer, inner in nested.items()}
    for name, items in listed.items():
        rows = zip(fields.get(name, repeat(None)), *(items[at] for at in sorted(items)), strict=False)
        fields[name] = [[each for each in row if each is not None] or whole for whole, *row in rows]
    return objects(fields)
