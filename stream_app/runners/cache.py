"""Chunks as files, so that memory follows the work in hand and not the number of visitors.

The files are only copies: Kafka, or the data folder's database, holds the truth. So none is synced to the disk, and
every byte is checked each time that it is read.
"""

import logging
import os
import shutil
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Set
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from stream_app.errors import StateError, StreamAppError
from stream_app.stages.storage import wire
from stream_app.stages.storage.table import Table

log = logging.getLogger(__name__)

_BLOCK_BYTES = 8 << 10
_SUFFIX = ".chunk"
SCRATCH = "stream-app-"
"""Starts the name of a temporary folder. One that a kill left behind holds ids that `forget` would never reach."""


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
                for left in folder.glob(f"{SCRATCH}*"):
                    shutil.rmtree(left, ignore_errors=True)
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


class CacheError(StateError):
    """A cached file is damaged. The state must be restored from its checkpoint, which makes the file anew."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"the cached file {path} is damaged or gone; start again, and it is made anew")


class _File:
    """It stays open, so it can still be read once someone has removed it."""

    def __init__(self, path: Path, data: bytes) -> None:
        self._path, self.size, self._checksums = path, len(data), _checksums(data)
        self._handle = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self._handle)

    def read_at(self, size: int, offset: int) -> bytes:
        # Not mapped, since the system would then map megabytes around each of the few rows that are wanted.
        first, last = offset // _BLOCK_BYTES, -(-(offset + size) // _BLOCK_BYTES)
        try:
            start = os.lseek(self._handle, first * _BLOCK_BYTES, os.SEEK_SET)
            blocks = os.read(self._handle, (last - first) * _BLOCK_BYTES)
        except OSError:
            raise CacheError(self._path) from None
        if _checksums(blocks) != self._checksums[8 * first : 8 * last]:
            raise CacheError(self._path)
        return blocks[offset - start : offset - start + size]


class FileCache:
    """One shard's."""

    def __init__(self, folder: Path, overflows_to_memory: bool = False, spared_bytes: int = 0) -> None:
        """The first `spared_bytes` stay in memory."""
        self.folder, self._overflows_to_memory, self._spared_bytes = folder, overflows_to_memory, spared_bytes
        self._files: dict[str, _File] = {}
        self._indexes: dict[str, wire.ChunkIndex] = {}

    def digests(self) -> set[str]:
        return {path.stem for path in self.folder.glob(f"*{_SUFFIX}")}

    def spares(self, size: int) -> bool:
        is_spared = size <= self._spared_bytes
        self._spared_bytes -= size * is_spared
        return is_spared

    def keep(self, data: bytes) -> str | None:
        digest = xxh3_64_hexdigest(data)
        if self._opened(digest):
            return digest
        path = self._path(digest)
        try:
            # Where memory will do, a data folder that has gone is left for its owner to make anew.
            self.folder.parent.mkdir(mode=0o700, parents=not self._overflows_to_memory, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            path.write_bytes(data)
            self._files[digest] = _File(path, data)
        except OSError as error:
            path.unlink(missing_ok=True)
            if self._overflows_to_memory:
                return None
            raise StreamAppError(
                f"cannot write to the cache in {self.folder.parent}: {error.strerror}; nothing is lost, so give it "
                "more room and start again"
            ) from None
        return digest

    def read(self, digest: str) -> bytes:
        file = self._file(digest)
        return file.read_at(file.size, 0)

    def rows(self, digest: str, run: slice, columns: Iterable[str] = ()) -> Table:
        read_at = self._file(digest).read_at
        if digest not in self._indexes:
            self._indexes[digest] = wire.ChunkIndex(read_at)
        return self._indexes[digest].rows(read_at, run, columns)

    def rest(self) -> None:
        self._indexes.clear()

    def keep_only(self, digests: Set[str]) -> None:
        self._files = {digest: file for digest, file in self._files.items() if digest in digests}
        for digest in self.digests() - digests:
            self._path(digest).unlink(missing_ok=True)

    def clear(self) -> None:
        self._files.clear()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _file(self, digest: str) -> _File:
        if not (file := self._opened(digest)):
            raise CacheError(self._path(digest))
        return file

    def _opened(self, digest: str) -> _File | None:
        """One that an earlier process left is believed if it matches its name."""
        if digest not in self._files:
            with suppress(OSError):
                if xxh3_64_hexdigest(data := self._path(digest).read_bytes()) == digest:
                    self._files[digest] = _File(self._path(digest), data)
        return self._files.get(digest)

    def _path(self, digest: str) -> Path:
        return self.folder / f"{digest}{_SUFFIX}"


def _checksums(data: bytes) -> bytes:
    """Eight bytes for each block."""
    view = memoryview(data)
    return b"".join([xxh3_64_digest(view[at : at + _BLOCK_BYTES]) for at in range(0, len(data), _BLOCK_BYTES)])
