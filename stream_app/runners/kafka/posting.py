"""`POST /events` on a worker: checks the records for the caller, and puts them on the source topics."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from stream_app import limits
from stream_app.errors import InputError
from stream_app.events.native import Event, Verdict
from stream_app.kafka.connection import UnreachableError
from stream_app.kafka.sources import SourceProducer
from stream_app.settings.events import FormatName
from stream_app.stages.intake import SLICE_EVENTS, Batch, Intake, Rejections
from stream_app.stages.messages import Generation

_WAIT_SECONDS = 20
_ALIASES = {"rudderstack": "segment"}
_TOO_LARGE = Verdict("rejected", f"over the {limits.OUTPUT_BYTES:,} bytes that fit in a Kafka record")


async def post_records(
    producer: SourceProducer, generation: Generation, now: int, records: Sequence[bytes], format: FormatName
) -> Rejections:
    """Rejected ones are sent too, so that they reach the account and `<prefix>.rejected` like any other."""
    sources = [
        source
        for source in generation.rules.sources
        if _ALIASES.get(source.format, source.format) == _ALIASES.get(format, format)
    ]
    if not sources:
        raise InputError(f'no source topic takes this format; add one to [[sources]] with format = "{format}"')
    topics = {source.type: source.topic for source in reversed(sources)}
    judge = partial(_judge, generation, now, records, format)
    events, rejections = judge() if len(records) <= SLICE_EVENTS else await asyncio.to_thread(judge)
    shares = defaultdict(list)
    # A source would give its type to an event that the caller was told lacks one.
    untyped = set() if None in topics else {index for index, verdict in rejections if verdict.reason == "no type"}
    too_large = {index: _TOO_LARGE for index, record in enumerate(records) if len(record) > limits.OUTPUT_BYTES}
    for index, (record, event) in enumerate(zip(records, events, strict=True)):
        if index not in too_large and index not in untyped:
            shares[topics.get(event.type) or topics.get(None, sources[-1].topic)].append(record)  # type: ignore[arg-type]
    try:
        async with asyncio.timeout(_WAIT_SECONDS):
            await asyncio.gather(*(producer.send(topic, share) for topic, share in shares.items()))
    except TimeoutError:
        raise UnreachableError(f"Kafka did not take the events within {_WAIT_SECONDS} s") from None
    return sorted((dict(rejections) | too_large).items())


def _judge(
    generation: Generation, now: int, records: Sequence[bytes], format: FormatName
) -> tuple[list[Event], Rejections]:
    intake = Intake(generation, 1)
    events = intake.decode(records, format)
    return events, intake.accept(events, Batch("post", np.arange(len(events)), now))
