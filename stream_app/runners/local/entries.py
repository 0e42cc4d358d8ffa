"""What the log holds: all that enters the stages from outside. Everything else follows from it."""

from typing import Any, NamedTuple, cast

import msgspec

from stream_app import migration
from stream_app.stages.generations import Generation
from stream_app.stages.messages import Events, Forget, StageName, Watermark
from stream_app.stages.storage import wire

SOURCE = "serve"
"""The name under which records are numbered, as a topic's partition would be."""


class Arrivals(msgspec.Struct, tag=True, frozen=True):
    """Intake's rows for one commit. They are not yet sharded, since that is far cheaper for many commits at once."""

    rows: list[tuple[StageName, Events]]


Entry = Arrivals | Watermark | Generation | Forget


class Logged(NamedTuple):
    position: int
    entry: Entry
    size: int


def decode_entry(position: int, data: bytes) -> Logged:
    entry = wire.decode(data, cast(Any, Entry), "the data folder's log")
    if isinstance(entry, Arrivals):
        entry = Arrivals(migration.arrivals(data[0], entry.rows))
    return Logged(position, entry, len(data))
