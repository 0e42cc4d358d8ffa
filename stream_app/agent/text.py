"""Tables as aligned text."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from stream_app.names import printable


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int) -> str:
    """The first `labels` columns are set to the left, and the others, the figures, to the right."""
    columns = []
    for number, column in enumerate(zip(header, *rows, strict=True)):
        cells = list(map(printable, column))
        widths = list(map(cell_len, cells))
        widest = max(widths)
        pad = str.ljust if number < labels else str.rjust
        columns.append([pad(cell, len(cell) + widest - width) for cell, width in zip(cells, widths, strict=True)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
