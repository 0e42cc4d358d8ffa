"""How a command finds the `serve` that holds a folder. Whoever can read the folder may change the service."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from stream_app.errors import StreamAppError

_FILE = "address"


class Address(msgspec.Struct):
    url: str
    key: str


@contextmanager
def left_in(folder: Path, address: Address) -> Iterator[None]:
    path = folder / _FILE
    # A full disk must not keep pages from being drawn.
    with suppress(OSError):
        path.unlink(missing_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(msgspec.json.encode(address))
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


def address_of(folder: Path) -> Address:
    try:
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=Address)
    except (OSError, msgspec.DecodeError):
        raise StreamAppError(f"{folder} is in use by a process that is not listening yet; try again") from None
