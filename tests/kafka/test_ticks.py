"""Which way a tick goes. Two keepers of the clock at once are too rare to stage on a broker."""

import asyncio
from collections import Counter
from types import SimpleNamespace

from stream_app.kafka.writing import Stored
from stream_app.runners.kafka.clock import Clock
from stream_app.settings.kafka import KafkaSettings
from stream_app.times import DAY


def gates(*steps):
    """Each step is the records that identity got meanwhile, the latest time noted, and the tick's time.

    Gives the gate of each tick, or None for one that went through identity.
    """
    lengths, found = Counter(), []

    async def ends(partitions):
        return dict.fromkeys(partitions, lengths["identity"])

    async def store(partition, record):
        found.append(None)
        lengths["identity"] += 1
        return Stored(lengths["identity"] - 1)

    async def deliver_now(deliveries):
        found.extend(each.envelope.message.gate - DAY for each in deliveries)

    outbox = SimpleNamespace(writer=SimpleNamespace(store=store), deliver_now=deliver_now)
    context = SimpleNamespace(
        kafka=KafkaSettings(shards=1),
        generation=SimpleNamespace(number=1),
        cluster=SimpleNamespace(ends=ends),
        outbox=outbox,
    )
    clock = Clock(context, lambda: True)
    for records, noted, time in steps:
        lengths["identity"] += records
        clock._noted = DAY + noted
        asyncio.run(clock._tick(DAY + time))
    return found


def test_a_gate_is_a_time_after_identitys_last_event():
    assert gates((1, 1, 1), (0, 2, 2), (0, 3, 3), (1, 4, 4), (0, 5, 5), (0, 6, 6)) == [None, None, 2, None, None, 5]


def test_a_time_noted_before_the_last_event_was_written_is_no_gate():
    assert gates((1, 5, 1), (0, 5, 2), (0, 6, 6), (0, 7, 7)) == [None, None, None, 6]
