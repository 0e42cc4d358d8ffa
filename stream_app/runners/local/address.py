"""How a command finds the `serve` that holds a folder. Whoever can read the folder may change the service."""

import os
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from stream_app.errors import StreamAppError
from stream_app.settings.load import Settings
from stream_app.settings.section import Secret

if TYPE_CHECKING:
    from stream_app.web.service import Service

_FILE = "address"


class Address(msgspec.Struct):
    url: str
    key: str


@asynccontextmanager
async def listening(service: "Service", settings: Settings, folder: Path) -> AsyncIterator[str]:
    """Yields the URL of the service's HTTP server, which it leaves in the folder with a key of its own."""
    from stream_app.web.server import http_server

    key = secrets.token_hex(32)
    async with http_server(service, settings.http, "serve", Secret(key), settings.notify) as url:
        with _left_in(folder, Address(url, key)):
            yield url


@contextmanager
def _left_in(folder: Path, address: Address) -> Iterator[None]:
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
