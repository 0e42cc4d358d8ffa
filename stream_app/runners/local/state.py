"""The stages, as of one position in the folder's log."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

import msgspec

from stream_app import migration
from stream_app.errors import StateError
from stream_app.runners.embedded import Embedded
from stream_app.runners.local.entries import SOURCE, Arrivals, Logged, decode_entry
from stream_app.runners.local.folder import TRIALS, Folder, Writes
from stream_app.runners.local.trials import NewTrials
from stream_app.stages.generations import Generation
from stream_app.stages.intake.stage import sharded
from stream_app.stages.messages import Delivery, Events, Forget, StageName, Watermark
from stream_app.stages.storage import wire
from stream_app.stages.storage.table import Table, concat


class Mark(msgspec.Struct):
    """What a checkpoint holds beside the shards."""

    shards: int
    position: int = 0
    clock: int = 0
    generation: Generation | None = None


class State:
    def __init__(self, folder: Folder, shards: int, uses_cache: bool = False) -> None:
        """Restores the checkpoint and applies the log. `shards` counts only for a new folder."""
        if not (mark := folder.fact("checkpoint")):
            folder.note("checkpoint", mark := wire.encode(Mark(shards)))
        self.mark = wire.decode(mark, Mark, f"the checkpoint in {folder.path}")
        self.new_trials = NewTrials()
        self.stages = Embedded(self.mark.shards, self._keep, cache=folder.path / "cache" if uses_cache else None)
        self.log_bytes = 0
        """Of the entries applied since the last checkpoint."""
        self._unwritten: dict[tuple[str, str], bytes | None] = {}
        for shard in self.stages.shards.values():
            migration.restore(shard, folder.stored(shard.name))
            if self.mark.generation and shard.stage.generation.number != self.mark.generation.number:
                raise StateError(f"the checkpoint of {shard.name} is missing from {folder.path}; restore a backup")
        self.apply(decode_entry(*row) for row in folder.log())

    @property
    def next_offset(self) -> int:
        return int(self.stages.account()["next_offsets"].get(SOURCE, 0))

    def apply(self, log: Iterable[Logged]) -> None:
        for arriving, entries in groupby(map(self._reach, log), lambda entry: isinstance(entry, Arrivals)):
            if arriving:
                self.stages.deliver(_spread(entries, self.mark.shards))
                continue
            for entry in entries:
                if isinstance(entry, Watermark):
                    self.stages.advance(entry)
                    self.mark.clock = entry.time
                elif isinstance(entry, Forget):
                    self.stages.forget(entry)
                else:
                    self.stages.configure(entry)
                    self.mark.generation = entry

    def checkpoint(self, whole: bool = False) -> tuple[int, bytes, Writes]:
        """The arguments of `Folder.checkpoint`. Until `saved`, later checkpoints include these writes too.

        One that is `whole` builds on nothing that was stored before.
        """
        if whole:
            self._unwritten = {}
            for shard in self.stages.shards.values():
                shard.rebase()
        for shard in self.stages.shards.values():
            if shard.unsaved:
                # Always clean: the shards fall back together, so none has seen what another would now emit anew.
                for key, value in chain.from_iterable(shard.checkpoint(clean=True)):
                    self._unwritten[shard.name, key] = value
        trials = self.new_trials.chunks(self.mark.clock, self.mark.position)
        writes = self._unwritten | {(TRIALS, key): chunk for key, chunk in trials.items()}
        return self.mark.position, wire.encode(self.mark), writes

    def saved(self) -> None:
        self._unwritten, self.new_trials, self.log_bytes = {}, NewTrials(), 0

    def _keep(self, trials: Table) -> None:
        if self.mark.generation and self.mark.generation.rules.events.keep_trials:
            self.new_trials.add(trials.without("delay"))

    def _reach(self, logged: Logged) -> Any:
        if logged.position != self.mark.position + 1:
            raise StateError(f"the data folder's log lacks entry {self.mark.position + 1}; restore a backup")
        self.mark.position = logged.position
        self.log_bytes += logged.size
        return logged.entry


def _spread(commits: Iterable[Arrivals], shards: int) -> Iterator[Delivery]:
    alike: dict[tuple[StageName, str], list[Events]] = defaultdict(list)
    for commit in commits:
        for stage, events in commit.rows:
            alike[stage, events.kind].append(events)
    for (stage, _), batches in alike.items():
        rows = concat([events.rows for events in batches])
        yield from sharded(stage, msgspec.structs.replace(batches[-1], rows=rows), shards)
