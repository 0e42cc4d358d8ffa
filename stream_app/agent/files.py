"""The agent's tables: rows, metadata and utilities."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from typing import TYPE_CHECKING, Any

from stream_app.agent.variates import hint
from stream_app.errors import InputError
from stream_app.events.native import Unusable
from stream_app.events.spellings import Numbers
from stream_app.files.outputs import unguarded
from stream_app.names import repeated

if TYPE_CHECKING:
    import pyarrow as pa

AnyPath = str | PathLike[str]

_VALUE_COLUMN = re.compile(r"[Vv]\d+|column_\d+")


def read_rows(path: AnyPath, expect: Collection[str] = ()) -> "pa.Table":
    from stream_app.files.tables import read_table

    return read_table(path, expect)


@contextmanager
def about(path: AnyPath) -> Iterator[None]:
    """Names the file in the errors that it causes."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def metadata_rows(variates: Mapping[str, Sequence[str]]) -> list[Sequence[object]]:
    widest = max(map(len, variates.values()))
    header = ["variate", "domainsize", *(f"V{number + 1}" for number in range(widest))]
    rows = ([name, len(values), *values, *[""] * (widest - len(values))] for name, values in variates.items())
    return [header, *rows]


def read_metadata(path: AnyPath) -> dict[str, list[str]]:
    """The values that are listed count, whatever `domainsize` says, so that adding a value is one edit."""
    columns = _read_grid(path, ("variate", "domainsize", "V1", "V2"))
    with about(path):
        if not {"variate", "V1"} <= columns.keys():
            raise InputError("a metadata file has the header variate,domainsize,V1,V2,... and a row per variate")
        names = _row_names(columns["variate"], "variate")
        listed = [cells for column, cells in columns.items() if _VALUE_COLUMN.fullmatch(column)]
        return {name: [unguarded(cells[row]) for cells in listed if cells[row]] for row, name in enumerate(names)}


def read_utilities(path: AnyPath, outcomes: Collection[str]) -> dict[str, dict[str, float]]:
    """A table with a column per outcome. The first of its other columns names the decisions."""
    columns = _read_grid(path, outcomes)
    with about(path):
        others = [name for name in columns if name not in outcomes]
        if not others:
            raise InputError("the utilities need a first column that names each row's decision")
        for outcome in outcomes:
            if outcome not in columns:
                raise InputError(
                    f"there is no column for the outcome {outcome!r}{hint(outcome, others[1:] or columns)}"
                )
        utilities = {
            decision: {
                each: parse_utility(columns[each][row] or "", f"{decision!r} under {each!r}") for each in outcomes
            }
            for row, decision in enumerate(_row_names(columns[others[0]], "decision"))
        }
        *rows, (name, last) = utilities.items()
        # A spreadsheet's row of totals would often be the best decision.
        is_total = name.casefold().endswith(("total", "totals", "sum")) and all(
            math.isclose(last[each], sum(row[each] for _, row in rows), abs_tol=0.01) for each in outcomes
        )
        return dict(rows) if rows and is_total else utilities


def parse_utility(text: str, of: str) -> float:
    """A comma may group thousands or mark decimals. 1,200 could be either, and is refused."""
    with suppress(Unusable):
        if math.isfinite(utility := Numbers().read(text.strip())):
            return utility
    raise InputError(f"the utility of {of} is {text!r}; write a plain number, such as -1250.5")


def _read_grid(path: AnyPath, expect: Collection[str]) -> dict[str, list[Any]]:
    from stream_app.files.tables import read_grid

    return {unguarded(name): cells for name, cells in read_grid(path, expect).items()}


def _row_names(cells: list[str | None], what: str) -> list[str]:
    names = [unguarded(cell or "") for cell in cells]
    if not names:
        raise InputError(f"there is no row; each {what} needs one")
    if "" in names:
        raise InputError(f"row {names.index('') + 1} names no {what}")
    if name := repeated(names):
        raise InputError(f"the {what} {name!r} has two rows")
    return names
