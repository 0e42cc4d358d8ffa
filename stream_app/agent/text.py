"""Tables as aligned text."""

import unicodedata
from collections.abc import Iterable, Sequence

from stream_app.names import printable


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int) -> str:
    """The first `labels` columns are set to the left, and the others, the figures, to the right."""
    columns = []
    for number, column in enumerate(zip(header, *rows, strict=True)):
        cells = list(map(printable, column))
        widths = list(map(_width, cells))
        widest = max(widths)
        pad = str.ljust if number < labels else str.rjust
        columns.append([pad(cell, len(cell) + widest - width) for cell, width in zip(cells, widths, strict=True)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)
