"""What every stage is: a function of its input log, with no I/O and no clock of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import msgspec

from stream_app.settings.rules import Rules
from stream_app.stages.generations import Generation, first_generation
from stream_app.stages.messages import Message, Output, Report
from stream_app.stages.phases import StageRules
from stream_app.stages.storage.checkpoints import Parts
from stream_app.stages.storage.store import Store

NO_GENERATION = msgspec.structs.replace(first_generation(Rules({}), 0), number=0)


class Stage(ABC):
    def __init__(self, shard: int, shards: int) -> None:
        self.shard, self.shards = shard, shards
        self.generation = NO_GENERATION
        self.stores: list[Store] = []
        """They are saved and restored beside whatever `save` gives."""

    @property
    def rules(self) -> StageRules:
        return self.generation.rules

    def configure(self, generation: Generation) -> None:
        """Called for each new generation, and before `restore`."""
        self.generation = generation

    @abstractmethod
    def apply(self, message: Message) -> Iterator[Output]:
        """The outputs follow from the log alone: never from timing, reports or a restore."""

    @abstractmethod
    def save(self, parts: Parts) -> msgspec.Struct:
        """Adds the other bulky state to `parts`, and returns the rest."""

    @abstractmethod
    def restore(self, saved: object, part: Callable[[str], bytes]) -> None: ...

    def reports(self, now_ms: int | None, everything: bool) -> Iterator[Report]:
        """What has changed and is due by the runner's steady clock, or else everything. With no time, only what
        waits for none. The reader may stop anywhere: what it has not read to the end stays due."""
        return iter(())
