"""Rows in any of the shapes that users hold them in, as batches of coded columns."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_app.agent.variates import Variates, hint, label
from stream_app.errors import InputError, nearest
from stream_app.names import repeated

#: An iterable of {name: value}, {name: column}, a data frame, an Arrow table, or the path of a table.
Rows = Any

MISSING = -1
_BATCH_ROWS = 8_192
_MANY_VALUES = 100
_NUMBER = re.compile(r"[+-]?[\d.,]+")


@dataclass(frozen=True, slots=True)
class RowBatch:
    #: How many rows came before.
    start: int
    length: int
    columns: Mapping[str, Any]
    #: Mappings may each leave a name out. A table has a column or does not.
    is_table: bool = True

    def indexes(self, variates: Variates, name: str) -> NDArray[np.int32]:
        """Each row's value of a variate, as an index into its values, or MISSING."""
        if name not in self.columns:
            if self.is_table or self.misspelling(variates, name):
                raise InputError(f"the rows have no column {name!r}{hint(name, self.others(variates) or self.columns)}")
            return np.full(self.length, MISSING, np.int32)
        labels, codes = _factorize(name, self.columns[name])
        known = variates.indexes[name]
        unknown = MISSING - 1
        indexes = np.array([MISSING if text is None else known.get(text, unknown) for text in labels], np.int32)[codes]
        if len(faults := np.flatnonzero(indexes == unknown)):
            text = labels[codes[faults[0]]] or ""
            raise InputError(
                f"row {self.start + faults[0] + 1:,}: unknown value {text[:200]!r} of {name!r}{hint(text, known)}"
            )
        return np.asarray(indexes)

    def others(self, variates: Variates) -> list[str]:
        """The columns that are not variates."""
        return [name for name in self.columns if name not in variates.domains]

    def misspelling(self, variates: Variates, name: str) -> bool:
        """Whether a variate's column is absent, while another looks as if it was meant to be it."""
        return name not in self.columns and bool(nearest(name, self.others(variates)))


def batches(rows: Rows, expect: Collection[str] = ()) -> Iterator[RowBatch]:
    if isinstance(rows, str | PathLike):
        from stream_app.agent.files import read_rows

        rows = read_rows(rows, expect)
    if hasattr(rows, "column_names"):
        yield _table(zip(rows.column_names, rows.columns, strict=True))
    elif hasattr(rows, "columns"):
        yield _table((name, rows[name]) for name in rows.columns)
    elif isinstance(rows, Mapping):
        yield _table(rows.items())
    elif isinstance(rows, Iterable):
        yield from _mappings(iter(rows))
    else:
        raise InputError(f"rows must be mappings, a data frame or a file's path, not a {type(rows).__name__}")


def guess_metadata(rows: Rows, names: Iterable[str] | None = None) -> dict[str, list[str]]:
    """A first draft of the variates: each column, or each of `names`, with the values seen in it, sorted.

    A value that is possible but was never seen is not in the draft, and must be added by hand.
    """
    wanted = [names] if isinstance(names, str) else list(names or ())
    return values_seen(batches(rows, wanted), wanted)


def looks_nominal(values: Collection[str], rows: int) -> bool:
    """False for ids, times and amounts: many values, which hardly repeat or which have decimals."""
    if len(values) <= _MANY_VALUES:
        return True
    are_amounts = all(map(_NUMBER.fullmatch, values)) and not all(value.isdigit() for value in values)
    return not are_amounts and 2 * len(values) < rows


def values_seen(parts: Iterable[RowBatch], names: Sequence[str] = ()) -> dict[str, list[str]]:
    seen: dict[str, set[str]] = {}
    for batch in parts:
        for name, column in batch.columns.items():
            values = seen.setdefault(name, set())
            if not names or name in names:
                values.update(filter(None, _factorize(name, column)[0]))
    for name in names:
        if name not in seen:
            raise InputError(f"the rows have no column {name!r}{hint(name, seen)}")
    # A column with no value at all is no variate: it would make every row incomplete.
    guess = {name: sorted(seen[name]) for name in names or seen if names or seen[name]}
    if not any(guess.values()):
        raise InputError("there are no rows to guess the variates from")
    return guess


def _table(named_columns: Iterable[tuple[object, Any]]) -> RowBatch:
    pairs = [(str(name), column) for name, column in named_columns]
    if twice := repeated(name for name, _ in pairs):
        raise InputError(f"the rows have the column {twice!r} twice")
    if any(isinstance(column, str) or not hasattr(column, "__len__") for _, column in pairs):
        raise InputError("rows must be a list of {name: value}, or {name: [values]}; put a single row in a list")
    lengths = {len(column) for _, column in pairs}
    if len(lengths) > 1:
        raise InputError(f"the columns differ in length: from {min(lengths):,} to {max(lengths):,}")
    return RowBatch(0, max(lengths, default=0), dict(pairs))


def _mappings(rows: Iterator[Any]) -> Iterator[RowBatch]:
    start = 0
    while some := list(islice(rows, _BATCH_ROWS)):
        for kind in set(map(type, some)):
            if not issubclass(kind, Mapping):
                raise InputError(f"a row must be {{name: value}}, not a {kind.__name__}")
        names = dict.fromkeys(chain.from_iterable(some))
        yield RowBatch(start, len(some), {str(name): [row.get(name) for row in some] for name in names}, is_table=False)
        start += len(some)


def _factorize(name: str, column: Any) -> tuple[list[str | None], NDArray[Any]]:
    """A column's distinct labels, and each row's index among them."""
    try:
        if hasattr(column, "dictionary_encode") and not hasattr(column.type, "index_type"):
            coded = column.dictionary_encode(null_encoding="encode")
            coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
            # `to_numpy` would import pandas, where it is installed.
            return list(map(label, coded.dictionary.to_pylist())), np.from_dlpack(coded.indices)
        if hasattr(column, "factorize") and column.dtype != object:
            codes, distinct = column.factorize(use_na_sentinel=False)
            return list(map(label, distinct.tolist())), codes
        return _factorize_values(column.to_pylist() if hasattr(column, "to_pylist") else list(column))
    except (TypeError, NotImplementedError, InputError):
        raise InputError(f"each value of {name!r} must be one label, such as text or a number") from None


def _factorize_values(values: list[Any]) -> tuple[list[str | None], NDArray[Any]]:
    distinct = dict.fromkeys(values)
    if not all(value is None or isinstance(value, str) for value in distinct):
        # 1, 1.0 and True are one key of a dict, but three labels.
        values = list(map(label, values))
        distinct = dict.fromkeys(values)
    codes = {value: code for code, value in enumerate(distinct)}
    return list(map(label, codes)), np.fromiter(map(codes.__getitem__, values), np.int32, len(values))
