"""Reads a whole table of labels."""

import os
import re
from collections.abc import Collection

import pyarrow as pa

from stream_app.errors import InputError
from stream_app.files.opening import list_files, open_file
from stream_app.files.rows import UNNAMED, read_rows

_UNIT = re.compile(r"-|\(.*\)|\[.*\]")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def read_table(path: str | os.PathLike[str], expect: Collection[str] = (), loose: bool = False) -> pa.Table:
    """A CSV, TSV or Parquet file, gzipped or not, as columns of text. A blank cell is null.

    Labels such as 007, NA and 1.0 stay as they are written. `expect` names columns that help to find the header, and
    that are given this spelling whatever their case in the file. It is no error if some are missing.

    `loose` is for small grids that people edit by hand: rows may have any length, and a column that has cells but no
    name is kept as `column_<n>`, counting from 1.
    """
    tables: list[pa.Table] = []
    for each in list_files([path]):
        for file in open_file(each):
            first = len(tables)
            for rows in read_rows(file, expect, loose):
                for fault in rows.faults:
                    raise InputError(f"{file.name}:{fault.line}: {fault.reason}: {fault.detail}".rstrip(": "))
                tables.append(_as_text(rows.table, file.name))
                if tables[-1].column_names != tables[0].column_names:
                    raise InputError(f"{file.name} has other columns than the files before it")
            if tables[first:] and not (loose or file.is_parquet):
                _refuse_decoration(pa.concat_tables(tables[first:]), file.name)
    if not tables:
        raise InputError(f"{path} is empty")
    table = pa.concat_tables(tables)
    unnamed = (name for name in table.column_names if loose and name.startswith(UNNAMED))
    return table.drop_columns([name for name in unnamed if table[name].null_count == len(table)])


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
