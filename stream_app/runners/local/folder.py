"""The data folder: one SQLite file with the log, the checkpoints and the rejected records, and a lock beside it."""

import logging
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import msgspec

from stream_app.changes.trail import KEPT_FOR, Act
from stream_app.errors import StateError, StreamAppError
from stream_app.migration.folder import upgrade
from stream_app.runners.cache import lock
from stream_app.runners.local.database import (
    BUSY_MS,
    DATABASE,
    connect,
    create_database,
    explained,
    insertion,
    is_sound,
    pragma,
    require_folder,
    require_sound_rows,
    visiting,
)
from stream_app.times import DAY

MOVED = "moved"
TRIALS = "trials"
"""They are stored as the checkpoints of a shard of this name."""
REJECTED_KEPT, REJECTED_BYTES_EACH, REJECTED_FOR = 10_000, 2_048, 7 * DAY
_SPARE_PAGES = 64
_TRAIL = "trail."

log = logging.getLogger(__name__)

Facts = Sequence[tuple[str, bytes]]
Writes = Mapping[tuple[str, str], bytes | None]
"""By shard and key. None deletes."""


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
            stack.enter_context(self._lock())
            if not any(path.glob(f"{DATABASE}*")):
                create_database(path)
            self._connect()
            stack.callback(lambda: self.database.close())
            upgrade(self.database)
            # Checkpoints check themselves as they are restored.
            require_sound_rows(self.database, path, ("facts", "log"))
            self._held = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    def fact(self, name: str) -> bytes | None:
        rows = self.select("SELECT value FROM facts WHERE name = ?", name)
        return rows[0][0] if rows else None

    def facts(self, prefix: str) -> list[bytes]:
        rows = self.select("SELECT value FROM facts WHERE name GLOB ? ORDER BY name", f"{prefix}*")
        return [value for (value,) in rows]

    def select(self, query: str, *values: object) -> list[Any]:
        with explained(self.path):
            return self.database.execute(query, values).fetchall()

    def note(self, name: str, value: bytes) -> None:
        with self.transaction():
            self._note(name, value)

    def record(self, act: Act) -> None:
        self.note(f"{_TRAIL}{act.time:015}.{secrets.token_hex(4)}", msgspec.json.encode(act))

    def drop_facts(self, first: str, before: str) -> None:
        with self.transaction() as database:
            database.execute("DELETE FROM facts WHERE name >= ? AND name < ?", (first, before))

    def acts(self) -> list[Act]:
        """Newest first."""
        return [msgspec.json.decode(each, type=Act) for each in reversed(self.facts(_TRAIL))]

    def require_unmoved(self) -> None:
        """Events taken in two places would be learned from in neither."""
        if moved := self.fact(MOVED):
            raise StateError(
                f"{self.path} was moved to {moved.decode()}, so use `stream-app run` from now on; "
                "to go back, start from a backup made before the move"
            )

    def append(self, position: int, entry: bytes, rejected: Sequence[Rejected] = (), facts: Facts = ()) -> None:
        with self.transaction() as database:
            database.execute(insertion("log"), (position, entry))
            for fact in facts:
                self._note(*fact)
            if rejected:
                database.executemany("INSERT INTO rejected VALUES (NULL, ?, ?, ?, ?, ?, ?)", rejected)
                self._erase_rejected("number <= (SELECT max(number) FROM rejected) - ?", REJECTED_KEPT)

    def log(self) -> list[tuple[int, bytes]]:
        return self.select("SELECT position, entry FROM log ORDER BY position")

    def stored(self, shard: str) -> Mapping[str, bytes]:
        return _Checkpoints(self, shard)

    def trial_chunk(self, key: str) -> bytes:
        query = f"SELECT value FROM checkpoints WHERE shard = ? AND key = ? AND {is_sound('checkpoints')}"
        if not (rows := self.select(query, TRIALS, key)):
            raise StateError(f"some trials in {self.path} are damaged, or have just expired; try again")
        return bytes(rows[0][0])

    def checkpoint(self, position: int, mark: bytes, writes: Writes) -> None:
        """Replaces the log up to `position` with the state that it led to."""
        with self.transaction() as database:
            # Deletions go first, so that the new parts can take their pages.
            database.execute("DELETE FROM log WHERE position <= ?", (position,))
            gone = (place for place, value in writes.items() if value is None)
            database.executemany("DELETE FROM checkpoints WHERE shard = ? AND key = ?", gone)
            new = ((*place, value) for place, value in writes.items() if value is not None)
            database.executemany(insertion("checkpoints"), new)
            self._note("checkpoint", mark)

    @contextmanager
    def rewriting(self) -> Iterator["Folder"]:
        """Yields a folder with only the facts and trials that can still be read. It then replaces this one."""
        with explained(self.path), ExitStack() as stack:
            # Another process may have taken the place of a removed folder.
            if not ((self.path / "lock").exists() and os.path.samestat((self.path / "lock").stat(), self._locked)):
                self.path.mkdir(mode=0o700, exist_ok=True)
                self._held.enter_context(self._lock())
            scratch = stack.enter_context(TemporaryDirectory(prefix="unfinished-", dir=self.path))
            fresh = stack.enter_context(Folder(Path(scratch), create=True))
            with suppress(sqlite3.Error, UnicodeError):
                for fact in self.database.execute(f"SELECT name, value FROM facts WHERE {is_sound('facts')}"):
                    fresh.note(*fact)
            self._copy_trials(fresh)
            yield fresh
            if not self._is_in_place():
                self.database.close()
                for leftover in self.path.glob(f"{DATABASE}*"):
                    leftover.unlink()
                create_database(self.path)
                self._connect()
            fresh.database.backup(self.database)

    def drop_rejected(self, is_dropped: Callable[[Rejected], bool], newest: int = REJECTED_KEPT) -> None:
        with self.transaction() as database:
            query = f"SELECT number, {', '.join(Rejected._fields)} FROM rejected ORDER BY number DESC LIMIT ?"
            for number, *fields in database.execute(query, (newest,)).fetchall():
                if is_dropped(Rejected(*fields)):
                    self._erase_rejected("number = ?", number)

    def tidy(self, now: int) -> None:
        """Forgets old rejected records and acts, and gives unused space back to the disk."""
        with self.transaction() as database:
            self._erase_rejected("time < ?", now - REJECTED_FOR)
            database.execute("DELETE FROM facts WHERE name BETWEEN ? AND ?", (_TRAIL, f"{_TRAIL}{now - KEPT_FOR:015}"))
        with explained(self.path):
            if pragma(database, "freelist_count") > _SPARE_PAGES + pragma(database, "page_count") // 8:
                database.executescript("PRAGMA incremental_vacuum")
            # A backup may be reading. Then this gives up at once, rather than keep events waiting.
            database.execute("PRAGMA busy_timeout = 0")
            try:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                database.execute(f"PRAGMA busy_timeout = {BUSY_MS}")
            if self.is_alone:
                database.close()
                self._connect()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with explained(self.path), self.database:
            self.database.execute("BEGIN IMMEDIATE")
            yield self.database
        if not self._is_in_place():
            raise StateError(f"{self.path / DATABASE} was removed or replaced; restore a backup")

    def _copy_trials(self, fresh: "Folder") -> None:
        """Memory has no copy of these. Each is read alone, so that one damaged page costs only its own."""
        try:
            keys = list(self.stored(TRIALS))
        except StreamAppError:
            log.error("The kept trials cannot be read, so exports will lack them. A backup has them up to its day.")
            return
        for key in keys:
            try:
                value = self.trial_chunk(key)
            except (StreamAppError, ValueError):
                log.error("Some kept trials are damaged, so exports will lack them. A backup has them up to its day.")
                continue
            with fresh.transaction() as database:
                database.execute(insertion("checkpoints"), (TRIALS, key, value))

    def _is_in_place(self) -> bool:
        """SQLite goes on writing to files that were removed, where no later start would find them."""
        try:
            now = self._files()
        except OSError:
            return False
        return bool(now[0].st_size) and all(map(os.path.samestat, now, self._opened))

    def _files(self) -> list[os.stat_result]:
        return [(self.path / f"{DATABASE}{suffix}").stat() for suffix in ("", "-wal")]

    def _lock(self) -> closing[sqlite3.Connection]:
        if not (held := lock(self.path)):
            raise FolderInUse(f"{self.path} is in use by another stream-app process; stop that one first")
        self._locked = (self.path / "lock").stat()
        return closing(held)

    def _connect(self) -> None:
        """On a full disk there is no room to share the database with a backup, but it can still be read."""
        try:
            self.database, self.is_alone = connect(self.path), False
        except sqlite3.OperationalError:
            self.database, self.is_alone = connect(self.path, alone=True), True
        self.database.execute("PRAGMA journal_mode = WAL")
        # The first reading makes the write-ahead log.
        pragma(self.database, "user_version")
        self._opened = self._files()

    def _erase_rejected(self, condition: str, bound: int) -> None:
        """They hold people's ids, so they are overwritten. To do that to the log as well would double the writing."""
        self.database.execute("PRAGMA secure_delete = ON")
        self.database.execute(f"DELETE FROM rejected WHERE {condition}", (bound,))
        self.database.execute("PRAGMA secure_delete = FAST")

    def _note(self, name: str, value: bytes) -> None:
        self.database.execute(insertion("facts"), (name, value))


def rejected_records(path: Path, since: int, most: int) -> list[Rejected]:
    """Newest first."""
    with visiting(path) as database:
        query = f"SELECT {', '.join(Rejected._fields)} FROM rejected WHERE time >= ? ORDER BY number DESC LIMIT ?"
        return list(map(Rejected._make, database.execute(query, (since, most))))


class _Checkpoints(Mapping[str, bytes]):
    """One shard's, read as they are asked for, since they may not fit in memory."""

    def __init__(self, folder: Folder, shard: str) -> None:
        self._folder, self._shard = folder, shard
        self._keys = {key for (key,) in folder.select("SELECT key FROM checkpoints WHERE shard = ?", shard)}

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> bytes:
        query = "SELECT value FROM checkpoints WHERE shard = ? AND key = ?"
        return b"".join(value for (value,) in self._folder.select(query, self._shard, key))
