"""Where intake is in each source partition, and what it means when Kafka no longer has that offset."""

import logging
from collections.abc import Collection

from stream_app.errors import StateError
from stream_app.kafka.cluster import Partition
from stream_app.runners.kafka.context import Context
from stream_app.runners.kafka.intake.gap import source_name

log = logging.getLogger(__name__)


class Positions:
    def __init__(self, context: Context, accept_loss: bool) -> None:
        self._context, self._accept_loss = context, accept_loss
        self.next: dict[Partition, int] = {}
        self.topic_ids: dict[str, str] = {}
        self._committed: dict[Partition, int] = {}
        self._recreated: set[str] = set()

    def source(self, partition: Partition) -> str:
        return source_name(partition, self.topic_ids[partition.topic])

    async def load(self, partitions: Collection[Partition]) -> None:
        """From the furthest point known to be acknowledged, or else from the partition's start."""
        cluster = self._context.cluster
        topics = await cluster.topics({partition.topic for partition in partitions})
        self.topic_ids = {name: topic.id for name, topic in topics.items()}
        starts = await cluster.starts(each for each in partitions if each.topic in topics)
        committed = await cluster.committed(self._context.group)
        # The group's offsets expire after a long stop; the bookkeeper's do not.
        accounted = (self._context.reports.board.account() or {}).get("next_offsets", {})
        self._warn_of_recreated(accounted)
        first_offsets = gap.first_offsets if (gap := self._context.generation.gap) else {}
        self.next, self._committed = {}, {}
        for partition, start in starts.items():
            known = [accounted[source]] if (source := self.source(partition)) in accounted else []
            offset, note = committed.get(partition, (0, None))
            # Kafka's own tools write no note.
            if note in ("", self._context.offset_note(self.topic_ids[partition.topic])):
                known.append(offset)
            self.next[partition] = max(known, default=first_offsets.get(source, start))

    async def still_the_same_topics(self) -> bool:
        topics = await self._context.cluster.topics(self.topic_ids)
        return {name: topic.id for name, topic in topics.items()} == self.topic_ids

    async def settle_out_of_range(self, partitions: Collection[Partition]) -> None:
        """After `load`: stops the worker if records went unread, unless their loss was accepted."""
        cluster = self._context.cluster
        starts, ends = await cluster.starts(partitions), await cluster.ends(partitions)
        if not await self.still_the_same_topics():
            return
        for partition in starts.keys() & ends.keys() & self.next.keys():
            position, start, end = self.next[partition], starts[partition], ends[partition]
            if start <= position <= end:
                continue
            if position < start:
                loss = f"offsets {position} to {start - 1} of {partition} were removed before they were read"
                effect = "windows that lack their outcomes will be learned as zeros"
            else:
                loss = f"{partition} was read up to offset {position}, but the broker has cut it back to {end}"
                effect = f"its next {position - end} records will be taken for repeats"
            if not self._accept_loss:
                raise StateError(f"{loss}; to go on, though {effect}, start once with `stream-app run --accept-loss`")
            log.warning("%s; going on, as --accept-loss allows: %s", loss, effect)
            self.next[partition] = start if position < start else end

    def uncommitted(self) -> dict[Partition, tuple[int, str]]:
        return {
            partition: (offset, self._context.offset_note(self.topic_ids[partition.topic]))
            for partition, offset in self.next.items()
            if offset != self._committed.get(partition)
        }

    def note_committed(self) -> None:
        self._committed = dict(self.next)

    def _warn_of_recreated(self, accounted: Collection[str]) -> None:
        read_before = {(source.partition("/")[0], source.rpartition("/")[2]) for source in accounted if "/" in source}
        for topic, topic_id in self.topic_ids.items():
            is_new = (topic, topic_id) not in read_before and topic_id not in self._recreated
            if is_new and any(name == topic for name, _ in read_before):
                self._recreated.add(topic_id)
                log.warning("The topic %s was deleted and created again; reading the new one from its start", topic)
