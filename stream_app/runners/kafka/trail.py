"""`<prefix>.trail`: erasures, exports and look-ups, as JSON."""

from contextlib import suppress

import msgspec

from stream_app.changes.trail import Act
from stream_app.events.native import MALFORMED
from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.connection import REQUEST_SECONDS
from stream_app.kafka.reading import catch_up
from stream_app.kafka.writing import Writer


async def record_act(cluster: Cluster, act: Act) -> None:
    # With a writer of its own, so that a refusal fails this act and not the worker.
    async with Writer(cluster.kafka, REQUEST_SECONDS) as writer:
        await writer.store(Partition(cluster.kafka.topic("trail"), 0), msgspec.json.encode(act))


async def read_acts(cluster: Cluster) -> list[Act]:
    """Newest first."""
    acts, partitions = [], await cluster.partitions([cluster.kafka.topic("trail")])
    async for _, record in catch_up(cluster, dict.fromkeys(partitions, 0)):
        with suppress(*MALFORMED):  # Not a record of ours.
            acts.append(msgspec.json.decode(record.value or b"", type=Act))
    return acts[::-1]
