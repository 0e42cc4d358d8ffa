"""Reads a whole table of labels."""

import os
from collections.abc import Collection

import pyarrow as pa

from stream_app.errors import InputError
from stream_app.files.opening import list_files, open_file
from stream_app.files.rows import UNNAMED, read_rows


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
            for rows in read_rows(file, expect, loose):
                for fault in rows.faults:
                    raise InputError(f"{file.name}:{fault.line}: {fault.reason}: {fault.detail}".rstrip(": "))
                tables.append(_as_text(rows.table, file.name))
                if tables[-1].column_names != tables[0].column_names:
                    raise InputError(f"{file.name} has other columns than the files before it")
    if not tables:
        raise InputError(f"{path} is empty")
    table = pa.concat_tables(tables)
    unnamed = (name for name in table.column_names if loose and name.startswith(UNNAMED))
    return table.drop_columns([name for name in unnamed if table[name].null_count == len(table)])


def _as_text(table: pa.Table, file_name: str) -> pa.Table:
    for field in table.schema:
        if pa.types.is_nested(field.type):
            raise InputError(f"{file_name}: the column {field.name!r} holds lists or objects, not labels")
    return table.cast(pa.schema([(name, pa.string()) for name in table.column_names]))
