"""Writes the files that a command is asked for."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from stream_app.errors import InputError

STANDARD_OUTPUT = Path("-")


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    taken = {os.path.realpath(path) for path in inputs}
    for path in outputs:
        if path and path != STANDARD_OUTPUT:
            if os.path.realpath(path) in taken:
                raise InputError(f"{path} is already read or written by this command; choose another name")
            taken.add(os.path.realpath(path))


@contextmanager
def output_at(path: Path | None) -> Iterator[IO[bytes] | None]:
    """A file takes the place of an earlier one only once it is whole."""
    if path is None or path == STANDARD_OUTPUT:
        yield sys.stdout.buffer if path else None
        return
    is_device = path.exists() and not path.is_file()
    final = path if is_device else path.resolve()
    partial = final if is_device else final.with_name(f".{final.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            yield file
        if not is_device:
            partial.replace(final)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not is_device and partial.exists():
            partial.unlink()
