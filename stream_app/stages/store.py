"""Pending rows, in immutable chunks that are each sorted by a hashed key.

A row is found by binary search, and removed by a mask, so a checkpoint writes only new chunks and changed masks.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from stream_app.stages import wire
from stream_app.stages.runs import among, distinct, spans
from stream_app.stages.stage import Parts
from stream_app.stages.table import Column, Table, concat

CHUNK_ROWS = 1 << 17
NEVER = 1 << 62
Alarm = Callable[[Table], Column]
"""For each row, the time at which it needs looking at."""

_NO_KEYS = np.empty(0, np.uint64)


@dataclass
class _Chunk:
    serial: int
    rows: Table
    alive: Column
    dead: int = 0
    first_alarm: dict[Alarm, int] = field(default_factory=dict)
    """Never after the true one, so a quiet chunk costs no scan."""

    def __len__(self) -> int:
        return len(self.alive) - self.dead

    def living(self) -> Table:
        return self.rows.take(self.alive) if self.dead else self.rows


@dataclass
class Found:
    rows: Table
    places: list[tuple[_Chunk, Column]]

    def drop(self, dropped: Column | None = None) -> None:
        """Removes from the store the rows that this mask picks, or all of them."""
        start = 0
        for chunk, indexes in self.places:
            gone = indexes if dropped is None else indexes[dropped[start : start + len(indexes)]]
            chunk.alive[gone] = False
            chunk.dead += len(gone)
            start += len(indexes)


class Store:
    def __init__(self, label: str, key: str) -> None:
        self._label, self._key = label, key
        self._chunks: list[_Chunk] = []
        self._loose: list[Table] = []
        self._loose_rows = 0
        self._serial = 0

    def __len__(self) -> int:
        return self._loose_rows + sum(map(len, self._chunks))

    def add(self, rows: Table) -> None:
        """They can be found after the next `tidy`."""
        if len(rows):
            self._loose.append(rows)
            self._loose_rows += len(rows)
            if self._loose_rows >= CHUNK_ROWS:
                self._seal()

    def tidy(self) -> None:
        """Sorts in what was added, frees what was dropped, and keeps the chunks few. No `Found` outlives this."""
        if self._loose:
            self._seal()
        waiting, self._chunks = self._chunks[::-1], []
        while waiting:
            run = [waiting.pop()]
            size = len(run[0])
            # Like carrying in a binary counter, so a row is copied a logarithmic number of times.
            while self._chunks and len(self._chunks[-1]) <= min(2 * size, CHUNK_ROWS - size):
                run.insert(0, self._chunks.pop())
                size += len(run[0])
            if size and (len(run) > 1 or run[0].dead > size):
                self._chunks.append(self._chunk(concat([chunk.living() for chunk in run])))
            elif size:
                self._chunks.append(run[0])

    def keys(self) -> Column:
        return distinct(np.concatenate([_NO_KEYS, *(chunk.rows[self._key][chunk.alive] for chunk in self._chunks)]))

    def keys_due(self, alarm: Alarm, time: int) -> Column:
        keys = [_NO_KEYS]
        for chunk in self._chunks:
            if chunk.first_alarm.get(alarm, 0) <= time:
                alarms = np.where(chunk.alive, alarm(chunk.rows), NEVER)
                chunk.first_alarm[alarm] = int(alarms.min())
                keys.append(chunk.rows[self._key][alarms <= time])
        return distinct(np.concatenate(keys))

    def time_leaving(self, alarm: Alarm, most: int) -> int:
        """The time after which at most so many rows have an alarm still to come."""
        if len(self) <= most:
            return 0
        alarms = np.concatenate([alarm(chunk.rows)[chunk.alive] for chunk in self._chunks])
        alarms = alarms[alarms < NEVER]
        return int(np.partition(alarms, -most - 1)[-most - 1]) if len(alarms) > most else 0

    def forget_alarms(self) -> None:
        for chunk in self._chunks:
            chunk.first_alarm.clear()

    def find(self, keys: Column) -> Found:
        """All rows of these keys, which are sorted and distinct."""
        places = []
        for chunk in self._chunks if len(keys) else ():
            column = chunk.rows[self._key]
            start, end = column.searchsorted(keys[0]), column.searchsorted(keys[-1], "right")
            if end - start < 2 * len(keys):
                indexes = start + among(column[start:end], keys).nonzero()[0]
            else:
                hits = keys[among(keys, column)]
                if not len(hits):
                    continue
                _, indexes = spans(column.searchsorted(hits), column.searchsorted(hits, "right"))
            if len(indexes := indexes[chunk.alive[indexes]]):
                places.append((chunk, indexes))
        return Found(concat([chunk.rows.take(indexes) for chunk, indexes in places]), places)

    def save(self, parts: Parts) -> dict[str, Any]:
        for chunk in self._chunks:
            parts[self._part(chunk.serial)] = partial(wire.encode, chunk.rows)
            if chunk.dead:
                parts[self._part(chunk.serial, "dead", chunk.dead)] = partial(_pack_mask, chunk.alive)
        if self._loose:
            parts[self._part(self._serial, "loose", self._loose_rows)] = lambda: wire.encode(concat(self._loose))
        chunks = [(chunk.serial, chunk.dead) for chunk in self._chunks]
        return {"serial": self._serial, "loose": self._loose_rows, "chunks": chunks}

    def restore(self, head: dict[str, Any], part: Callable[[str], bytes]) -> None:
        self._serial = head["serial"]
        for serial, dead in head["chunks"]:
            rows = wire.decode(part(self._part(serial)), Table)
            alive = _unpack_mask(part(self._part(serial, "dead", dead)), len(rows)) if dead else _all(rows)
            self._chunks.append(_Chunk(serial, rows, alive, dead))
        if head["loose"]:
            self.add(wire.decode(part(self._part(self._serial, "loose", head["loose"])), Table))

    def _part(self, *words: object) -> str:
        return ".".join(map(str, (self._label, *words)))

    def _seal(self) -> None:
        self._chunks.append(self._chunk(concat(self._loose)))
        self._loose, self._loose_rows = [], 0

    def _chunk(self, rows: Table) -> _Chunk:
        self._serial += 1
        return _Chunk(self._serial, rows.take(rows[self._key].argsort()).pruned(), _all(rows))


def _all(rows: Table) -> Column:
    return np.ones(len(rows), bool)


def _pack_mask(mask: Column) -> bytes:
    return zlib.compress(np.packbits(mask).data, 1)


def _unpack_mask(data: bytes, count: int) -> Column:
    return np.unpackbits(np.frombuffer(zlib.decompress(data), np.uint8), count=count).view(bool)
