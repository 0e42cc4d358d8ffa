"""Reads partitions at given offsets, in whole batches.

aiokafka's consumer builds a `ConsumerRecord` for each record, which costs more than parsing the event, and fails on a
control batch that compaction has emptied. So this sends the fetch itself and leaves only the decoding to aiokafka.
"""

import random
import struct
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Protocol

import google_crc32c
from aiokafka import errors

from stream_app.kafka.cluster import ByTopic, Cluster, Partition, check
from stream_app.kafka.connection import BrokerError
from stream_app.kafka.internals import ABORT_MARKER, ControlRecord, DefaultRecordBatch, FetchRequest, LegacyRecordBatch

_PARTITION_BYTES = 4 << 20
_RESPONSE_BYTES = 8 << 20
_READ_COMMITTED = 1
# How a batch begins: its first offset, the size of the rest, the leader's epoch, its format and its checksum.
_read_header = struct.Struct(">8xI4xbI").unpack_from
_HEADER_BYTES, _BEFORE_THE_REST = 21, 12
_SMALL_BATCH_BYTES = 512


class Record(Protocol):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


@dataclass
class Fetched:
    partition: Partition
    position: int
    """The next offset to read. It moves as `records` is consumed."""
    end: int
    """How far the partition can be read at present."""
    out_of_range: bool
    _aborted: list[tuple[int, int]]
    _bytes: bytes
    _first: int = field(init=False)

    def __post_init__(self) -> None:
        self._first = self.position

    def records(self) -> Iterator[Record]:
        """The committed records, each made only when it is reached. Every call begins at the first."""
        return chain.from_iterable(self._batches())

    def _batches(self) -> Iterator[Iterable[Record]]:
        aborted_later = sorted(self._aborted, key=lambda each: each[1], reverse=True)
        aborting: set[int] = set()
        has_begun = False
        for batch in self._sound_batches():
            while aborted_later and aborted_later[-1][1] < batch.next_offset:
                aborting.add(aborted_later.pop()[0])
            if batch.is_control_batch:
                if any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch):
                    aborting.discard(batch.producer_id)
            elif not (batch.is_transactional and batch.producer_id in aborting):
                # The broker sends whole batches, so the first may begin early.
                yield batch if has_begun else [record for record in batch if record.offset >= self._first]
            has_begun = batch.next_offset >= self._first
            self.position = max(self.position, batch.next_offset)

    def _sound_batches(self) -> Iterator[Any]:
        """Without the last, if the broker has cut it short."""
        data, view, end = self._bytes, memoryview(self._bytes), 0
        while end + _HEADER_BYTES <= len(data):
            size, format, checksum = _read_header(data, end)
            start, end = end, end + _BEFORE_THE_REST + size
            if end > len(data):
                return
            batch = DefaultRecordBatch(view[start:end]) if format >= 2 else LegacyRecordBatch(data[start:end], format)
            if format >= 2 and size > _SMALL_BATCH_BYTES:
                # aiokafka's own check does not use the processor's instruction, and takes seven times as long.
                is_sound = google_crc32c.value(data[start + _HEADER_BYTES : end]) == checksum
            else:
                is_sound = batch.validate_crc()
            if not is_sound:
                raise BrokerError(f"{self.partition} is corrupt at offset {self.position}: a checksum is wrong")
            yield batch


async def fetch(cluster: Cluster, positions: Mapping[Partition, int]) -> list[Fetched]:
    """What is there now; it never waits for more. Partitions that no longer exist are left out."""

    def request_for(share: ByTopic) -> Any:
        # A full response has nothing for the partitions named last, so none may always come last.
        topics = [(topic, [(*each, _PARTITION_BYTES) for each in _shuffled(rows)]) for topic, rows in _shuffled(share)]
        return FetchRequest(0, 0, _RESPONSE_BYTES, _READ_COMMITTED, topics)

    async def attempt() -> list[Fetched]:
        found = []
        for partition, answer in (await cluster.ask_leaders(positions, request_for)).items():
            code, _, stable_end, _, aborted, _, data = answer
            out_of_range = code == errors.OffsetOutOfRangeError.errno
            if not out_of_range:
                check(code, partition)
            found.append(Fetched(partition, positions[partition], stable_end, out_of_range, aborted or [], data or b""))
        return found

    return await cluster.persist(attempt)


async def catch_up(cluster: Cluster, positions: dict[Partition, int]) -> AsyncGenerator[tuple[Partition, Record], None]:
    """Every record from these positions to where the partitions end at the first look. Moves `positions` along.

    A position that the partition does not have falls back to its start.
    """
    ends: dict[Partition, int] = {}
    behind = dict(positions)
    while behind:
        answers, behind = await fetch(cluster, behind), {}
        for fetched in answers:
            partition = fetched.partition
            if fetched.out_of_range:
                behind |= await cluster.starts([partition])
                continue
            for record in fetched.records():
                yield partition, record
            positions[partition] = fetched.position
            if fetched.position < ends.setdefault(partition, fetched.end):
                behind[partition] = fetched.position


def _shuffled(items: list[Any]) -> list[Any]:
    return random.sample(items, len(items))
