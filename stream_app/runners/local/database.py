"""The data folder's SQLite file: making it, opening it, and telling whether it is sound."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from xxhash import xxh3_64

from stream_app.errors import InputError, StateError, StreamAppError
from stream_app.migration.folder import has_checksums

FORMAT = 3
DATABASE = "stream-app.sqlite"
BUSY_MS = 10_000
_APPLICATION_ID = int.from_bytes(b"stap")
_SCHEMA = f"""
    PRAGMA auto_vacuum = INCREMENTAL;
    CREATE TABLE facts (name TEXT PRIMARY KEY, value NOT NULL, checksum BLOB);
    CREATE TABLE log (position INTEGER PRIMARY KEY, entry BLOB NOT NULL, checksum BLOB);
    CREATE TABLE checkpoints (shard TEXT, key TEXT, value BLOB NOT NULL, checksum BLOB, PRIMARY KEY (shard, key));
    CREATE TABLE rejected (
        number INTEGER PRIMARY KEY, time INTEGER, format TEXT, reason TEXT, detail TEXT, size INTEGER, record BLOB
    );
    CREATE INDEX rejected_by_time ON rejected (time);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT};
"""
_CHECKED = {"facts": ("name", "value"), "log": ("position", "entry"), "checkpoints": ("shard", "key", "value")}


class DiskError(StreamAppError):
    """The folder could not be read or written, and is as it was. Worth trying again."""


def require_folder(path: Path) -> None:
    if not (path / DATABASE).is_file():
        raise InputError(f"{path} is not a data folder of `stream-app serve`; name one with --data")


def connect(path: Path, alone: bool = False) -> sqlite3.Connection:
    """`alone` keeps other connections out, and so needs no file of shared memory."""
    require_folder(path)
    if not (path / DATABASE).stat().st_size:
        raise StateError(f"{path / DATABASE} is empty; restore a backup, or to start from nothing, delete the folder")
    database = sqlite3.connect(path / DATABASE, timeout=BUSY_MS / 1_000, isolation_level=None, check_same_thread=False)
    try:
        database.create_function("checksum", -1, _checksum, deterministic=True)
        database.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if alone else 'NORMAL'}").fetchall()
        # Without fullfsync, macOS reports a sync while the drive still holds the data in its cache.
        database.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST")
        if pragma(database, "application_id") != _APPLICATION_ID:
            raise StateError(f"{path / DATABASE} was not written by stream-app; choose another folder with --data")
        if (found := pragma(database, "user_version")) > FORMAT:
            raise StateError(f"{path} has format {found}, and this release reads up to {FORMAT}; run a newer release")
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def visiting(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection to a folder that a `serve` may be holding."""
    with explained(path), closing(connect(path)) as database:
        yield database


@contextmanager
def appearing_whole(path: Path) -> Iterator[Path]:
    """Yields a scratch folder, whose database then becomes that of `path`. So a half-made one is never found there."""
    with TemporaryDirectory(prefix="unfinished-", dir=path) as scratch:
        yield Path(scratch)
        with Path(scratch, DATABASE).open("rb+") as file:
            os.fsync(file.fileno())
        Path(scratch, DATABASE).rename(path / DATABASE)
    if os.name == "posix":
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def create_database(path: Path) -> None:
    with appearing_whole(path) as scratch, closing(sqlite3.connect(scratch / DATABASE)) as database:
        database.executescript(f"PRAGMA synchronous = OFF; {_SCHEMA}")


def insertion(table: str) -> str:
    """The statement that stores a row with its checksum."""
    values = [f"?{at}" for at in range(1, len(_CHECKED[table]) + 1)]
    return f"INSERT OR REPLACE INTO {table} VALUES ({', '.join(values)}, {_checksum_of(values)})"


def is_sound(table: str) -> str:
    """The condition that a row matches its checksum."""
    return f"(checksum IS NULL OR checksum = {_checksum_of(_CHECKED[table])})"


def require_sound_rows(database: sqlite3.Connection, path: Path, tables: Iterable[str] = _CHECKED) -> None:
    for table in tables:
        if database.execute(f"SELECT 1 FROM {table} WHERE NOT {is_sound(table)} LIMIT 1").fetchone():
            raise _damaged(path, f"a row of {table} does not match its checksum")


def require_sound(path: Path) -> None:
    """Reads all of it, on a new connection, which has nothing cached."""
    with visiting(path) as database:
        if (found := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise _damaged(path, " ".join(found.split()))
        if has_checksums(database):
            require_sound_rows(database, path)


def pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise DiskError(f"cannot use the folder {path}: {cause}") from None
    except UnicodeDecodeError:
        raise _damaged(path, "its schema is not text") from None
    except sqlite3.OperationalError as error:
        # Our statements are sound, so one that SQLite cannot make sense of has met another schema.
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR:
            raise _damaged(path, error) from None
        raise DiskError(f"cannot use the folder {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise _damaged(path, error) from None


def _damaged(path: Path, how: object) -> StateError:
    return StateError(f"{path / DATABASE} is damaged ({how}); restore a backup")


def _checksum_of(columns: Iterable[str]) -> str:
    return f"checksum({', '.join(f'CAST({column} AS BLOB)' for column in columns)})"


def _checksum(*columns: bytes | None) -> bytes:
    digest = xxh3_64()
    for column in columns:
        digest.update(column or b"")
    return digest.digest()
