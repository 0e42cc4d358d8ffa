"""The door: what an earlier release stored becomes today's format here, and nothing behind it knows an old one.

Each `format_N.py` turns the stages' format N into N + 1, and what is read passes through every step from its own on.
"""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from stream_app.migration import format_1, format_2
from stream_app.settings.load import canonical
from stream_app.stages.generations import Generation, packed
from stream_app.stages.learn.stage import Learn
from stream_app.stages.messages import Delivery, Envelope, Events, Message, Output, StageName, Windows
from stream_app.stages.shard import Shard
from stream_app.stages.stage import Stage
from stream_app.stages.storage import wire
from stream_app.stages.storage.checkpoints import Restored


def restore(shard: Shard, stored: Mapping[str, bytes]) -> None:
    shard.restore(stored, _checkpoint)


def apply(shard: Shard, offset: int, record: bytes) -> Iterator[Delivery]:
    """A record of the shard's log. An old message is changed only after its sender's marks have applied to it."""
    if record[:1] == b"\x01":
        return shard.apply(offset, format_1.envelope(record), _apply_1)
    return shard.apply(offset, wire.decode(record, Envelope), _apply_2 if record[:1] == b"\x02" else None)


def arrivals(format: int, rows: list[tuple[StageName, Events]]) -> list[tuple[StageName, Events]]:
    """Intake's rows for one commit to a data folder's log."""
    rows = format_1.arrivals(rows) if format == 1 else rows
    return [(stage, format_2.message(events)) for stage, events in rows] if format <= 2 else rows


def generations(stored: list[Generation], latest: Generation | None) -> list[Generation]:
    """A data folder's history of the settings. Format 1 kept only the latest."""
    return stored if stored or not latest else [latest]


def without_raw_ids(generation: Generation) -> Generation | None:
    """None unless it was stored with the ids of `ignore_users`, as in format 1, which alone left `via` empty."""
    if generation.via or (document := canonical(generation.declared)) == generation.declared:
        return None
    return msgspec.structs.replace(generation, document=packed(document))


def open_by_line(survey: msgspec.Raw) -> dict[str, int]:
    """From a survey on `status`, which stays there until the next round. Format 1 had a second count for each line."""
    counts = msgspec.json.decode(survey, type=dict[str, int | tuple[int, int]])
    return {line: count if isinstance(count, int) else count[0] for line, count in counts.items()}


def _checkpoint(stage: StageName, restored: Restored) -> tuple[Restored, Iterable[Message]]:
    restored, messages = format_1.checkpoint(stage, restored) if restored.logic == 1 else (restored, ())
    if restored.logic <= 2:
        return format_2.checkpoint(stage, restored), map(format_2.message, messages)
    return restored, messages


def _apply_1(stage: Stage, old: Message) -> Iterator[Output]:
    for message in map(format_2.message, format_1.messages(old, stage)):
        # These windows belong to no round, so none would end and give them to the models.
        if isinstance(stage, Learn) and isinstance(message, Windows):
            yield from stage.learn(message)
        else:
            yield from stage.apply(message)


def _apply_2(stage: Stage, old: Message) -> Iterator[Output]:
    return stage.apply(format_2.message(old))
