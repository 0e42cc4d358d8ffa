"""Pending rows, in immutable chunks that are each sorted by a hashed key.

A row is found by binary search, and removed by a mask, so a checkpoint writes only new chunks and changed masks.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from stream_app.arrays import distinct
from stream_app.stages.storage import wire
from stream_app.stages.storage.cache import Cache
from stream_app.stages.storage.checkpoints import Parts
from stream_app.stages.storage.runs import among, order_of_hashes, spans
from stream_app.stages.storage.table import Column, Layout, Table, concat

CHUNK_ROWS = 1 << 17
RANGE_ROWS = 1 << 16
_ROWS_PER_FENCE = 128
_NO_KEYS = np.zeros(0, np.uint64)
CACHED_ROWS = 1 << 14
"""Smaller chunks stay in memory. They are few, and soon merged."""


class KeyRange(NamedTuple):
    first: np.uint64
    last: np.uint64


class StoreHead(msgspec.Struct):
    serial: int = 0
    loose: int = 0
    purged: int = 0
    chunks: list[tuple[int, int]] = []
    """Each one's serial, and how many of its rows were dropped."""


class _Chunk:
    def __init__(self, serial: int, rows: Table, key: str, cache: Cache | None, encoded: bytes = b"") -> None:
        self.serial, self.size, self.dead, self._key = serial, len(rows), 0, key
        self.digest: str | None = None
        if cache and self.size >= CACHED_ROWS and not cache.spares(sum(each.nbytes for each in rows.columns.values())):
            self.digest = cache.keep(encoded or wire.encode_chunk(rows))
        self._place: Table | tuple[Cache, str] = (cache, self.digest) if cache and self.digest else rows
        self._fences = np.append(rows[key][::_ROWS_PER_FENCE], rows[key][-1:]) if self.digest else _NO_KEYS
        """Enough of the keys to tell which rows to read."""
        self._alive: Column | None = None

    def __len__(self) -> int:
        return self.size - self.dead

    def rows(self, run: slice = slice(None), columns: Iterable[str] = ()) -> Table:
        """With the dropped ones. It may have more columns than those named."""
        place = self._place
        return place.take(run) if isinstance(place, Table) else place[0].rows(place[1], run, columns)

    def take(self, indexes: Column) -> Table:
        """They rise, and there is at least one."""
        rows = self.rows(slice(first := indexes[0], indexes[-1] + 1))
        return rows if len(rows) == len(indexes) else rows.take(indexes - first)

    def keys_between(self, first: np.uint64, last: np.uint64) -> tuple[int, Column]:
        """With the index of the first of them."""
        skipped = 0
        if isinstance(self._place, Table):
            keys = self._place[self._key]
        else:
            below, upto = _bounds(self._fences, first, last)
            if upto == 0 or below == len(self._fences):
                return 0, _NO_KEYS
            skipped = max(0, below - 1) * _ROWS_PER_FENCE
            keys = self.rows(slice(skipped, upto * _ROWS_PER_FENCE), [self._key])[self._key]
        start, stop = _bounds(keys, first, last)
        return skipped + start, keys[start:stop]

    def encoded(self) -> bytes:
        return wire.encode_chunk(self._place) if isinstance(self._place, Table) else self._place[0].read(self._place[1])

    def alive(self, indexes: Column) -> Column:
        return indexes if self._alive is None else indexes[self._alive[indexes]]

    def living(self) -> Table:
        return self.rows() if self._alive is None else self.rows().take(self._alive)

    def drop(self, indexes: Column) -> None:
        if len(indexes):
            self._alive = np.ones(self.size, bool) if self._alive is None else self._alive
            self._alive[indexes] = False
            self.dead += len(indexes)

    def encoded_mask(self) -> bytes:
        return zlib.compress(np.packbits(np.asarray(self._alive)).data, 1)

    def restore_mask(self, data: bytes) -> None:
        self.drop((np.unpackbits(np.frombuffer(zlib.decompress(data), np.uint8), count=self.size) == 0).nonzero()[0])


@dataclass
class Found:
    rows: Table
    places: list[tuple[_Chunk, Column]]

    def drop(self, dropped: Column | None = None) -> None:
        """Removes from the store the rows that this mask picks, or all of them."""
        start = 0
        for chunk, indexes in self.places if dropped is None or dropped.any() else ():
            chunk.drop(indexes if dropped is None else indexes[dropped[start : start + len(indexes)]])
            start += len(indexes)


