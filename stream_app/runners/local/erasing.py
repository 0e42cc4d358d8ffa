"""Takes erased people out of the data folder's files. SQLite only marks what it deletes, and keeps the bytes."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from stream_app.runners.local.database import DATABASE, explained
from stream_app.runners.local.folder import Folder
from stream_app.runners.local.journal import Journal
from stream_app.runners.local.state import State
from stream_app.runners.local.trials import KeptTrials
from stream_app.stages.intake.mentions import mentions
from stream_app.stages.join.erasure import ROUNDS_TO_ERASE
from stream_app.stages.messages import Forget
from stream_app.stages.storage.table import Column
from stream_app.times import DAY, now_ms

_SCRUBBED = "scrubbed"


class _Scrubbed(msgspec.Struct):
    position: int = 0
    time: int = 0


class Scrubber:
    """Its methods that write run on the folder's thread."""

    def __init__(self, folder: Folder, journal: Journal) -> None:
        self._folder, self._journal = folder, journal
        self._last = msgspec.json.decode(folder.fact(_SCRUBBED) or b"{}", type=_Scrubbed)
        self._swept = 0
        """How many records had been rejected at the last sweep."""

    def is_due(self, now: int) -> bool:
        """After a request, and from then on daily, for what the late events of the erased leave behind."""
        asked = self._journal.last_erasure
        return asked > self._last.position or (asked > 0 and abs(now - self._last.time) >= DAY)

    def sweep(self, erased: Column) -> None:
        """Deletes the rejected records that have named an erased person since the last time."""
        count = self._journal.rejected_count
        if len(erased) and count > self._swept:
            self._folder.drop_rejected(lambda each: mentions(each.record, erased), count - self._swept)
        self._swept = count

    def scrub(self, erased: Column, position: int) -> None:
        """After a checkpoint in which the requests up to `position` are carried out."""
        folder = self._folder
        if len(erased):
            # The id may have been in the part of a long record that was not kept.
            folder.drop_rejected(lambda each: each.size > len(each.record) or mentions(each.record, erased))
            KeptTrials(folder).erase(erased)
        with explained(folder.path):
            for leftover in folder.path.glob("unfinished-*"):
                shutil.rmtree(leftover)
            # Plain VACUUM would put its copy in the system's temporary folder, which may be small or shared.
            with TemporaryDirectory(prefix="unfinished-", dir=folder.path) as scratch:
                copy = Path(scratch, DATABASE).absolute()
                folder.database.execute("VACUUM INTO ?", (str(copy),))
                with closing(sqlite3.connect(copy)) as fresh:
                    fresh.backup(folder.database)
            folder.database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        folder.note(_SCRUBBED, msgspec.json.encode(scrubbed := _Scrubbed(position, now_ms())))
        self._last = scrubbed


def erase_now(folder: Folder, journal: Journal, state: State, people: Forget) -> None:
    """In a folder that is not being served."""
    journal.forget(people)
    for _ in range(ROUNDS_TO_ERASE):
        journal.ask_for_round()
    state.apply(journal.take())
    folder.checkpoint(*state.checkpoint())
    state.saved()
    # It holds only copies, which the next start makes again.
    with explained(folder.path):
        if (cache := folder.path / "cache").exists():
            shutil.rmtree(cache)
    Scrubber(folder, journal).scrub(state.stages.erased(), journal.last_erasure)
