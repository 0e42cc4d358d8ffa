"""The records of `<prefix>.rejected`."""

from contextlib import suppress
from typing import Literal

import msgspec
from msgspec.structs import replace

from stream_app import limits
from stream_app.events.deletions import without_raw_ids
from stream_app.events.native import Verdict
from stream_app.kafka.cluster import Partition
from stream_app.kafka.reading import Record

_KEPT_BYTES = limits.OUTPUT_BYTES * 2 // 3


class RejectedRecord(msgspec.Struct, kw_only=True):
    """A repeat has the same `topic_id`, `partition` and `offset`."""

    kind: Literal["rejected"] = "rejected"
    schema: int = 1
    reason: str
    detail: str
    topic: str
    topic_id: str
    partition: int
    offset: int
    timestamp: int
    size: int
    text: str | msgspec.UnsetType = msgspec.UNSET
    """The record, where it is text and fits."""
    base64: bytes | msgspec.UnsetType = msgspec.UNSET
    """Otherwise its start."""


def rejected_record(partition: Partition, topic_id: str, record: Record, value: bytes, verdict: Verdict) -> bytes:
    value = without_raw_ids(value)
    head = RejectedRecord(
        reason=verdict.reason,
        detail=verdict.detail[:500].encode(errors="replace").decode(),
        topic=partition.topic,
        topic_id=topic_id,
        partition=partition.partition,
        offset=record.offset,
        timestamp=record.timestamp,
        size=len(value),
    )
    with suppress(UnicodeDecodeError):
        if len(encoded := msgspec.json.encode(replace(head, text=value.decode()))) <= limits.OUTPUT_BYTES:
            return encoded
    return msgspec.json.encode(replace(head, base64=value[:_KEPT_BYTES]))
