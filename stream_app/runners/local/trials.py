"""The trials that `serve` keeps: compressed chunks, stored by the same write as the checkpoint that closed them.

So after a kill, the log that follows the checkpoint closes just those that were not stored. A chunk's key starts with
the day on which its windows closed.
"""

import zlib

from stream_app.runners.local.database import insertion
from stream_app.runners.local.folder import TRIALS, Folder
from stream_app.stages.observations import has_ids, without_people
from stream_app.stages.storage import wire
from stream_app.stages.storage.table import Column, Table, concat
from stream_app.times import DAY

_CHUNK_ROWS = 1 << 16
# Below this size, a chunk takes in the next one. It is written again each time.
_SMALL_BYTES = 64 << 10
_WITH_IDS = ".ids"


class NewTrials:
    """Those that have closed since the last checkpoint."""

    def __init__(self) -> None:
        self._chunks: list[tuple[bytes, bool]] = []
        self._loose: list[Table] = []

    def __bool__(self) -> bool:
        return bool(self._chunks or self._loose)

    def add(self, trials: Table) -> None:
        self._loose.append(trials)
        if sum(map(len, self._loose)) >= _CHUNK_ROWS:
            self._seal()

    def chunks(self, clock: int, position: int) -> dict[str, bytes]:
        self._seal()
        start = f"{clock // DAY:06}.{position:015}"
        return {f"{start}.{at:06}{_WITH_IDS * has_ids}": data for at, (data, has_ids) in enumerate(self._chunks)}

    def _seal(self) -> None:
        if self._loose:
            trials, self._loose = concat(self._loose), []
            self._chunks.append((_encoded(trials), has_ids(trials)))


class KeptTrials:
    """Its methods run on the folder's thread."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def keys(self) -> list[str]:
        return sorted(self._folder.stored(TRIALS))

    def tidy(self, now: int, kept_for: int) -> None:
        """Deletes the days that are too old, and joins the newest chunk to the one before."""
        query = "SELECT key, length(value) FROM checkpoints WHERE shard = ? ORDER BY key DESC LIMIT 2"
        deletion = "DELETE FROM checkpoints WHERE shard = ? AND key"
        with self._folder.transaction() as database:
            database.execute(f"{deletion} < ?", (TRIALS, f"{max(now - kept_for, 0) // DAY:06}"))
            match database.execute(query, (TRIALS,)).fetchall():
                case [(last, _), (key, size)] if size < _SMALL_BYTES and _kind(key) == _kind(last):
                    joined = _encoded(concat([decode_trials(self._folder.trial_chunk(each)) for each in (key, last)]))
                    database.execute(insertion("checkpoints"), (TRIALS, key, joined))
                    database.execute(f"{deletion} = ?", (TRIALS, last))

    def erase(self, erased: Column) -> None:
        """Their trials stay, so that the totals do, but name nobody."""
        for key in (key for key in self.keys() if key.endswith(_WITH_IDS)):
            if (nameless := without_people(decode_trials(self._folder.trial_chunk(key)), erased)) is not None:
                with self._folder.transaction() as database:
                    database.execute(insertion("checkpoints"), (TRIALS, key, _encoded(nameless)))


def decode_trials(chunk: bytes) -> Table:
    return wire.decode_chunk(zlib.decompress(chunk))


def _encoded(trials: Table) -> bytes:
    return zlib.compress(wire.encode_chunk(trials.pruned()), 1)


def _kind(key: str) -> tuple[str, bool]:
    return key.partition(".")[0], key.endswith(_WITH_IDS)
