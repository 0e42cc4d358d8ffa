"""Finds a table's separator and its header, below whatever a person or an export put above it."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from stream_app.errors import InputError
from stream_app.names import composed, plain

_SEPARATORS = ",;\t|"
_ROWS_SAMPLED = 60
_SPACING = re.compile(r"[\s_.]")


class Row(NamedTuple):
    cells: list[str]
    last_line: int


class Header(NamedTuple):
    separator: str
    names: list[str]
    """One per column; blank for a column that has none."""
    last_line: int


def find_header(lines: Sequence[str], expect: Collection[str]) -> Header | None:
    """The row with the most expected names, under the separator that fits best. None if the lines are blank."""
    wanted, readings = set(map(folded, expect)), []
    for separator in _SEPARATORS:
        rows: list[Row] = []
        with suppress(csv.Error):  # A cell too long for a sample. The rows above it will do.
            rows.extend(islice(filled_rows(lines, separator), _ROWS_SAMPLED))
        if not rows:
            continue
        known = [len(wanted.intersection(map(folded, row.cells))) for row in rows]
        at = _most_like_names(rows)
        # One name could be a cell's value, or a word in the title.
        if max(known) > max(known[at], 1) or (max(known) and len(rows[at].cells) == 1):
            at = known.index(max(known))
        width = len(rows[at].cells)
        agreeing = sum(len(row.cells) == width for row in rows[at:]) if width > 1 else 0
        # Bars part the lines of a page too, so only known names show that they part columns.
        if separator != "|" or known[at] > 1:
            readings.append(((known[at], agreeing, width), separator, rows[at:]))
    if not readings or not "".join(lines).strip(" \n" + _SEPARATORS):
        return None
    _, separator, (header, *below) = max(readings, key=lambda reading: reading[0])
    # Separators may trail the header alone, or every row but the header.
    named = max(at for at, name in enumerate(header.cells, 1) if name)
    width = len(header.cells)
    if below and not any(cell for row in below for cell in row.cells[named:]):
        width = max(named, _commonest_width(below))
    return Header(separator, (header.cells + [""] * width)[:width], header.last_line)


def filled_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [composed(cell).strip() for cell in row]
        if any(cells) and not cells[0].startswith(("sep=", "```")):
            yield Row(cells, reader.line_num)


def column_names(found: Iterable[str], expect: Collection[str], file_name: str) -> list[str]:
    """Spelled as expected where only case or spacing differs. A repeated name that is not expected gets a number."""
    spellings = {folded(name): name for name in expect}
    written = [composed(name).strip() for name in found]
    names, seen = [], Counter[str]()
    for name in written:
        if name not in expect and (spelling := spellings.get(folded(name), name)) not in written:
            name = spelling
        seen[name] += 1
        names.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    for name, count in seen.items():
        if name and count > 1 and (name in expect or not expect):
            raise InputError(f"{file_name}: {count} columns are named {name!r}; rename all but one")
    return names


def folded(name: str) -> str:
    """Alike for userId, user_id and USER ID, and for context.device and CONTEXT_DEVICE."""
    return _SPACING.sub("", plain(name).casefold())


def _commonest_width(rows: Sequence[Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _most_like_names(rows: Sequence[Row]) -> int:
    """Of the rows down to the first full one: a title fills few columns, and data has numbers or repeats itself."""
    width = _commonest_width(rows)
    counts = Counter(cell for row in rows if len(row.cells) == width for cell in enumerate(row.cells) if cell[1])
    # pandas and R leave the first column, which numbers the rows, without a name.
    columns = {at for at, _ in counts} - {0} or {0}
    scores = []
    for row in rows:
        filled = [(at, cell) for at, cell in enumerate(row.cells) if cell and at in columns]
        names = sum(counts[at, cell] <= 1 and cell[0] not in "+-.0123456789" for at, cell in filled)
        is_comment = row.cells[0].startswith("# ")
        scores.append((not is_comment, names + (len(row.cells) == width), len(filled)))
        if len(filled) == len(columns) and len(row.cells) >= width and not is_comment:
            break
    return scores.index(max(scores))
