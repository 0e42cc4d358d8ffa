"""Trials as Parquet or CSV, a batch at a time in both directions."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, Self

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from stream_app.errors import InputError
from stream_app.events.native import Unusable
from stream_app.events.spellings import Numbers, read_context, read_flag, read_lines
from stream_app.files.opening import list_files, open_file
from stream_app.files.outputs import Format, guarded, unguarded
from stream_app.files.rows import read_rows
from stream_app.files.text import line_records
from stream_app.stages.ids import id_texts
from stream_app.stages.observations import IDS, TRIALS, context_of
from stream_app.stages.storage.table import ABSENT, Column, Table, concat

_BATCH_ROWS = 1 << 16
_REQUIRED = ("time", "lines", "reward")
_TEXTS = pa.list_(pa.string())
_NEVER_IN_A_NAME = "\x1f"


class TrialWriter:
    """It holds one batch at most. Leave it, and the file is whole."""

    def __init__(self, file: IO[bytes], format: Format, with_ids: bool, pool: str | None = None) -> None:
        self.rows, self._pool = 0, pool
        self._ids, self._columns = IDS if with_ids else (), _as_text if format == "csv" else _typed
        self._waiting: list[Table] = []
        self._waiting_rows = 0
        schema = self._arrow(TRIALS.empty()).schema
        if format == "csv":
            self._writer = pyarrow.csv.CSVWriter(file, schema)
        else:
            self._writer = pyarrow.parquet.ParquetWriter(file, schema, compression="zstd")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self._flush()
        self._writer.close()

    def write(self, trials: Table) -> None:
        if self._pool is not None:
            trials = trials.take(np.array([name == self._pool for name in trials.names["pool"]], bool)[trials["pool"]])
        self._waiting.append(TRIALS.of(trials))
        self.rows += len(trials)
        self._waiting_rows += len(trials)
        if self._waiting_rows >= _BATCH_ROWS or len(self._waiting) >= _BATCH_ROWS // 64:
            self._flush()

    def _flush(self) -> None:
        if self._waiting_rows:
            self._writer.write_table(self._arrow(concat(self._waiting)))
        self._waiting, self._waiting_rows = [], 0

    def _arrow(self, trials: Table) -> Any:
        ids = {name: pa.array(id_texts(trials[name]), pa.string()) for name in self._ids}
        return pa.table(self._columns(trials) | ids)


def _typed(trials: Table) -> dict[str, Any]:
    on_page, is_watched = trials["lines"] != ABSENT, trials["metrics"] != ABSENT
    contexts = [list(context_of(label).items()) for label in trials.names["context"]]
    # By way of text, in which the float32 nearest to 0.1 is 0.1.
    propensities = pa.array(_cells(trials["propensities"], on_page), from_pandas=True).cast(pa.string())
    has_propensities = ~np.isnan(trials["propensities"]).all(axis=1)
    watch = _labels(trials.names["metrics"], trials["metrics"][is_watched]), _cells(trials["watch"], is_watched)
    return {
        "pool": _labels(trials.names["pool"], trials["pool"]),
        "phase": pa.array(trials["phase"]),
        "time": pa.array(trials["time"], pa.timestamp("ms", "UTC")),
        "lines": _lists(_labels(trials.names["lines"], trials["lines"][on_page]), on_page),
        "slots": _lists(
            _labels(trials.names["slots"], _cells(trials["slots"], on_page)),
            on_page,
            trials["slots"].max(axis=1) != ABSENT,
        ),
        "propensities": _lists(propensities.cast(pa.float64()), on_page, has_propensities),
        "holdout": pa.array(trials["holdout"]),
        "context": _labels(contexts, trials["context"], pa.map_(pa.string(), pa.string())),
        "eligible": _labels(map(orjson.loads, trials.names["eligible"]), trials["eligible"], _TEXTS),
        "reward": pa.array(trials["reward"]),
        "watch": pa.MapArray.from_arrays(_offsets(is_watched), watch[0], pa.array(watch[1], pa.float64())),
    }


def _as_text(trials: Table) -> dict[str, Any]:
    """Lists as `h2|b1`, which is how events may have them too, and mappings as JSON."""
    columns = _typed(trials)
    time, watch = columns["time"].cast(pa.timestamp("ms")).cast(pa.string()), columns["watch"]
    names = _each_distinct(lambda name: orjson.dumps(name).decode(), watch.keys)
    pairs = pa.ListArray.from_arrays(
        watch.offsets, pc.binary_join_element_wise(names, watch.items.cast(pa.string()), ":")
    )
    for name in ("lines", "slots", "eligible"):
        columns[name] = _each_distinct(_list_as_text, _joined(columns[name], _NEVER_IN_A_NAME))
    return columns | {
        "pool": _each_distinct(guarded, columns["pool"]),
        "time": pc.binary_join_element_wise(pc.replace_substring(time, " ", "T"), "Z", ""),
        "propensities": _joined(columns["propensities"], "|"),
        "context": _labels(trials.names["context"], trials["context"]),
        "watch": pc.binary_join_element_wise("{", pc.binary_join(pairs, ","), "}", ""),
    }


def _labels(labels: Iterable[object], codes: Column, kind: Any = None) -> Any:
    return pa.array(list(labels), kind or pa.string()).take(pa.array(codes, mask=codes == ABSENT))


def _cells(column: Column, wanted: Column) -> Column:
    """Of a list for each row, which may be narrower or wider than the mask."""
    cells = np.full(wanted.shape, np.nan if column.dtype.kind == "f" else ABSENT, column.dtype)
    cells[:, : column.shape[1]] = column[:, : wanted.shape[1]]
    picked: Column = cells[wanted]
    return picked


def _offsets(filled: Column) -> Any:
    return pa.array(np.append(0, filled.sum(axis=1).cumsum()), pa.int32())


def _lists(values: Any, filled: Column, is_given: Any = None) -> Any:
    lists = pa.ListArray.from_arrays(_offsets(filled), values)
    return lists if is_given is None else lists.take(pa.array(np.arange(len(lists)), mask=~is_given))


def _joined(lists: Any, separator: str) -> Any:
    cells = pc.fill_null(lists.values.cast(pa.string()), "")
    return pc.binary_join(pa.ListArray.from_arrays(lists.offsets, cells, mask=lists.is_null()), separator)


def _each_distinct(change: Callable[[str], str], texts: Any) -> Any:
    coded = texts.dictionary_encode()
    return pa.array(map(change, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def _list_as_text(joined: str) -> str:
    names = joined.split(_NEVER_IN_A_NAME)
    if "|" in joined or joined[:1] in ("", "[", "{") or any(name != name.strip() for name in names):
        return orjson.dumps(names if joined else []).decode()
    return guarded("|".join(names))


def observations_in(trials: Any) -> Iterator[Mapping[str, Any]]:
    """From a file of trials, a data frame of one, or observations as they are."""
    if isinstance(trials, str | os.PathLike):
        return _read(trials)
    return map(_observation, trials.to_dict("records") if hasattr(trials, "to_dict") else trials)


def _read(path: str | os.PathLike[str]) -> Iterator[Mapping[str, Any]]:
    for file in (file for each in list_files([path]) for file in open_file(each)):
        # `replay --observations` writes JSON lines.
        is_json = file.head.removeprefix(BOM_UTF8).lstrip().startswith(b"{")
        batches: Iterator[Any] = line_records(file) if is_json else read_rows(file, TRIALS.columns)
        for rows, lines, faults in batches:
            for fault in faults:
                raise InputError(f"{file.name}:{fault.line}: {fault.reason}: {fault.detail}".rstrip(": "))
            for line, row in zip(lines, rows if is_json else rows.to_pylist(), strict=True):
                try:
                    yield _observation(orjson.loads(row) if is_json else row)
                except (InputError, orjson.JSONDecodeError) as error:
                    raise InputError(f"{file.name}:{line}: {error}") from None


def _observation(given: Any) -> dict[str, Any]:
    """Other columns, such as those joined from elsewhere, stay as they are."""
    row = dict(given) if isinstance(given, Mapping) else {}
    for name, read in _READERS.items():
        if (cell := row.get(name)) is not None:
            try:
                # A data frame marks an empty cell as NaN.
                row[name] = None if isinstance(cell, float) and cell != cell else read(cell)
            except (Unusable, ValueError, TypeError, OverflowError):
                raise InputError(f"the column {name} cannot hold {str(cell)[:60]!r}") from None
    if missing := [name for name in _REQUIRED if row.get(name) is None]:
        raise InputError(f"a trial has no {missing[0]!r}; `stream-app export --trials` writes what is needed")
    return row


def _names(cell: Any) -> list[Any]:
    if isinstance(cell, str):
        return read_lines(unguarded(cell))
    return list(cell) if isinstance(cell, Iterable) else [str(cell)]


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except ValueError:  # A spreadsheet may have saved it as 0,25.
        return Numbers().read(cell)


def _numbers(cell: Any) -> list[float | None]:
    return [None if each in (None, "") else _number(each) for each in _names(cell)]


def _mapping(cell: Any) -> dict[str, Any]:
    return dict(read_context(cell) if isinstance(cell, str) else cell)


_READERS: dict[str, Callable[[Any], Any]] = {
    "pool": lambda cell: unguarded(str(cell)),
    "phase": lambda cell: int(_number(cell)),
    "time": lambda cell: cell if isinstance(cell, str | int | float) else _iso(cell),
    "lines": _names,
    "slots": _names,
    "propensities": _numbers,
    "holdout": read_flag,
    "context": _mapping,
    "eligible": _names,
    "reward": _number,
    "watch": _mapping,
    **dict.fromkeys(IDS, str),
}


def _iso(moment: Any) -> str:
    return str(moment.isoformat(timespec="milliseconds")).replace("+00:00", "Z")
