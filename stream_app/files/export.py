"""Pools' results as one table of days by lines, for a warehouse or a spreadsheet."""

import io
from collections.abc import Iterable
from typing import Any

from stream_app.files.outputs import write_csv
from stream_app.snapshots import History, Weights

# With their Arrow types. Each watched metric adds a column of sums.
_COLUMNS = {
    "pool": "string",
    "date": "date32",
    "days": "int64",
    "slot": "string",
    "line": "string",
    "text": "string",
    "windows": "int64",
    "reward": "float64",
    "weight": "float64",
    "weight_low": "float64",
    "weight_high": "float64",
}


class Export:
    def __init__(self, histories: Iterable[History], weights: Iterable[Weights] = ()) -> None:
        """`weights` give the lines their copy."""
        histories = sorted(histories, key=lambda history: history.pool)
        texts = {(pool.pool, line.id): line.text for pool in weights for line in pool.lines}
        metrics = list(dict.fromkeys(name for pool in histories for line in pool.lines for name in line.watch))
        self._types = _COLUMNS | {f"watch_{name}": "float64" for name in metrics}
        self.rows: list[tuple[Any, ...]] = [
            (
                *(pool.pool, date, days, line.slot, line.id, texts.get((pool.pool, line.id))),
                *(line.windows[at], line.reward[at], line.weight[at], *(line.interval[at] or (None, None))),
                *(line.watch[name][at] if name in line.watch else None for name in metrics),
            )
            for pool in histories
            for at, (date, days) in enumerate(zip(pool.dates, pool.days, strict=True))
            for line in pool.lines
            if line.windows[at] or line.weight[at] is not None
        ]

    def csv(self, for_spreadsheets: bool = True) -> bytes:
        """Excel takes a file for UTF-8 only if it starts with a byte-order mark."""
        text = io.StringIO()
        write_csv(text, [self._types, *self.rows])
        return text.getvalue().encode("utf-8-sig" if for_spreadsheets else "utf-8")

    def parquet(self) -> bytes:
        import pyarrow as pa
        import pyarrow.parquet

        schema, file = pa.schema(self._types.items()), io.BytesIO()
        columns = [[row[at] for row in self.rows] for at in range(len(schema))]
        pyarrow.parquet.write_table(pa.table(columns, schema=schema), file)
        return file.getvalue()
