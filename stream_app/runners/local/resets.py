"""Starts a pool afresh. Whoever may write to the folder may ask, which no key allows.

The request is a row in the folder. A running `serve` answers it, and if there is none, the asker does.
"""

import time
from collections.abc import Collection
from pathlib import Path

import msgspec

from stream_app.errors import InputError, StreamAppError
from stream_app.runners.local.folder import Folder, FolderInUse, explained, visiting
from stream_app.runners.local.journal import Journal
from stream_app.runners.local.state import State
from stream_app.settings.rules import Rules
from stream_app.stages.generations import reset_generation
from stream_app.times import now_ms

_PATIENCE_SECONDS = 60


def reset_pool(path: Path, pool: str, rules: Rules) -> None:
    """Returns once the reset is durable. `rules` may give the pool a new measure, for the next start."""
    try:
        with Folder(path) as folder:
            folder.require_unmoved()
            state = State(folder, 1)
            _reset(Journal(folder, state), pool, rules, state.stages.pools())
    except FolderInUse:
        _ask(path, pool, rules)


def answer_requests(folder: Folder, journal: Journal, pools: Collection[str]) -> None:
    for number, pool, document in requests(folder):
        try:
            _reset(journal, pool, Rules(msgspec.json.decode(document)), pools)
            refusal = ""
        except InputError as error:
            refusal = str(error)
        with folder.transaction() as database:
            database.execute("UPDATE resets SET refusal = ? WHERE number = ?", (refusal, number))


def requests(folder: Folder) -> list[tuple[int, str, bytes]]:
    with explained(folder.path):
        return folder.database.execute("SELECT number, pool, rules FROM resets WHERE refusal IS NULL").fetchall()


def forget_requests(folder: Folder) -> None:
    """One left by a crash, or caught in a backup, must not wipe a pool long after it was asked."""
    if requests(folder):
        with folder.transaction() as database:
            database.execute("DELETE FROM resets")


def _reset(journal: Journal, pool: str, rules: Rules, pools: Collection[str]) -> None:
    journal.announce(reset_generation(journal.generation, pool, rules, {name: {} for name in pools}, now_ms()))


def _ask(path: Path, pool: str, rules: Rules) -> None:
    with visiting(path) as database:
        request = (pool, msgspec.json.encode(rules.document))
        number = database.execute("INSERT INTO resets (pool, rules) VALUES (?, ?)", request).lastrowid
        deadline, answer = time.monotonic() + _PATIENCE_SECONDS, (None,)
        try:
            while answer == (None,) and time.monotonic() < deadline:
                time.sleep(0.05)
                answer = database.execute("SELECT refusal FROM resets WHERE number = ?", (number,)).fetchone()
        finally:
            database.execute("DELETE FROM resets WHERE number = ?", (number,))
    if answer in (None, (None,)):
        raise StreamAppError(f"the process that holds {path} did not answer; see its log, and try again")
    if answer[0]:
        raise InputError(answer[0])
