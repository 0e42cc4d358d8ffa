"""Reads a whole table of labels."""

import csv
import io
import os
import re
from collections.abc import Collection
from itertools import zip_longest

import pyarrow as pa

from stream_app.errors import InputError
from stream_app.files.header import column_names, filled_rows, find_header
from stream_app.files.opening import list_files, open_file
from stream_app.files.rows import read_rows
from stream_app.files.text import text_pieces

_UNIT = re.compile(r"-|\(.*\)|\[.*\]")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def read_table(path: str | os.PathLike[str], expect: Collection[str] = ()) -> pa.Table:
    """A CSV, TSV or Parquet file, gzipped or not, as columns of text. A blank cell is null.

    Labels such as 007, NA and 1.0 stay as they are written. `expect` names columns that help to find the header, and
    that are given this spelling whatever their case in the file. It is no error if some are missing.
    """
    tables: list[pa.Table] = []
    for each in list_files([path]):
        for file in open_file(each):
            first = len(tables)
            for rows in read_rows(file, expect):
                for fault in rows.faults:
                    raise InputError(f"{file.name}:{fault.line}: {fault.reason}: {fault.detail}".rstrip(": "))
                tables.append(_as_text(rows.table, file.name))
                if tables[-1].column_names != tables[0].column_names:
                    raise InputError(f"{file.name} has other columns than the files before it")
            if tables[first:] and not file.is_parquet:
                _refuse_decoration(pa.concat_tables(tables[first:]), file.name)
    if not tables:
        raise InputError(f"{path} is empty")
    return pa.concat_tables(tables)


def read_grid(path: str | os.PathLike[str], expect: Collection[str]) -> dict[str, list[str | None]]:
    """A small table that people edit by hand, so rows may have any length. An unnamed column is `column_<n>`."""
    for file in open_file(list_files([path])[0]):
        if file.is_parquet:
            return dict(read_table(path, expect).to_pydict())
        try:
            lines = io.StringIO(b"".join(text_pieces(file)).decode(), newline="\n").readlines()
            if header := find_header(lines, expect):
                rows = [row.cells for row in filled_rows(lines[header.last_line :], header.separator)]
                columns = zip_longest(column_names(header.names, expect, file.name), *rows, fillvalue="")
                return {
                    name or f"column_{at}": [cell or None for cell in cells]
                    for at, (name, *cells) in enumerate(columns, 1)
                    if name or any(cells)
                }
        except (UnicodeError, csv.Error) as error:
            raise InputError(f"{file.name} cannot be read; save it as CSV (UTF-8): {error}") from None
    raise InputError(f"{path} is empty")


def _refuse_decoration(table: pa.Table, file_name: str) -> None:
    """A spreadsheet's row of units or of totals would pass for one more row of labels."""
    if len(table) < 2:
        return
    first, last = (table.slice(at, 1).to_pylist()[0] for at in (0, len(table) - 1))
    filled = {name: cell for name, cell in first.items() if cell}
    if all(_UNIT.fullmatch(cell) and table[name].to_pylist().count(cell) == 1 for name, cell in filled.items()) and (
        len(filled) < len(first)
    ):
        raise InputError(f"{file_name}: the first row looks like units; remove it, or if it is data, move it down")
    name, cell = next((name, cell) for name, cell in last.items() if cell)
    if _TOTAL.fullmatch(cell) and table[name].to_pylist().count(cell) == 1:
        raise InputError(f"{file_name}: the last row looks like totals; remove it, or if it is data, move it up")


def _as_text(table: pa.Table, file_name: str) -> pa.Table:
    for field in table.schema:
        if pa.types.is_nested(field.type):
            raise InputError(f"{file_name}: the column {field.name!r} holds lists or objects, not labels")
    return table.cast(pa.schema([(name, pa.string()) for name in table.column_names]))
