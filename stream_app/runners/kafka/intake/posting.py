"""`POST /events` on a worker: checks the records for the caller, and puts them on the source topics."""

import asyncio
from collections.abc import Sequence
from functools import partial

import numpy as np

from stream_app import limits
from stream_app.errors import InputError
from stream_app.events.native import Event
from stream_app.events.routing import UNTYPED, route, sources_reading
from stream_app.kafka.connection import UnreachableError
from stream_app.kafka.sources import SourceProducer
from stream_app.settings.events import FormatName
from stream_app.stages.generations import Generation
from stream_app.stages.intake.stage import SLICE_EVENTS, Batch, Intake, Rejections

_WAIT_SECONDS = 20


async def post_records(
    producer: SourceProducer, generation: Generation, now: int, records: Sequence[bytes], format: FormatName
) -> Rejections:
    """Rejected ones are sent too, so that they reach the account and `<prefix>.rejected` like any other."""
    sources = sources_reading(format, generation.rules.sources)
    if not sources:
        raise InputError(f'no source topic takes this format; add one to [[sources]] with format = "{format}"')
    judge = partial(_judge, generation, now, records, format)
    events, rejections = judge() if len(records) <= SLICE_EVENTS else await asyncio.to_thread(judge)
    routed = route(records, events, format, sources)
    untyped = [records[index] for index, verdict in routed.unsent if verdict is UNTYPED]
    # Any other source would give its type to an event that the caller was told lacks one.
    if untyped and (topic := next((source.topic for source in sources if source.type is None), None)):
        routed.by_topic[topic] += [record for record in untyped if len(record) <= limits.OUTPUT_BYTES]
    try:
        async with asyncio.timeout(_WAIT_SECONDS):
            await producer.subjects.frame(routed, generation.rules)
            await asyncio.gather(*(producer.send(topic, share) for topic, share in routed.by_topic.items()))
    except TimeoutError:
        raise UnreachableError(f"Kafka did not take the events within {_WAIT_SECONDS} s") from None
    return sorted((dict(rejections) | {index: why for index, why in routed.unsent if why is not UNTYPED}).items())


def _judge(
    generation: Generation, now: int, records: Sequence[bytes], format: FormatName
) -> tuple[list[Event], Rejections]:
    intake = Intake(generation, 1)
    events = intake.decode(records, format)
    return events, intake.accept(events, Batch("post", np.arange(len(events)), now))
