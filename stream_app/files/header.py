"""Finds a table's separator and its header, below whatever a person or an export put above it."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from stream_app.errors import InputError

_SEPARATORS = ",;\t|"
_ROWS_SAMPLED = 60


class Header(NamedTuple):
    separator: str
    names: list[str]
    """One per column; blank for a column that has none."""
    last_line: int


class _Row(NamedTuple):
    cells: list[str]
    last_line: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def reach(self) -> int:
        return max((at + 1 for at, cell in enumerate(self.cells) if cell), default=0)


def find_header(block: bytes, expect: Collection[str], loose: bool) -> Header | None:
    """None if the block is blank."""
    lines = [line.decode(errors="replace") + "\n" for line in block.split(b"\n", 4 * _ROWS_SAMPLED)[:-1]]
    wanted = {_folded(name) for name in expect}
    readings = []
    for separator in _SEPARATORS:
        if rows := _rows(lines, separator):
            matches = [len(wanted.intersection(map(_folded, row.cells))) for row in rows]
            at = _header_by_shape(rows, loose)
            # One name could be a cell's value, or a word in the title.
            if max(matches) > max(matches[at], 1) or (max(matches) and len(rows[at].cells) == 1):
                at = matches.index(max(matches))
            width = len(rows[at].cells)
            agreeing = sum(len(row.cells) == width for row in rows[at:]) if width > 1 else 0
            # Bars part the lines of a page too, so only known names show that they part columns.
            if separator != "|" or matches[at] > 1:
                readings.append(((matches[at], agreeing, width), separator, rows[at:]))
    if not readings or not "".join(lines).strip(" \n" + _SEPARATORS):
        return None
    _, separator, (header, *below) = max(readings, key=lambda reading: reading[0])
    width = len(header.cells)
    # Separators may trail the header alone, or every row but the header.
    if below and all(row.reach <= header.reach for row in below):
        width = max(header.reach, Counter(len(row.cells) for row in below).most_common(1)[0][0])
    return Header(separator, (header.cells + [""] * width)[:width], header.last_line)


def column_names(found: Iterable[str], expect: Collection[str], file_name: str) -> list[str]:
    """Trimmed, and spelled as expected where only case, spaces or underscores differ."""
    spellings = {_folded(name): name for name in expect}
    names = [unicodedata.normalize("NFC", name.strip()) for name in found]
    taken = set(names)
    for at, name in enumerate(names):
        spelling = spellings.get(_folded(name), name)
        if name not in expect and spelling not in taken:
            names[at] = spelling
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(f"{file_name}: {count} columns are named {name!r}; rename all but one")
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold().replace(" ", "_")


def _rows(lines: Sequence[str], separator: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for cells in islice(reader, _ROWS_SAMPLED):
            row = _Row([cell.strip() for cell in cells], reader.line_num)
            if row.filled and not row.cells[0].startswith(("sep=", "```")):
                rows.append(row)
    except csv.Error:
        pass  # A cell too long for a sample. The rows above it will do.
    return rows


def _header_by_shape(rows: Sequence[_Row], loose: bool) -> int:
    """The first row that names most of the columns. A title, or a row of group names, fills few."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    used = len({at for row in rows if len(row.cells) == width for at, cell in enumerate(row.cells) if cell})
    used = min(used, 2) if loose else used
    for at, row in enumerate(rows[:-1]):
        stands_apart = rows[at + 1].last_line > row.last_line + 1
        if row.cells[0].startswith("# ") or (stands_apart and row.filled < used and row.cells[0]):
            continue
        if not loose and row.filled < used and row.cells[0] and _names_columns(rows[at + 1], rows[at + 2 :], used):
            continue
        # pandas and R leave the first column, which numbers the rows, without a name.
        if 2 * row.filled > used or (row.filled == used - 1 and not row.cells[0]):
            return at
    return len(rows) - 1 if rows[-1].filled == used else 0


def _names_columns(row: _Row, below: Sequence[_Row], used: int) -> bool:
    """It has a word in every column, and none that comes again in that column."""
    recurs = any(name == cell for each in below for name, cell in zip(row.cells, each.cells, strict=False) if name)
    return row.filled == used and not recurs and all(cell[:1].isalpha() for cell in row.cells if cell)
