"""What the weights record and the history share: an envelope that is filled in later, and a limit on their size."""

from typing import Any

import msgspec
import orjson

from stream_app import limits
from stream_app.snapshots import SCHEMA, Envelope

Record = dict[str, Any]

# The stage that publishes a record fills these in.
HEAD: Record = {"schema": SCHEMA, "pool": "", "version": 0, "time": ""}
_HEAD_BYTES = 2_000


def body_of(record: Envelope) -> Record:
    body: Record = msgspec.to_builtins(record)
    for key in Envelope.__struct_fields__:
        del body[key]
    return body


def room_for(body: Record) -> float:
    """How many times it fits in a record."""
    return (limits.OUTPUT_BYTES - _HEAD_BYTES) / len(orjson.dumps(body))
