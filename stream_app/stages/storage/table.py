"""Rows as columns. Names are small codes into a sorted list, so comparing codes compares names."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]
Names = tuple[str, ...]
ABSENT = -1
"""The code of no name. It also pads the rows of a column that holds a list of names. NaN pads a list of numbers."""


class Table:
    """Never changed once made. The rows of a column may share their memory, which `ufunc.at` does not notice."""

    __slots__ = ("columns", "names")

    def __init__(self, columns: Mapping[str, Column], names: Mapping[str, Names] | None = None) -> None:
        self.columns = columns
        self.names = names or {}

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, column: str) -> Column:
        return self.columns[column]

    def take(self, rows: Column | slice) -> "Table":
        """By indexes, a mask or a slice."""
        if isinstance(rows, slice):
            return Table({name: column[rows] for name, column in self.columns.items()}, self.names)
        if rows.dtype == bool and rows.all():
            return self
        indexes = rows.nonzero()[0] if rows.dtype == bool else rows
        return Table({name: taken(column, indexes) for name, column in self.columns.items()}, self.names)

    def having(self, **columns: Column) -> "Table":
        return Table({**self.columns, **columns}, self.names)

    def naming(self, column: str, codes: Column, names: Names) -> "Table":
        return Table({**self.columns, column: codes}, {**self.names, column: names})

    def without(self, *dropped: str) -> "Table":
        return Table(
            {name: column for name, column in self.columns.items() if name not in dropped},
            {name: names for name, names in self.names.items() if name not in dropped},
        )

    def sorted(self) -> "Table":
        """By every column in turn, so that the order in which the rows came leaves no trace."""
        return self.take(np.lexsort(list(self.columns.values())[::-1]))

    def compact(self) -> "Table":
        """An unused feature has columns that never differ. From here on they cost nothing."""
        return Table({name: compacted(column) for name, column in self.columns.items()}, self.names)

    def pruned(self) -> "Table":
        """The same rows without the names and padding that none of them needs."""
        table = self
        for name, names in self.names.items():
            codes = self[name]
            width = codes.shape[-1]
            while codes.ndim == 2 and width > 1 and _are_absent(codes[:, width - 1]):
                width -= 1
            codes = codes[..., :width]
            used = np.zeros(len(names) + 1, bool)
            # As a rule the first rows already use every name.
            used[codes[: 16 * len(used)]] = True
            if not (used[:-1].all() or is_repeated(codes)):
                used[codes.astype(np.intp)] = True
            if not used[:-1].all():
                kept = tuple(names[code] for code in used[:-1].nonzero()[0].tolist())
                codes, names = _recode(codes, used.cumsum()[:-1] - 1, len(kept)), kept
            table = table.naming(name, codes, names)
        for name, column in self.columns.items():
            while column.ndim == 2 and column.dtype.kind == "f" and column.size and _are_nan(column[:, -1]):
                table = table.having(**{name: (column := column[:, :-1])})
        return table

    def by(self, labels: Column) -> "Table":
        """In the order of the labels, which are small whole numbers, and otherwise as they were."""
        if (labels[1:] >= labels[:-1]).all():
            return self
        # On narrow integers a stable sort is a radix sort.
        return self.take(labels.astype(code_type(int(labels.max()) + 1)).argsort(kind="stable"))

    def groups(self, labels: Column) -> Iterator[tuple[int, "Table"]]:
        """The rows of each label, in their order."""
        counts, ordered = np.bincount(labels), self.by(labels)
        present = counts.nonzero()[0]
        bounds = [0, *counts[present].cumsum().tolist()]
        for label, (start, end) in zip(present.tolist(), pairwise(bounds), strict=True):
            yield label, ordered.take(slice(start, end))

    def pieces(self, most_bytes: int, stretch: int = 1) -> Iterator["Table"]:
        """Runs of rows that each fit in so many bytes, where a byte of a column is written as `stretch` at most."""
        table = self.pruned()
        size = stretch * sum(column.nbytes for column in table.columns.values())
        # Twice, since JSON may escape every character of a name.
        size += sum(2 * len("".join(names).encode()) + 3 * len(names) for names in table.names.values())
        if size <= most_bytes or len(table) == 1:
            yield table
            return
        step = max(1, int(0.95 * len(table) * most_bytes / size))
        for start in range(0, len(table), step):
            yield from table.take(slice(start, start + step)).pieces(most_bytes, stretch)


NAME, NAMES, NUMBERS = "a name", "a list of names", "a list of numbers"


class Layout:
    """The columns of a kind of table: each has a NumPy type, or holds a `NAME`, `NAMES` or `NUMBERS` for each row."""

    def __init__(self, **columns: Any) -> None:
        self.columns = columns

    def plus(self, **columns: Any) -> "Layout":
        return Layout(**self.columns, **columns)

    def of(self, rows: Table) -> Table:
        """Just these columns of a table that has them all."""
        for name, kind in self.columns.items():
            if not isinstance(kind, str) and rows[name].dtype != kind:
                raise TypeError(f"the column {name} is {rows[name].dtype}, and not {np.dtype(kind)}")
        return Table({name: rows[name] for name in self.columns}, {name: rows.names[name] for name in self._named})

    def missing_from(self, rows: Table) -> dict[str, Any]:
        return {name: kind for name, kind in self.columns.items() if name not in rows.columns}

    def empty(self) -> Table:
        lists: dict[str, Column] = {
            NAME: np.zeros(0, np.int8),
            NAMES: np.zeros((0, 1), np.int8),
            NUMBERS: np.zeros((0, 0), np.float32),
        }
        columns = {name: lists[kind] if kind in lists else np.zeros(0, kind) for name, kind in self.columns.items()}
        return Table(columns, dict.fromkeys(self._named, ()))

    @cached_property
    def _named(self) -> list[str]:
        return [name for name, kind in self.columns.items() if kind in (NAME, NAMES)]


def concat(tables: Sequence[Table]) -> Table:
    """The tables have the same columns."""
    filled = [table for table in tables if len(table)]
    if len(filled) <= 1:
        return next(iter((*filled, *tables)), Table({}))
    columns, names = {}, {}
    for name in filled[0].columns:
        parts = [table[name] for table in filled]
        if name in filled[0].names:
            names[name], parts = _unite([table.names[name] for table in filled], parts)
        if parts[0].ndim == 2:
            width = max(part.shape[1] for part in parts)
            parts = [widen(part, width) for part in parts]
        is_uniform = all(map(is_repeated, parts)) and len({part[:1].tobytes() for part in parts}) == 1
        columns[name] = _repeated(parts[0], sum(map(len, parts))) if is_uniform else np.concatenate(parts)
    return Table(columns, names)


def _are_absent(codes: Column) -> bool:
    return not len(codes) or bool(codes[0] == ABSENT and codes.max() == ABSENT)


def _are_nan(numbers: Column) -> bool:
    return bool(np.isnan(numbers[0]) and np.isnan(numbers).all())


def _repeated(column: Column, count: int) -> Column:
    """Its first row so many times, in a column that takes no memory, and no time to sort or to split."""
    row = column[:1].copy()
    return np.ndarray((count, *row.shape[1:]), row.dtype, row.tobytes(), strides=(0, *row.strides[1:]))


def is_repeated(column: Column) -> bool:
    return not column.strides[0] and bool(column.size)


def compacted(column: Column) -> Column:
    """As `_repeated`, if all of it is the same. Floats are left alone, since 0.0 equals -0.0."""
    may_be_uniform = column.size and column.dtype.kind != "f" and column.item(0) == column.item(-1)
    return _repeated(column, len(column)) if may_be_uniform and (column == column.item(0)).all() else column


def taken(column: Column, indexes: Column) -> Column:
    return _repeated(column, len(indexes)) if is_repeated(column) else column.take(indexes, axis=0)


def code_type(count: int) -> type[np.signedinteger[Any]]:
    return np.int8 if count <= 1 << 7 else np.int16 if count <= 1 << 15 else np.int32


def codes_in(names: Sequence[str], among: Sequence[str], missing: int) -> Column:
    position = dict(zip(among, range(len(among)), strict=True))
    return np.array([position.get(name, missing) for name in names], np.intp)


def _recode(codes: Column, new_codes: Column, count: int) -> Column:
    lookup = np.full(len(new_codes) + 1, ABSENT, code_type(count))
    lookup[:-1] = new_codes
    return _repeated(lookup.take(codes[:1]), len(codes)) if is_repeated(codes) else lookup.take(codes)


def _unite(lists: list[Names], parts: list[Column]) -> tuple[Names, list[Column]]:
    if lists.count(lists[0]) == len(lists):
        return lists[0], parts
    united = tuple(sorted(set().union(*lists)))
    position = dict(zip(united, range(len(united)), strict=True)).__getitem__
    return united, [
        part if len(names) == len(united) else _recode(part, np.fromiter(map(position, names), np.intp), len(united))
        for names, part in zip(lists, parts, strict=True)
    ]


def widen(part: Column, width: int) -> Column:
    if part.shape[1] == width:
        return part
    wide = np.full((len(part), width), np.nan if part.dtype.kind == "f" else ABSENT, part.dtype)
    wide[:, : part.shape[1]] = part
    return wide
