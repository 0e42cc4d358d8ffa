"""Writes the files that a command is asked for."""

import csv
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, TextIO

from stream_app.errors import InputError

Format = Literal["csv", "parquet"]

STANDARD_OUTPUT = Path("-")
# What a spreadsheet would run as a formula, or such text with the apostrophes that guard it.
_FORMULA = re.compile(r"'*(?![+-][\d.]+\Z)[=+\-@\t\r]")


def write_csv(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    csv.writer(file).writerows([guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def guarded(cell: str) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    """A cell of `write_csv`, as it was given."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    taken = set(map(_identity, inputs))
    for path in outputs:
        if path and path != STANDARD_OUTPUT:
            if _identity(path) in taken:
                raise InputError(f"{path} is already read or written by this command; choose another name")
            taken.add(_identity(path))


@contextmanager
def output_at(path: Path | None) -> Iterator[IO[bytes] | None]:
    if path is None:
        yield None
    elif path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with replacing(path) as file:
            yield file


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """The file takes the place of an earlier one only once it is whole, and keeps that one's permissions."""
    try:
        if path.exists() and not path.is_file():  # A device or a pipe.
            with path.open("wb") as file:
                yield file
            return
        final = path.resolve()
        draft = final.with_name(f".{final.name}.{os.getpid()}")
        try:
            with draft.open("wb") as file:
                if final.exists():
                    shutil.copymode(final, draft)
                yield file
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _identity(path: Path) -> object:
    """One file may have several names: through links, or on a disk that ignores case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