class Store:
    def __init__(self, label: str, layout: Layout, key: str = "key") -> None:
        self.label, self._layout, self._key, self._empty = label, layout, key, layout.empty()
        self.cache: Cache | None = None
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

    def digests(self) -> set[str]:
        """Of the chunks that lie in the cache."""
        return {chunk.digest for chunk in self._chunks if chunk.digest}

    def keys(self) -> Column:
        return distinct(self._column(self._key))

    def nth_highest(self, column: str, n: int) -> int:
        """0 if there are fewer rows."""
        return int(np.partition(self._column(column), -n)[-n]) if len(self) >= n else 0

    def where(self, mask_of: Callable[[Table], Column]) -> Found:
        return self._found((chunk, mask_of(chunk.rows()).nonzero()[0]) for chunk in self._chunks)

    def drop_where(self, mask_of: Callable[[Table], Column]) -> None:
        for chunk in self._chunks:
            chunk.drop(chunk.alive(mask_of(chunk.rows()).nonzero()[0]))

    def purge(self, ids: Mapping[str, Column], everywhere: bool) -> Table:
        """Removes every trace of the rows that have one of these sorted ids in its column, even of dropped ones.

        Returns those that were not dropped. Unless `everywhere`, it looks only at what is new since the last time.
        """
        removed = [self._empty]
        for at, chunk in enumerate(self._chunks):
            if everywhere or chunk.serial > self._purged:
                rows = chunk.rows()
                theirs = np.logical_or.reduce([among(rows[column], each) for column, each in ids.items()])
                if theirs.any():
                    removed.append(rows.take(chunk.alive(theirs.nonzero()[0])))
                    self._chunks[at] = self._chunk(rows.take(chunk.alive((~theirs).nonzero()[0])))
        self._chunks, self._purged = [chunk for chunk in self._chunks if len(chunk)], self._serial
        return concat(removed)

    def between(self, keys: KeyRange) -> Found:
        runs = ((chunk, *chunk.keys_between(*keys)) for chunk in self._chunks)
        return self._found((chunk, np.arange(start, start + len(found))) for chunk, start, found in runs)

    def find(self, keys: Column) -> Found:
        """All rows of these keys, which are sorted and distinct."""
        runs = ((chunk, *chunk.keys_between(keys[0], keys[-1])) for chunk in self._chunks if len(keys))
        return self._found((chunk, start + _places(found, keys)) for chunk, start, found in runs if len(found))

    def peek(self, keys: Column) -> Table:
        """The rows of these sorted keys, with those not yet tidied in. It changes nothing."""
        return concat([self.find(keys).rows, *(rows.take(among(rows[self._key], keys)) for rows in self._loose)])

    def save(self, parts: Parts) -> StoreHead:
        for chunk in self._chunks:
            parts[_part(self.label, chunk.serial)] = chunk.encoded
            if chunk.dead:
                parts[_part(self.label, chunk.serial, "dead", chunk.dead)] = chunk.encoded_mask
        if self._loose:
            parts[_part(self.label, self._serial, "loose", self._loose_rows)] = lambda: wire.encode(concat(self._loose))
        chunks = [(chunk.serial, chunk.dead) for chunk in self._chunks]
        return StoreHead(self._serial, self._loose_rows, self._purged, chunks)

    def restore(self, head: StoreHead, part: Callable[[str], bytes]) -> None:
        self._serial, self._purged = head.serial, head.purged
        self._chunks = list(_stored_chunks(self.label, head, part, self._key, self.cache))
        for rows in _stored_loose(self.label, head, part):
            self.add(rows)

    def _column(self, name: str) -> Column:
        columns = (chunk.rows(columns=[name])[name][chunk.alive(np.arange(chunk.size))] for chunk in self._chunks)
        return np.concatenate([self._empty[name], *columns])

    def _found(self, candidates: Iterable[tuple[_Chunk, Column]]) -> Found:
        places = [(chunk, alive) for chunk, indexes in candidates if len(alive := chunk.alive(indexes))]
        return Found(concat([self._empty, *(chunk.take(at) for chunk, at in places)]), places)

    def _seal(self) -> None:
        self._chunks.append(self._chunk(concat(self._loose)))
        self._loose, self._loose_rows = [], 0

    def _chunk(self, rows: Table) -> _Chunk:
        self._serial += 1
        # What a round leaves behind comes in order.
        if ((keys := rows[self._key])[1:] < keys[:-1]).any():
            rows = rows.take(order_of_hashes(keys))
        return _Chunk(self._serial, rows.pruned(), self._key, self.cache)


def key_ranges(stores: list[Store]) -> Iterator[KeyRange]:
    """Keys are hashes, so each range holds about as many of these stores' rows as the processor's cache does."""
    count = -(-sum(map(len, stores)) // RANGE_ROWS)
    for at in range(count):
        yield KeyRange(np.uint64((at << 64) // count), np.uint64(((at + 1) << 64) // count - 1))


def stored_tables(label: str, head: StoreHead, part: Callable[[str], bytes]) -> Iterator[Table]:
    """The rows of a saved store, whatever their columns."""
    yield from (chunk.living() for chunk in _stored_chunks(label, head, part))
    yield from _stored_loose(label, head, part)


def _stored_chunks(
    label: str, head: StoreHead, part: Callable[[str], bytes], key: str = "", cache: Cache | None = None
) -> Iterator[_Chunk]:
    for serial, dead in head.chunks:
        data = part(_part(label, serial))
        chunk = _Chunk(serial, wire.decode_chunk(data), key, cache, data)
        if dead:
            chunk.restore_mask(part(_part(label, serial, "dead", dead)))
        yield chunk


def _stored_loose(label: str, head: StoreHead, part: Callable[[str], bytes]) -> list[Table]:
    return [wire.decode(part(_part(label, head.serial, "loose", head.loose)), Table)] if head.loose else []


def _part(*words: object) -> str:
    return ".".join(map(str, words))


def _bounds(column: Column, first: np.uint64, last: np.uint64) -> tuple[int, int]:
    return int(column.searchsorted(first)), int(column.searchsorted(last, "right"))


def _places(column: Column, keys: Column) -> Column:
    """Whichever of the two is the shorter is looked up in the other."""
    if len(column) < 2 * len(keys):
        return among(column, keys).nonzero()[0]
    hits = keys[among(keys, column)]
    return spans(column.searchsorted(hits), column.searchsorted(hits, "right"))[1]
