"""Pending rows, in immutable chunks that are each sorted by a hashed key.

A row is found by binary search, and removed by a mask, so a checkpoint writes only new chunks and changed masks.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from stream_app.stages import wire
from stream_app.stages.runs import among, distinct, spans
from stream_app.stages.stage import Parts
from stream_app.stages.table import Column, Layout, Table, concat

CHUNK_ROWS = 1 << 17
RANGE_ROWS = 1 << 16


class KeyRange(NamedTuple):
    first: np.uint64
    last: np.uint64


def key_ranges(rows: int) -> Iterator[KeyRange]:
    """Keys are hashes, so each range holds about as many rows as stay in cache, however large the state."""
    count = -(-rows // RANGE_ROWS)
    for at in range(count):
        yield KeyRange(np.uint64((at << 64) // count), np.uint64(((at + 1) << 64) // count - 1))


class StoreHead(msgspec.Struct):
    serial: int = 0
    loose: int = 0
    purged: int = 0
    chunks: list[tuple[int, int]] = []
    """Each one's serial, and how many of its rows were dropped."""


@dataclass
class _Chunk:
    serial: int
    rows: Table
    alive: Column
    dead: int = 0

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
        for chunk, indexes in self.places if dropped is None or dropped.any() else ():
            gone = indexes if dropped is None else indexes[dropped[start : start + len(indexes)]]
            chunk.alive[gone] = False
            chunk.dead += len(gone)
            start += len(indexes)


class Store:
    def __init__(self, label: str, layout: Layout, key: str = "key") -> None:
        self.label, self._layout, self._key, self._empty = label, layout, key, layout.empty()
        self._chunks: list[_Chunk] = []
        self._loose: list[Table] = []
        self._loose_rows = 0
        self._serial = 0
        self._purged = 0
        """The serial of the last chunk that `purge` has been through."""

    def __len__(self) -> int:
        return self._loose_rows + sum(map(len, self._chunks))

    def add(self, rows: Table) -> None:
        """They can be found after the next `tidy`."""
        if len(rows):
            self._loose.append(self._layout.of(rows))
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

    def clear(self) -> None:
        # A part's name means one content, and that of the loose rows is made from the serial.
        self._serial += bool(self._loose)
        self._chunks, self._loose, self._loose_rows = [], [], 0

    def keys(self) -> Column:
        keys = (chunk.rows[self._key][chunk.alive] for chunk in self._chunks)
        return distinct(np.concatenate([self._empty[self._key], *keys]))

    def nth_highest(self, column: str, n: int) -> int:
        """0 if there are fewer rows."""
        if len(self) < n:
            return 0
        values = np.concatenate([chunk.rows[column][chunk.alive] for chunk in self._chunks])
        return int(np.partition(values, -n)[-n])

    def where(self, mask_of: Callable[[Table], Column]) -> Found:
        chosen = ((chunk, (mask_of(chunk.rows) & chunk.alive).nonzero()[0]) for chunk in self._chunks)
        return self._found([(chunk, indexes) for chunk, indexes in chosen if len(indexes)])

    def purge(self, ids: Mapping[str, Column], everywhere: bool) -> Table:
        """Removes every trace of the rows that have one of these sorted ids in its column, even of dropped ones.

        Returns those that were not dropped. Unless `everywhere`, it looks only at what is new since the last time.
        """
        removed = [self._empty]
        for at, chunk in enumerate(self._chunks):
            if everywhere or chunk.serial > self._purged:
                theirs = np.logical_or.reduce([among(chunk.rows[column], each) for column, each in ids.items()])
                if theirs.any():
                    removed.append(chunk.rows.take(theirs & chunk.alive))
                    self._chunks[at] = self._chunk(chunk.rows.take(chunk.alive & ~theirs))
        self._chunks, self._purged = [chunk for chunk in self._chunks if len(chunk)], self._serial
        return concat(removed)

    def between(self, keys: KeyRange) -> Found:
        places = []
        for chunk in self._chunks:
            column = chunk.rows[self._key]
            start, end = column.searchsorted(keys.first), column.searchsorted(keys.last, "right")
            if len(indexes := start + chunk.alive[start:end].nonzero()[0]):
                places.append((chunk, indexes))
        return self._found(places)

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
        return self._found(places)

    def save(self, parts: Parts) -> StoreHead:
        for chunk in self._chunks:
            parts[_part(self.label, chunk.serial)] = partial(wire.encode, chunk.rows)
            if chunk.dead:
                parts[_part(self.label, chunk.serial, "dead", chunk.dead)] = partial(_pack_mask, chunk.alive)
        if self._loose:
            parts[_part(self.label, self._serial, "loose", self._loose_rows)] = lambda: wire.encode(concat(self._loose))
        return StoreHead(
            self._serial, self._loose_rows, self._purged, [(each.serial, each.dead) for each in self._chunks]
        )

    def restore(self, head: StoreHead, part: Callable[[str], bytes]) -> None:
        self._serial, self._purged = head.serial, head.purged
        self._chunks = list(_stored_chunks(self.label, head, part))
        for rows in _stored_loose(self.label, head, part):
            self.add(rows)

    def _found(self, places: list[tuple[_Chunk, Column]]) -> Found:
        return Found(concat([self._empty, *(chunk.rows.take(indexes) for chunk, indexes in places)]), places)

    def _seal(self) -> None:
        self._chunks.append(self._chunk(concat(self._loose)))
        self._loose, self._loose_rows = [], 0

    def _chunk(self, rows: Table) -> _Chunk:
        self._serial += 1
        return _Chunk(self._serial, rows.take(rows[self._key].argsort()).pruned(), _all(rows))


def stored_tables(label: str, head: StoreHead, part: Callable[[str], bytes]) -> Iterator[Table]:
    """The rows of a saved store, whatever their columns."""
    yield from (chunk.living() for chunk in _stored_chunks(label, head, part))
    yield from _stored_loose(label, head, part)


def _stored_chunks(label: str, head: StoreHead, part: Callable[[str], bytes]) -> Iterator[_Chunk]:
    for serial, dead in head.chunks:
        rows = wire.decode(part(_part(label, serial)), Table)
        alive = _unpack_mask(part(_part(label, serial, "dead", dead)), len(rows)) if dead else _all(rows)
        yield _Chunk(serial, rows, alive, dead)


def _stored_loose(label: str, head: StoreHead, part: Callable[[str], bytes]) -> list[Table]:
    return [wire.decode(part(_part(label, head.serial, "loose", head.loose)), Table)] if head.loose else []


def _part(*words: object) -> str:
    return ".".join(map(str, words))


def _all(rows: Table) -> Column:
    return np.ones(len(rows), bool)


def _pack_mask(mask: Column) -> bytes:
    return zlib.compress(np.packbits(mask).data, 1)


def _unpack_mask(data: bytes, count: int) -> Column:
    return np.unpackbits(np.frombuffer(zlib.decompress(data), np.uint8), count=count).view(bool)
