"""One shard of a stage, made exact: delivery is at least once, and a record that comes twice changes nothing."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from stream_app.errors import StateError
from stream_app.stages.bookkeeper.stage import Bookkeeper
from stream_app.stages.generations import Generation
from stream_app.stages.join.stage import Identity, Join
from stream_app.stages.learn.stage import Learn
from stream_app.stages.messages import (
    BOOKKEEPER,
    Delivery,
    Envelope,
    Events,
    Message,
    Output,
    StageName,
    next_offsets,
    shard_name,
)
from stream_app.stages.observations import observations_record
from stream_app.stages.stage import Stage
from stream_app.stages.storage import wire
from stream_app.stages.storage.cache import Cache
from stream_app.stages.storage.checkpoints import Checkpoints, Parts, Restored, Write
from stream_app.stages.storage.store import StoreHead

STAGES: dict[StageName, type[Stage]] = {"learn": Learn, BOOKKEEPER: Bookkeeper, "join": Join, "identity": Identity}

Apply = Callable[[Stage, Message], Iterator[Output]]
Upgrade = Callable[[StageName, Restored], tuple[Restored, Iterable[Message]]]
"""Gives a checkpoint in today's format, and messages that bring in whatever it has no place for."""


class _Head(msgspec.Struct):
    shards: int
    generation: int
    positions: dict[str, tuple[int, int]]
    next_offsets: dict[str, dict[str, int]]
    stage: Any
    stores: dict[str, StoreHead] = {}


class Shard:
    def __init__(self, stage: StageName, number: int, shards: int, cache: Cache | None = None) -> None:
        self.name, self._stage_name = shard_name(stage, number), stage
        self.stage = STAGES[stage](number, shards)
        self._cache = cache
        for store in self.stage.stores:
            store.cache = cache
        self.offset = 0
        """The next input offset. No other position counts."""
        self.unsaved = False
        """Whether a checkpoint would differ from the last. If so after `restore`, make one before `apply`."""
        self._positions: dict[str, tuple[int, int]] = {}
        self._next_offsets: dict[str, dict[str, int]] = {}
        self._checkpoints = Checkpoints(self.name)

    def apply(self, offset: int, envelope: Envelope, through: Apply | None = None) -> Iterator[Delivery]:
        """Run it to its end. A destination must acknowledge each delivery before it is sent the next.

        A message that was not seen before goes to the stage, or else `through` a function that takes it there.
        """
        if offset < self.offset:
            return
        if offset > self.offset:
            raise StateError(
                f"{self.name} needs record {self.offset} of its log, but the next one there is {offset}; "
                "the rest were removed, so learn again from the events under a new `kafka.prefix`"
            )
        if message := self._unseen(envelope):
            outputs = through(self.stage, message) if through else self.stage.apply(message)
            for index, (destination, shard, output) in enumerate(outputs):
                yield Delivery(destination, shard, Envelope(output, self.name, (offset, index)))
        self.offset, self.unsaved = offset + 1, True
        if self._cache:
            self._cache.rest()

    def checkpoint(self, clean: bool = False) -> Iterator[Iterator[Write]]:
        """Steps of writes, each to be durable before the next is begun, and all after every delivery so far is
        acknowledged. Apply nothing meanwhile, and after a failure use this shard no more. `clean` promises that
        nothing will be applied afterwards."""
        generation = self.stage.generation
        parts: Parts = {f"generation.{generation.number}": lambda: wire.encode(generation)} if generation.number else {}
        head = _Head(self.stage.shards, generation.number, self._positions, self._next_offsets, self.stage.save(parts))
        head.stores = {store.label: store.save(parts) for store in self.stage.stores}
        yield from self._checkpoints.steps(self.offset, head, parts, clean)
        self.unsaved = False
        # Not sooner, since a restart would have wanted the last checkpoint's chunks.
        if self._cache:
            self._cache.keep_only({digest for store in self.stage.stores for digest in store.digests()})

    def restore(self, stored: Mapping[str, bytes], upgrade: Upgrade | None = None) -> None:
        """On a new shard, from every key that its checkpoints wrote and did not delete."""
        if not (restored := self._checkpoints.restore(stored)):
            return
        restored, messages = upgrade(self._stage_name, restored) if upgrade else (restored, ())
        head = msgspec.convert(restored.head, _Head)
        if head.shards != self.stage.shards:
            raise StateError(f"kafka.shards was {head.shards} at the first start, and cannot change; set it back")
        if head.generation:
            self.stage.configure(wire.decode(restored.part(f"generation.{head.generation}"), Generation))
        for store in self.stage.stores:
            store.restore(head.stores.get(store.label, StoreHead()), restored.part)
        self.stage.restore(head.stage, restored.part)
        for message in messages:
            # Rows that are only stored have nothing to tell anyone.
            list(self.stage.apply(message))
        self._checkpoints.write_anew(restored.altered)
        self._positions, self._next_offsets = head.positions, head.next_offsets
        self.offset, self.unsaved = restored.offset, restored.clean

    def rebase(self) -> None:
        """Keeps the state but forgets the logs, for a move to other ones. Every shard must be drained, then rebased."""
        self.offset, self.unsaved = 0, True
        self._positions, self._checkpoints = {}, Checkpoints(self.name)

    def _unseen(self, envelope: Envelope) -> Message | None:
        message = envelope.message
        if isinstance(message, Generation):
            if message.number <= self.stage.generation.number:
                return None
            self.stage.configure(message)
            return message
        if isinstance(message, Events):
            return self._unseen_events(message)
        if envelope.sender:
            if envelope.position <= self._positions.get(envelope.sender, (-1, 0)):
                return None
            self._positions[envelope.sender] = envelope.position
        return message

    def _unseen_events(self, events: Events) -> Events | None:
        """Intake's batches differ on a second reading, so its marks are per event."""
        rows, marks = events.rows, self._next_offsets.setdefault(events.kind, {})
        unseen = rows["offset"] >= np.array([marks.get(name, 0) for name in rows.names["source"]]).take(rows["source"])
        if not unseen.any():
            return None
        rows = rows.take(unseen)
        marks |= next_offsets(rows)
        return msgspec.structs.replace(
            events, rows=rows if events.kind == "entries" else rows.without("source", "offset")
        )


def encode_delivery(delivery: Delivery) -> bytes:
    if delivery.destination == "observations":
        return observations_record(delivery.envelope)
    return wire.encode(delivery.envelope)
