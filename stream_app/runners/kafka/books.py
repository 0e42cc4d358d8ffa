"""Reads trials, and what is held of a person, from the topics, so that it does not matter who owns the shards."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from stream_app import migration
from stream_app.audit.person import Held
from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.reading import catch_up
from stream_app.runners.cache import SCRATCH, FileCache
from stream_app.runners.kafka.layout import state_topic
from stream_app.runners.kafka.saved_state import SavedState
from stream_app.stages.messages import StageName, shard_name
from stream_app.stages.observations import read_observations
from stream_app.stages.shard import Shard
from stream_app.stages.stage import Stage
from stream_app.stages.storage.table import Table


async def read_trials(cluster: Cluster) -> AsyncIterator[Table]:
    """All that the `observations` topic still has, each once."""
    partitions, seen = await cluster.partitions([cluster.kafka.topic("observations")]), set[str]()
    positions = starts = await cluster.starts(partitions)
    while True:
        async for _, record in catch_up(cluster, positions := dict(positions)):
            if (found := read_observations(record.value or b"")) and found[0] not in seen:
                seen.add(found[0])
                yield found[1]
        # An erasure meanwhile has moved older records to the end.
        if starts == (starts := await cluster.starts(partitions)):
            return


async def read_held(
    cluster: Cluster, visitors: Iterable[int], users: Iterable[int], with_colleagues: bool, scratch: Path | None = None
) -> Held:
    """As of the shards' last checkpoints. Those that it needs are restored into a folder in `scratch`."""
    loop, shards = asyncio.get_running_loop(), cluster.kafka.shards
    with TemporaryDirectory(prefix=SCRATCH, dir=scratch) as folder:

        @cache
        def stage_of(stage: StageName, number: int) -> Stage:
            files = FileCache(Path(folder, shard_name(stage, number)))
            shard = Shard(stage, number, shards, files)
            with SavedState(cluster, Partition(state_topic(cluster.kafka, stage), number), files) as saved:
                asyncio.run_coroutine_threadsafe(saved.read(lambda: None), loop).result()
                migration.restore(shard, saved)
            return shard.stage

        return await asyncio.to_thread(Held, stage_of, shards, visitors, users, with_colleagues)
