"""The tables of a data folder's SQLite file, from one format to the next."""

import sqlite3

_TO_NEXT = {
    # Rows of format 1 are left without a checksum.
    1: """
        DROP TABLE IF EXISTS resets;
        ALTER TABLE facts ADD COLUMN checksum BLOB;
        ALTER TABLE log ADD COLUMN checksum BLOB;
        ALTER TABLE checkpoints ADD COLUMN checksum BLOB;
    """,
    2: "",
}


def upgrade(database: sqlite3.Connection) -> None:
    while (format := _format(database)) in _TO_NEXT:
        database.executescript(f"BEGIN; {_TO_NEXT[format]} PRAGMA user_version = {format + 1}; COMMIT;")


def has_checksums(database: sqlite3.Connection) -> bool:
    """A backup is checked without being upgraded."""
    return _format(database) > 1


def _format(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])
