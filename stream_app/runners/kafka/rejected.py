"""The records of `<prefix>.rejected`."""

from base64 import b64encode
from contextlib import suppress

import orjson

from stream_app import limits
from stream_app.events.native import Verdict
from stream_app.kafka.cluster import Partition
from stream_app.kafka.reading import Record

SCHEMA = 1
_KEPT_BYTES = limits.OUTPUT_BYTES * 2 // 3


def rejected_record(partition: Partition, topic_id: str, record: Record, verdict: Verdict) -> bytes:
    """With the bytes as `text` where they are text and fit, else as `base64`. A repeat has the same origin."""
    value = record.value or b""
    head = {
        "kind": "rejected",
        "schema": SCHEMA,
        "reason": verdict.reason,
        "detail": verdict.detail[:500].encode(errors="replace").decode(),
        "topic": partition.topic,
        "topic_id": topic_id,
        "partition": partition.partition,
        "offset": record.offset,
        "timestamp": record.timestamp,
        "size": len(value),
    }
    with suppress(UnicodeDecodeError):
        if len(encoded := orjson.dumps({**head, "text": value.decode()})) <= limits.OUTPUT_BYTES:
            return encoded
    return orjson.dumps({**head, "base64": b64encode(value[:_KEPT_BYTES]).decode()})
