"""Follows the snapshots and the status topic, so that every worker can serve every pool, whoever learns it."""

import asyncio
from contextlib import suppress

import msgspec

from stream_app.events.native import MALFORMED
from stream_app.kafka.cluster import Cluster, Partition
from stream_app.kafka.reading import catch_up
from stream_app.stages.messages import Report
from stream_app.web.board import Board

CLOCK_KEY, MEMO_PREFIX = "clock", "memo/"


class ClockStatus(msgspec.Struct, frozen=True):
    """Times are epoch milliseconds."""

    version: int = 0
    clock: int = 0
    lag: list[tuple[str, int, int]] = []
    """Topic, partition and records unread."""
    holding: str = ""
    kind: str = "clock"
    schema: int = 1


class Reports:
    def __init__(self) -> None:
        self.board, self.clock = Board(), ClockStatus()
        self.memos: dict[str, bytes | None] = {}
        """What the leading worker has left for its successors."""
        self._positions: dict[Partition, int] = {}
        self._reading = asyncio.Lock()

    async def catch_up(self, cluster: Cluster) -> None:
        async with self._reading:
            await self._read(cluster)

    async def _read(self, cluster: Cluster) -> None:
        snapshots, status = map(cluster.kafka.topic, ("snapshots", "status"))
        if not self._positions:
            self._positions = dict.fromkeys(await cluster.partitions([snapshots, status]), 0)
        async for partition, record in catch_up(cluster, self._positions):
            with suppress(*MALFORMED):  # Not a record of ours.
                key = (record.key or b"").decode()
                if (partition.topic, key) == (status, CLOCK_KEY):
                    self.clock = msgspec.json.decode(record.value or b"", type=ClockStatus)
                elif partition.topic == status and key.startswith(MEMO_PREFIX):
                    self.memos[key.removeprefix(MEMO_PREFIX)] = record.value
                else:
                    self.board.post(Report("status" if partition.topic == status else "snapshots", key, record.value))
