"""Copies a data folder as of one moment, whether or not it is being served."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from stream_app.errors import InputError
from stream_app.runners.local.folder import DATABASE, explained, visiting


def back_up(path: Path, destination: Path) -> int:
    """The copy is a data folder itself, and appears whole or not at all. Returns its size in bytes."""
    with visiting(path) as database, explained(destination):
        destination.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A write-ahead log left from another database would be applied to the copy.
        if any(destination.glob(f"{DATABASE}*")):
            raise InputError(f"{destination} already holds a data folder; name a new one, so that neither is lost")
        with TemporaryDirectory(prefix="unfinished-", dir=destination) as scratch:
            copy = Path(scratch, DATABASE)
            database.execute("VACUUM INTO ?", (str(copy.absolute()),))
            with copy.open("rb+") as file:
                os.fsync(file.fileno())
            size = copy.rename(destination / DATABASE).stat().st_size
        _sync_names(destination)
    return size


def _sync_names(folder: Path) -> None:
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
