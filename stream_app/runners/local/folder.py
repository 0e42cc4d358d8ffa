"""The data folder: one SQLite file with the log, the checkpoints and the rejected records, and a lock beside it."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from stream_app.errors import InputError, StateError, StreamAppError
from stream_app.times import DAY

FORMAT = 1
DATABASE = "stream-app.sqlite"
MOVED = "moved"
_APPLICATION_ID = int.from_bytes(b"stap")
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value NOT NULL);
    CREATE TABLE log (position INTEGER PRIMARY KEY, entry BLOB NOT NULL);
    CREATE TABLE checkpoints (shard TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (shard, key));
    CREATE TABLE rejected (
        number INTEGER PRIMARY KEY, time INTEGER, format TEXT, reason TEXT, detail TEXT, size INTEGER, record BLOB
    );
    CREATE INDEX rejected_by_time ON rejected (time);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
REJECTED_KEPT, REJECTED_BYTES_EACH, REJECTED_FOR = 10_000, 2_048, 7 * DAY
_BUSY_MS = 10_000
_SPARE_PAGES = 64

Facts = Sequence[tuple[str, bytes]]
Writes = Mapping[tuple[str, str], bytes | None]
"""By shard and key. None deletes."""


class DiskError(StreamAppError):
    """The folder could not be read or written, and is as it was. Worth trying again."""


class FolderInUse(StreamAppError):
    """Another process holds its lock."""


class Rejected(NamedTuple):
    time: int
    format: str
    reason: str
    detail: str
    size: int
    record: bytes
    """Its start, if it is long."""


class Folder:
    """Held by one process, and used by one thread at a time. Every write is one transaction, synced to the disk."""

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path = path
        with ExitStack() as stack, explained(path):
            if create:
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
            else:
                require_folder(path)
            stack.enter_context(closing(_lock(path)))
            self.database = stack.enter_context(closing(connect(path, create)))
            self.database.execute("PRAGMA journal_mode = WAL")
            self._held = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    def fact(self, name: str) -> bytes | None:
        with explained(self.path):
            row = self.database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def facts(self, prefix: str) -> list[bytes]:
        with explained(self.path):
            rows = self.database.execute("SELECT value FROM facts WHERE name GLOB ? ORDER BY name", (f"{prefix}*",))
            return [value for (value,) in rows]

    def note(self, name: str, value: bytes) -> None:
        with self.transaction():
            self._note(name, value)

    def require_unmoved(self) -> None:
        """Events taken in two places would be learned from in neither."""
        if moved := self.fact(MOVED):
            raise StateError(
                f"{self.path} was moved to {moved.decode()}, so use `stream-app run` from now on; "
                "to go back, start from a backup made before the move"
            )

    def append(self, position: int, entry: bytes, rejected: Sequence[Rejected] = (), facts: Facts = ()) -> None:
        with self.transaction() as database:
            database.execute("INSERT INTO log VALUES (?, ?)", (position, entry))
            for fact in facts:
                self._note(*fact)
            if rejected:
                database.executemany("INSERT INTO rejected VALUES (NULL, ?, ?, ?, ?, ?, ?)", rejected)
                self._erase_rejected("number <= (SELECT max(number) FROM rejected) - ?", REJECTED_KEPT)

    def log(self) -> list[tuple[int, bytes]]:
        with explained(self.path):
            return self.database.execute("SELECT position, entry FROM log ORDER BY position").fetchall()

    def stored(self, shard: str) -> dict[str, bytes]:
        with explained(self.path):
            return dict(self.database.execute("SELECT key, value FROM checkpoints WHERE shard = ?", (shard,)))

    def checkpoint(self, position: int, mark: bytes, writes: Writes) -> None:
        """Replaces the log up to `position` with the state that it led to."""
        with self.transaction() as database:
            # Deletions go first, so that the new parts can take their pages.
            database.execute("DELETE FROM log WHERE position <= ?", (position,))
            gone = (place for place, value in writes.items() if value is None)
            database.executemany("DELETE FROM checkpoints WHERE shard = ? AND key = ?", gone)
            new = ((*place, value) for place, value in writes.items() if value is not None)
            database.executemany("INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?)", new)
            self._note("checkpoint", mark)

    def tidy(self, now: int) -> None:
        """Forgets old rejected records, and gives unused space back to the disk."""
        with self.transaction() as database:
            self._erase_rejected("time < ?", now - REJECTED_FOR)
        with explained(self.path):
            if _pragma(database, "freelist_count") > _SPARE_PAGES + _pragma(database, "page_count") // 8:
                database.executescript("PRAGMA incremental_vacuum")
            # A backup may be reading. Then this gives up at once, rather than keep events waiting.
            database.execute("PRAGMA busy_timeout = 0")
            try:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                database.execute(f"PRAGMA busy_timeout = {_BUSY_MS}")

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with explained(self.path), self.database:
            self.database.execute("BEGIN IMMEDIATE")
            yield self.database

    def _erase_rejected(self, condition: str, bound: int) -> None:
        """They hold people's ids, so they are overwritten. To do that to the log as well would double the writing."""
        self.database.execute("PRAGMA secure_delete = ON")
        self.database.execute(f"DELETE FROM rejected WHERE {condition}", (bound,))
        self.database.execute("PRAGMA secure_delete = FAST")

    def _note(self, name: str, value: bytes) -> None:
        self.database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))


@contextmanager
def visiting(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection to a folder that a `serve` may be holding."""
    with explained(path):
        require_folder(path)
        with closing(connect(path)) as database:
            yield database


def rejected_records(path: Path, since: int, most: int) -> list[Rejected]:
    """Newest first."""
    with visiting(path) as database:
        query = f"SELECT {', '.join(Rejected._fields)} FROM rejected WHERE time >= ? ORDER BY number DESC LIMIT ?"
        return list(map(Rejected._make, database.execute(query, (since, most))))


def require_folder(path: Path) -> None:
    if not (path / DATABASE).is_file():
        raise InputError(f"{path} is not a data folder of `stream-app serve`; name one with --data")


def connect(path: Path, create: bool = False) -> sqlite3.Connection:
    database = sqlite3.connect(path / DATABASE, timeout=_BUSY_MS / 1_000, isolation_level=None, check_same_thread=False)
    try:
        # Without fullfsync, macOS reports a sync while the drive still holds the data in its cache.
        database.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST")
        if create and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; {_SCHEMA}")
        if _pragma(database, "application_id") != _APPLICATION_ID:
            raise StateError(f"{path / DATABASE} was not written by stream-app; choose another folder with --data")
        if (found := _pragma(database, "user_version")) > FORMAT:
            raise StateError(f"{path} has format {found}, and this release reads up to {FORMAT}; run a newer release")
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise DiskError(f"cannot use the folder {path}: {cause}") from None
    except sqlite3.OperationalError as error:
        raise DiskError(f"cannot use the folder {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise StateError(f"{path / DATABASE} is damaged ({error}); restore a backup") from None


def _lock(path: Path) -> sqlite3.Connection:
    """SQLite's own lock works on every system, and ends with the process however that ends."""
    lock = sqlite3.connect(path / "lock", timeout=0, isolation_level=None, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise FolderInUse(f"{path} is in use by another stream-app process; stop that one first") from None
    return lock


def _pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])
