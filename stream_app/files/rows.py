"""Reads CSV, TSV and Parquet as batches of rows."""

import io
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stream_app import limits
from stream_app.errors import InputError
from stream_app.files.header import Header, column_names, find_header
from stream_app.files.opening import File, reading
from stream_app.files.text import Fault, line_blocks, too_long
from stream_app.names import composed

_PARQUET_ROWS = 4_096
_LINES_SAMPLED = 2_000
# What MySQL, Postgres, Hive and Snowflake write for no value. Unlike NA, it is nobody's label.
_NULL = "\\N"


class Rows(NamedTuple):
    table: pa.Table
    """Text is trimmed and composed (NFC), and a blank cell is null. Only Parquet has other types than text."""
    lines: Sequence[int]
    """Where each row starts in the file; for Parquet, the row's number."""
    faults: list[Fault]


def read_rows(file: File, expect: Collection[str] = ()) -> Iterator[Rows]:
    """A row of another length than the header is a fault, and columns without a name are left out."""
    return _parquet_rows(file, expect) if file.is_parquet else _delimited_rows(file, expect)


def _parquet_rows(file: File, expect: Collection[str]) -> Iterator[Rows]:
    from pyarrow.parquet import ParquetFile

    with file.seekable() as stream, reading(file.name):
        try:
            parquet = ParquetFile(stream, pre_buffer=False, buffer_size=1 << 16)
            names = column_names(parquet.schema_arrow.names, expect, file.name)
            batches = parquet.iter_batches(_PARQUET_ROWS, use_threads=False)
            first = 1
            for batch in batches if parquet.metadata.num_rows else [parquet.schema_arrow.empty_table()]:
                yield Rows(_tidy(batch.columns, names), range(first, first + len(batch)), [])
                first += len(batch)
        except pa.ArrowException as error:
            raise InputError(f"{file.name} is damaged or cut short: {error}") from None


def _delimited_rows(file: File, expect: Collection[str]) -> Iterator[Rows]:
    blocks, line = line_blocks(file), 1
    for block in blocks:
        lines = [each.decode(errors="replace") for each in islice(io.BytesIO(block or b""), _LINES_SAMPLED)]
        if block is None:
            raise InputError(f"{file.name}:{line}: a row is over {limits.RECORD_BYTES:,} bytes")
        if header := find_header(lines, expect):
            break
        line += block.count(b"\n")
    else:
        return
    if any("\ufffd" in name for name in header.names):
        raise InputError(f"{file.name} is not UTF-8 text; save it as UTF-8")
    header = header._replace(names=column_names(header.names, expect, file.name))
    # Arrow takes a quote for one only at the very start of a cell.
    spaced = f"{header.separator} ".encode() if f"{header.separator} " in lines[header.last_line - 1] else None
    line, held = line + header.last_line, b""
    first = block.split(b"\n", header.last_line)[-1]
    for block in chain([first], blocks):
        if block is None and not held:
            yield _parse(b"", line, header)[0]._replace(faults=[too_long(line)])
            line += 1
        elif block is None or len(held) > limits.RECORD_BYTES:
            break
        else:
            block = held + (block.replace(spaced + b'"', spaced[:1] + b'"') if spaced else block)
            rows, height = _parse(block, line, header)
            yield rows
            line, held = line + height, b"" if height == block.count(b"\n") else block.split(b"\n", height)[-1]
    if held:
        raise InputError(f"{file.name}:{line}: a quote is opened and never closed")


def _parse(block: bytes, first_line: int, header: Header) -> tuple[Rows, int]:
    """The whole rows of a block, and how many lines they take. The block may end inside a quoted cell."""
    block, faults = _decodable(block, first_line)
    # The last row is then either this blank line, or an unfinished row that has swallowed it.
    block += b"\n"
    ragged: list[Any] = []

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    places = [str(at) for at in range(len(header.names))]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(block),
        pyarrow.csv.ReadOptions(column_names=places, use_threads=False, block_size=len(block) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=header.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(places, pa.string()), null_values=["", _NULL], strings_can_be_null=True
        ),
    )
    parsed = np.ones(len(table) + len(ragged), bool)
    parsed[[row.number - 1 for row in ragged]] = False
    heights = np.ones(len(parsed), np.int64)
    if b'"' in block and len(parsed) != block.count(b"\n"):
        heights[~parsed] += np.array([row.text.count("\n") for row in ragged], np.int64)
        heights[parsed] += sum(_line_breaks(cells) for cells in table.columns)
    lines = first_line + np.cumsum(heights) - heights
    end = int(lines[-1])
    faults += [_ragged(row, int(lines[row.number - 1])) for row in ragged if row.text.strip(f' \t`"{header.separator}')]
    lines = lines[:-1][parsed[:-1]]
    table = _tidy(table.slice(0, len(lines)).columns, header.names)
    if table.num_columns and all(cells.null_count for cells in table.columns):
        filled = reduce(pc.or_, map(pc.is_valid, table.columns))
        if not pc.all(filled).as_py():
            table, lines = table.filter(filled), lines[filled.to_pylist()]
    return Rows(table, lines.tolist(), sorted(fault for fault in faults if fault.line < end)), end - first_line


def _line_breaks(cells: Any) -> Any:
    return np.array([count or 0 for count in pc.count_substring(cells, "\n").to_pylist()], np.int64)


def _ragged(row: Any, line: int) -> Fault:
    detail = f"{row.actual_columns} where the header has {row.expected_columns}"
    if more := row.text.count("\n"):
        detail += f"; a quote runs on to line {line + more}"
    elif row.actual_columns > row.expected_columns:
        detail += "; put quotes around a cell that holds the separator"
    return Fault(line, "wrong number of cells", detail)


def _decodable(block: bytes, first_line: int) -> tuple[bytes, list[Fault]]:
    """Blanks the lines that are not UTF-8."""
    if block.isascii() or _is_utf8(block):
        return block, []
    lines = block.split(b"\n")
    faults = [
        Fault(first_line + at, "invalid UTF-8", "save the file as UTF-8")
        for at, line in enumerate(lines)
        if not _is_utf8(line)
    ]
    for fault in faults:
        lines[fault.line - first_line] = b""
    return b"\n".join(lines), faults


def _is_utf8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True


def _tidy(columns: Sequence[Any], names: Sequence[str]) -> pa.Table:
    named = {name: _tidy_cells(cells) for name, cells in zip(names, columns, strict=True) if name}
    return pa.Table.from_arrays(list(named.values()), list(named))


def _tidy_cells(cells: Any) -> Any:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type not in (pa.string(), pa.large_string(), pa.string_view(), pa.binary()):
        return cells
    cells = cells.cast(pa.string())
    if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.ascii_trim_whitespace(cells)
    else:
        # Arrow's own `utf8_normalize` fails to compose in some of the releases that we accept.
        cells = _text_array([composed(cell or "").strip().encode() for cell in cells.to_pylist()])
    lengths = pc.binary_length(cells)
    if pc.min(lengths).as_py() != 0:
        return cells
    return pc.if_else(lengths.cast(pa.bool_()), cells, pa.nulls(len(cells), pa.string()))


def _text_array(texts: list[bytes]) -> Any:
    """From buffers, since `pa.array` would import pandas wherever it is installed."""
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(texts)))
