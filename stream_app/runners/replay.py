"""The job on a history that is complete, in any order."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from stream_app.events.native import Event
from stream_app.runners.embedded import FLUSH_EVENTS, Embedded
from stream_app.settings.rules import Rules
from stream_app.stages.generations import first_generation
from stream_app.stages.history import Span
from stream_app.stages.intake.stage import Batch, Intake, Rejections
from stream_app.stages.messages import Watermark
from stream_app.stages.storage.table import Table
from stream_app.times import now_ms

# A history of a few million events is not worth writing to files.
_IN_MEMORY = 128 << 20


class Replay:
    """`add` every event, `finish`, then read the results from `stages`."""

    def __init__(self, rules: Rules, on_observations: Callable[[Table], None] | None = None) -> None:
        # Nothing is still on its way.
        self.generation = first_generation(rules.overridden(grace="0s"), 0)
        self._cache = TemporaryDirectory(prefix="stream-app-")
        self.stages = Embedded(on_observations=on_observations, cache=Path(self._cache.name), spared_bytes=_IN_MEMORY)
        self.stages.configure(self.generation)
        self.intake = Intake(self.generation, 1)
        self._span = Span()
        self._added = 0

    def add(self, events: Sequence[Event], implied_type: str | None = None) -> Rejections:
        batch = Batch("history", np.arange(self._added, self._added + len(events)), implied_type=implied_type)
        self._added += len(events)
        rejections = self.intake.accept(events, batch)
        if self.intake.unflushed >= FLUSH_EVENTS:
            self.stages.deliver(self._span.noting(self.intake.flush()))
        return rejections

    def settle(self, as_of: int | None = None) -> int | None:
        """Stores the last events, and returns `as_of`. The default is None only if no event was usable."""
        self.stages.deliver(self._span.noting(self.intake.flush()))
        return self._span.end(now_ms()) if as_of is None else as_of

    def finish(self, as_of: int | None = None) -> int | None:
        """Closes the windows that end by the time that `settle` gives, and returns that."""
        as_of = self.settle(as_of)
        self.stages.advance(Watermark(as_of or 0, self.generation.number, pace="final"))
        self._cache.cleanup()
        return as_of
