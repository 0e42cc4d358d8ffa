"""Reads a shard's checkpoints from its partition of a state topic, without holding them in memory.

A bookmark in the cache says how far the partition was read and what it held. Its chunks are the cache's own files, so
a restart fetches only what was written since.
"""

import io
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import IO, Self

import msgspec
from xxhash import xxh3_64_digest

from stream_app.errors import StreamAppError
from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.reading import catch_up
from stream_app.runners.cache import FileCache
from stream_app.stages.storage.checkpoints import piece_at

_BOOKMARK, _CHECKSUM_BYTES = "bookmark", 8
_SPOOLED_IN_MEMORY = 32 << 20


class _Bookmark(msgspec.Struct):
    topic_id: str
    offset: int
    values: dict[str, bytes | None]
    """None for the pieces of a cached chunk."""


class SavedState(Mapping[str, bytes]):
    def __init__(self, cluster: Cluster, partition: Partition, cache: FileCache | None) -> None:
        self._cluster, self._partition, self._cache = cluster, partition, cache
        self._offset = 0
        self._places: dict[str, tuple[int, int] | None] = {}
        """Where in the spool each value starts, and its size. None if it is in the cache."""
        self._spool: IO[bytes] = io.BytesIO()
        self.used_bookmark = False

    def __enter__(self) -> Self:
        if self._cache:
            self._spool = tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY, dir=str(self._cache.folder.parent))
            self._chunk = lru_cache(maxsize=1)(self._cache.read)
        return self

    def __exit__(self, *error: object) -> None:
        self._spool.close()

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __getitem__(self, key: str) -> bytes:
        if (place := self._places[key]) is None and (piece := piece_at(key)):
            return self._chunk(piece[0])[piece[1]]
        start, size = place or (0, 0)
        self._spool.seek(start)
        return self._spool.read(size)

    async def read(self, on_progress: Callable[[], None]) -> None:
        await self._open_bookmark()
        cached = self._cache.digests() if self._cache and self.used_bookmark else set()
        position, before = {self._partition: self._offset}, None
        # Until nothing more comes: compaction may drop a record in favour of one that a former owner has just written.
        while position != before:
            before = dict(position)
            async for _, record in catch_up(self._cluster, position):
                key = (record.key or b"").decode(errors="replace")
                if record.value is None:
                    self._places.pop(key, None)
                else:
                    self._note(key, None if _is_in(key, cached) else record.value)
                on_progress()
        self._offset = position[self._partition]

    async def leave_bookmark(self) -> None:
        """Only where there are chunks, since the rest is as quickly read from Kafka."""
        if self._cache and (cached := self._cache.digests()):
            values = {
                key: None if not place or _is_in(key, cached) else self[key] for key, place in self._places.items()
            }
            data = msgspec.msgpack.encode(_Bookmark(await self._current_topic_id(), self._offset, values))
            # Without it, the next start is only slower.
            with suppress(OSError):
                (self._cache.folder / _BOOKMARK).write_bytes(xxh3_64_digest(data) + data)

    async def _open_bookmark(self) -> None:
        if not (self._cache and (path := self._cache.folder / _BOOKMARK).exists()):
            return
        stored = path.read_bytes()
        if xxh3_64_digest(stored[_CHECKSUM_BYTES:]) != stored[:_CHECKSUM_BYTES]:
            return
        bookmark, partition = msgspec.msgpack.decode(stored[_CHECKSUM_BYTES:], type=_Bookmark), self._partition
        start, end = [(await ask([partition])).get(partition, 0) for ask in (self._cluster.starts, self._cluster.ends)]
        # The cache must not hide that Kafka has lost the state.
        if bookmark.topic_id == await self._current_topic_id() and start < bookmark.offset <= end:
            self._offset, self.used_bookmark = bookmark.offset, True
            for key, value in bookmark.values.items():
                self._note(key, value)

    async def _current_topic_id(self) -> str:
        topic = (await self._cluster.topics([self._partition.topic])).get(self._partition.topic)
        return topic.id if topic else ""

    def _note(self, key: str, value: bytes | None) -> None:
        try:
            self._places[key] = None if value is None else (self._spool.seek(0, io.SEEK_END), self._spool.write(value))
        except OSError as error:
            raise StreamAppError(f"the cache has no room to restore {self._partition}: {error.strerror}") from None


def _is_in(key: str, cached: set[str]) -> bool:
    return bool((piece := piece_at(key)) and piece[0] in cached)
