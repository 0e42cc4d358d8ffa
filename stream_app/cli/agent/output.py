"""An `agent` command's answer as a table, CSV or JSON lines."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import click
import numpy as np
import orjson

from stream_app.agent.text import text_table
from stream_app.files.outputs import write_csv
from stream_app.names import printable

Columns = Mapping[str, Any]


def format_options(function: Callable[..., None]) -> Callable[..., None]:
    as_json = click.option("--json", "form", flag_value="json", help="Print JSON, one record a line.")
    as_csv = click.option("--csv", "form", flag_value="csv", help="Print CSV.")
    return as_json(as_csv(function))


def label_columns(variates: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """A column per variate, over their joint values with the last varying fastest."""
    grids = np.meshgrid(*(np.array(values, object) for values in variates.values()), indexing="ij")
    return {name: grid.ravel() for name, grid in zip(variates, grids, strict=True)}


def print_answer(labels: Columns, figures: Columns, form: str | None) -> None:
    """In JSON the labels go under "values", since a variate may have the name of a figure."""
    columns = [*labels.values(), *figures.values()]
    rows = zip(*(column.tolist() if isinstance(column, np.ndarray) else column for column in columns), strict=True)
    header = [*labels, *figures]
    if form == "json":
        for row in rows:
            record = {"values": dict(zip(labels, row, strict=False))} if labels else {}
            record.update(zip(figures, row[len(labels) :], strict=True))
            sys.stdout.write(orjson.dumps(record).decode() + "\n")
    elif form == "csv":
        print_csv([header, *rows])
    else:
        click.echo(text_table(header, ([_cell(value) for value in row] for row in rows), len(labels)))


def print_csv(rows: Iterable[Sequence[object]]) -> None:
    if sys.stdout.isatty():
        rows = ([printable(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    write_csv(sys.stdout, rows)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 5e-5 else f"{value:,.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else str(value)
