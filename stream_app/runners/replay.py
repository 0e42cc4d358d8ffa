"""The job on a history that is complete, in any order."""

from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from msgspec.structs import replace

from stream_app.events.native import Event
from stream_app.results import PhaseResult, Results
from stream_app.runners.cache import SCRATCH
from stream_app.runners.embedded import FLUSH_EVENTS, Embedded
from stream_app.settings.merging import patched
from stream_app.settings.rules import Rules
from stream_app.stages.generations import Generation, first_generation, packed
from stream_app.stages.history import Span
from stream_app.stages.intake.stage import Batch, Intake, Rejections
from stream_app.stages.messages import Watermark
from stream_app.stages.phases import Phase, PoolKey, Timeline
from stream_app.stages.storage.table import Table
from stream_app.times import now_ms, parse_time

# A history of a few million events is not worth writing to files.
_IN_MEMORY = 128 << 20
# Of a phase that was undone, and is not listed.
_UNLISTED_SALT = 0xFFFF


class Replay:
    """`add` every event, `finish`, then read the results from `stages`."""

    def __init__(
        self, rules: Rules, on_observations: Callable[[Table], None] | None = None, record: Results | None = None
    ) -> None:
        self.generation = for_history(rules, record)
        self._cache = TemporaryDirectory(prefix=SCRATCH)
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


def for_history(rules: Rules, record: Results | None = None) -> Generation:
    """With no grace, since nothing is still on its way. A service's `record` has the phases to go through again."""
    if not record:
        return first_generation(rules.overridden(grace="0s"), 0)
    generation = first_generation(rules.overridden(grace="0s", archived=False), 0)
    if record.overall and record.overall.began:
        generation = replace(generation, overall_from=parse_time(record.overall.began))
    salts, timelines, former_lines, ended = {}, {}, {}, {}
    for pool, own in groupby(sorted(record.phases, key=lambda each: (each.pool, each.phase)), lambda each: each.pool):
        listed = list(own)
        former_lines[pool] = sorted({line.id for each in listed for line in each.lines})
        if ends := _ends(listed):
            timelines[pool] = Timeline([Phase(each.phase, each.salt, each.is_undone) for each in listed], ends)
        for each in listed:
            if each.settings is None:
                salts[pool] = each.salt
            else:
                texts = {line.id: {"text": line.text} for line in each.lines if line.text}
                ended[PoolKey(pool, each.salt).name] = patched(each.settings, {"grace": "0s", "lines": texts})
    return replace(
        generation, salts=salts, timelines=timelines, former_lines=former_lines, ended=packed(ended) if ended else b""
    )


def _ends(phases: Sequence[PhaseResult]) -> list[tuple[int, int]]:
    """A phase ends in the millisecond after the change that ends it."""
    periods = [(began, until, each.salt) for each in phases for began, until in each.periods]
    ends = {parse_time(began) + 1: _UNLISTED_SALT for began, _, _ in periods if began}
    return sorted((ends | {parse_time(until) + 1: salt for _, until, salt in periods if until}).items())
