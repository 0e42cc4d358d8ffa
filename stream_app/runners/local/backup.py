"""Copies a data folder as of one moment, whether or not it is being served."""

from pathlib import Path

from stream_app.errors import InputError, StateError
from stream_app.runners.local.database import DATABASE, appearing_whole, explained, require_sound, visiting


def back_up(path: Path, destination: Path) -> int:
    """The copy is a data folder itself, and appears whole or not at all. Returns its size in bytes."""
    with visiting(path) as database, explained(destination):
        destination.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A write-ahead log left from another database would be applied to the copy.
        if any(destination.glob(f"{DATABASE}*")):
            raise InputError(f"{destination} already holds a data folder; name a new one, so that neither is lost")
        try:
            with appearing_whole(destination) as scratch:
                with explained(destination):
                    database.execute("VACUUM INTO ?", (str((scratch / DATABASE).absolute()),))
                require_sound(scratch)
        except StateError:
            raise StateError(
                f"{path / DATABASE} is damaged, so no backup was made. If `serve` is running, do not kill it: "
                "it writes the folder anew from memory when it notices, or when it is stopped"
            ) from None
        return (destination / DATABASE).stat().st_size
