"""What every stage is: a function of its input log, with no I/O and no clock of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from stream_app.settings.rules import Rules
from stream_app.stages.generations import Generation
from stream_app.stages.messages import Message, Output, Report

Parts = dict[str, Callable[[], bytes]]
"""Bulky state, encoded on demand. A name means one content, and follows from the log alone: once out of use,
it never comes back. That is what makes a stalled former owner's writes and deletions harmless."""


class Stage(ABC):
    def __init__(self, shard: int, shards: int) -> None:
        self.shard, self.shards = shard, shards
        self.rules = Rules({})
        self.generation = 0

    def configure(self, generation: Generation) -> None:
        """Called for each new generation, and before `restore`."""
        self.rules, self.generation = generation.rules, generation.number

    @abstractmethod
    def apply(self, message: Message, sender: str) -> Iterator[Output]:
        """The outputs follow from the log alone: never from timing, reports or a restore."""

    @abstractmethod
    def save(self, parts: Parts) -> dict[str, Any]:
        """Adds the bulky state to `parts`, and returns the rest."""

    @abstractmethod
    def restore(self, head: dict[str, Any], part: Callable[[str], bytes]) -> None: ...

    @abstractmethod
    def reports(self, now_ms: int, everything: bool) -> Iterator[Report]:
        """What has changed and is due by the runner's steady clock, or else everything."""
