"""Chunks as files, so that memory follows the work in hand and not the number of visitors.

The files are only copies: Kafka, or the data folder's database, holds the truth. So none is synced to the disk, and
each is checked against its digest before it is believed.
"""

import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Iterable, Iterator, Set
from contextlib import closing, contextmanager
from io import FileIO
from itertools import count
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from stream_app.errors import StateError, StreamAppError
from stream_app.stages.storage import wire
from stream_app.stages.storage.table import Table

log = logging.getLogger(__name__)

_CHECK_EVERY_SECONDS = 600
_SUFFIX = ".chunk"


@contextmanager
def own_folder(parent: Path) -> Iterator[Path | None]:
    """The first numbered folder that no other process holds, or None if there can be none."""
    for number in count():
        folder = parent / str(number)
        try:
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            held = lock(folder)
        except (OSError, sqlite3.Error) as error:
            log.warning("All state is kept in memory, since the cache %s cannot be used: %s", parent, error)
            yield None
            return
        if held:
            with closing(held):
                yield folder
            return


def lock(folder: Path) -> sqlite3.Connection | None:
    """None if another process holds it. SQLite's lock works on every system, and ends with the process."""
    connection = sqlite3.connect(folder / "lock", timeout=0, isolation_level=None, check_same_thread=False)
    try:
        connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        connection.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return connection


class FileCache:
    """One shard's."""

    def __init__(self, folder: Path, overflows_to_memory: bool = False, spared_bytes: int = 0) -> None:
        """The first `spared_bytes` stay in memory."""
        self.folder, self._overflows_to_memory, self._spared_bytes = folder, overflows_to_memory, spared_bytes
        self._indexes: dict[str, tuple[str, wire.ChunkIndex]] = {}
        self._checked: dict[str, tuple[int, float]] = {}
        """By digest, the file's time of change when it was last found sound, and when that was."""

    def digests(self) -> set[str]:
        return {path.stem for path in self.folder.glob(f"*{_SUFFIX}")}

    def spares(self, size: int) -> bool:
        is_spared = size <= self._spared_bytes
        self._spared_bytes -= size * is_spared
        return is_spared

    def keep(self, data: bytes) -> str | None:
        digest = xxh3_64_hexdigest(data)
        if self._is_sound(digest):
            return digest
        path = self._path(digest)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(data)
        except OSError as error:
            path.unlink(missing_ok=True)
            if self._overflows_to_memory:
                return None
            raise StreamAppError(
                f"cannot write to the cache in {self.folder.parent}: {error.strerror}; nothing is lost, so give it "
                "more room and start again"
            ) from None
        self._note_sound(digest)
        return digest

    def read(self, digest: str) -> bytes:
        if (data := self._sound_data(digest)) is None:
            raise self._damaged(digest)
        return data

    def rows(self, digest: str, run: slice, columns: Iterable[str] = ()) -> Table:
        # Not mapped, since the system would then map megabytes around each of the few rows that are wanted.
        path, index = self._indexes.get(digest) or (os.fspath(self._path(digest)), None)
        if not (index or self._is_sound(digest)):
            raise self._damaged(digest)
        try:
            with FileIO(path) as file:

                def read_at(size: int, offset: int) -> bytes:
                    file.seek(offset)
                    if len(data := file.read(size)) < size:
                        raise self._damaged(digest)
                    return data

                index = index or wire.ChunkIndex(read_at)
                self._indexes[digest] = path, index
                return index.rows(read_at, run, columns)
        except OSError:
            raise self._damaged(digest) from None

    def rest(self) -> None:
        self._indexes.clear()

    def keep_only(self, digests: Set[str]) -> None:
        for digest in self._checked.keys() - digests:
            del self._checked[digest]
        for digest in self.digests() - digests:
            self._path(digest).unlink(missing_ok=True)

    def clear(self) -> None:
        self._checked.clear()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _is_sound(self, digest: str) -> bool:
        changed, checked = self._checked.get(digest, (0, 0))
        try:
            is_as_it_was = self._path(digest).stat().st_mtime_ns == changed
        except OSError:
            return False
        return (is_as_it_was and time.monotonic() < checked + _CHECK_EVERY_SECONDS) or bool(self._sound_data(digest))

    def _sound_data(self, digest: str) -> bytes | None:
        try:
            data = self._path(digest).read_bytes()
        except OSError:
            return None
        if xxh3_64_hexdigest(data) != digest:
            return None
        self._note_sound(digest)
        return data

    def _note_sound(self, digest: str) -> None:
        self._checked[digest] = self._path(digest).stat().st_mtime_ns, time.monotonic()

    def _path(self, digest: str) -> Path:
        return self.folder / f"{digest}{_SUFFIX}"

    def _damaged(self, digest: str) -> StateError:
        return StateError(f"the cached file {self._path(digest)} is damaged or gone; nothing is lost, so start again")
