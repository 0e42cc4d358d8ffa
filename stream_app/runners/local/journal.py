"""Writes the log: posted records once intake has read them, watermarks and generations."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, islice
from typing import NamedTuple, cast

import msgspec
import numpy as np

from stream_app import migration
from stream_app.changes.history import History
from stream_app.changes.proposal import Change, Outcome
from stream_app.changes.trail import Act
from stream_app.errors import StateError
from stream_app.events.deletions import without_raw_ids
from stream_app.events.native import Event
from stream_app.runners.local.clock import Clock
from stream_app.runners.local.database import DiskError
from stream_app.runners.local.entries import SOURCE, Arrivals, Entry, Logged
from stream_app.runners.local.folder import REJECTED_BYTES_EACH, REJECTED_KEPT, Facts, Folder, Rejected, Writes
from stream_app.runners.local.state import State
from stream_app.settings.events import FormatName
from stream_app.stages.generations import Generation
from stream_app.stages.intake.stage import SLICE_EVENTS, Batch, Intake, Rejections
from stream_app.stages.messages import Events, Forget, StageName, Watermark
from stream_app.stages.storage import wire

_DETAIL_CHARACTERS = 300
_HISTORY, _ERASURE = "generation.", "erasure"


class Posted(NamedTuple):
    records: Sequence[bytes]
    format: FormatName


class Unreadable(Exception):
    """Intake failed, which no record should make it do. Nothing of these posts was kept."""


class Journal:
    """Its methods run on one thread. What it has made durable waits in `unapplied` for the thread of the stages."""

    def __init__(self, folder: Folder, state: State) -> None:
        """A new folder takes nothing before its first `announce`."""
        self.unapplied: deque[Logged] = deque()
        self.logged_bytes, self._watermark = 0, state.mark.clock
        self._folder, self._position, self.offset = folder, state.mark.position, state.next_offset
        stored = [wire.decode(each, Generation, "the history of the settings") for each in folder.facts(_HISTORY)]
        self.history = History(migration.generations(stored, state.mark.generation))
        self._renew_intake()
        self.last_erasure = int(folder.fact(_ERASURE) or 0)
        """The position of the last entry after which some ids must leave the folder's files."""
        self.rejected_count = REJECTED_KEPT
        """It only grows, and starts from the most that the folder can hold."""

    def take(self) -> Iterator[Logged]:
        """What has not been applied yet. Any one thread may call this."""
        return (self.unapplied.popleft() for _ in range(len(self.unapplied)))

    def announce(self, generation: Generation | None) -> None:
        if generation:
            replaces_raw_ids = 0 < self.history.raw_up_to == self.history.version
            self._append(
                generation, facts=_as_facts([*self.history.generations[-1:], generation]), erases=replaces_raw_ids
            )
            self.history.add(generation)
            self._renew_intake()

    def drop_old_generations(self) -> None:
        """The trail still says who made them."""
        if lapsed := self.history.lapsed:
            for entry in lapsed:
                self._folder.record(Act.change(entry))
            self._folder.drop_facts(_HISTORY, _fact_name(self.history.generations[0]))
            lapsed.clear()

    def forget(self, people: Forget) -> None:
        self._append(people, erases=True)

    def rewrite(self, position: int, mark: bytes, writes: Writes) -> None:
        """Replaces a damaged folder with a whole checkpoint, and what is in memory beside it."""
        with self._folder.rewriting() as fresh:
            for fact in _as_facts(self.history.generations):
                fresh.note(*fact)
            fresh.checkpoint(position, mark, writes)
            for logged in self.unapplied:
                fresh.append(logged.position, wire.encode(logged.entry))

    def advance(self, clock: Clock) -> None:
        time = clock.trusted()
        self._append(Watermark(time, self.history.version))
        clock.watermark = self._watermark = time

    def ask_for_round(self) -> None:
        """So that the stages count what is open. The time stays where it is."""
        if self.history.version:
            self._append(Watermark(self._watermark, self.history.version, pace="now"))

    def accept(self, posts: Sequence[Posted], clock: Clock) -> list[Rejections]:
        """One commit for them all, since both intake and the disk cost far more by the call than by the record."""
        trusted = clock.trusted()
        try:
            rejections = self._read(posts, clock.now(), trusted if clock.is_doubted else None)
            rows = [
                (cast(StageName, stage), msgspec.structs.replace(cast(Events, envelope.message), time=trusted))
                for stage, _, envelope in self._intake.flush()
            ]
        except Exception as error:
            self._renew_intake()
            raise Unreadable from error
        answers = _by_post(rejections, posts)
        rejected = list(islice(_rejected(posts, answers, trusted), REJECTED_KEPT)) if rejections else []
        try:
            self._append(Arrivals(rows), rejected)
        except (DiskError, StateError):
            clock.pause()
            raise
        return answers

    def _read(self, posts: Sequence[Posted], now: int, or_since: int | None) -> Rejections:
        rejections: Rejections = []
        first = self.offset
        for events in self._decoded(posts):
            batch = Batch(SOURCE, np.arange(self.offset, self.offset + len(events)), now, or_since=or_since)
            rejections += [(self.offset - first + at, verdict) for at, verdict in self._intake.accept(events, batch)]
            self.offset += len(events)
        return rejections

    def _decoded(self, posts: Sequence[Posted]) -> Iterator[Sequence[Event]]:
        for format, run in groupby(posts, lambda post: post.format):
            records = [record for post in run for record in post.records]
            for start in range(0, len(records), SLICE_EVENTS):
                yield self._intake.decoding(records[start : start + SLICE_EVENTS], format)

    def _renew_intake(self) -> None:
        self._intake = Intake(self.history.latest, 1)

    def _append(self, entry: Entry, rejected: Sequence[Rejected] = (), facts: Facts = (), erases: bool = False) -> None:
        data, position = wire.encode(entry), self._position + 1
        self._folder.append(position, data, rejected, [*facts, (_ERASURE, b"%d" % position)] if erases else facts)
        self._position = position
        self.last_erasure = position if erases else self.last_erasure
        self.rejected_count += len(rejected)
        self.logged_bytes += len(data)
        self.unapplied.append(Logged(self._position, entry, len(data)))


def propose_now(journal: Journal, state: State, change: Change, now: int) -> Outcome:
    """For the one thread that has both the folder and the stages."""
    if state.stages.holdings().needs_round(journal.history.latest):
        journal.ask_for_round()
        state.apply(journal.take())
    generation, _, outcome = journal.history.decide(change, state.stages.holdings(), now)
    journal.announce(generation)
    state.apply(journal.take())
    return outcome


def _as_facts(generations: Sequence[Generation]) -> Facts:
    return [(_fact_name(each), wire.encode(each)) for each in generations]


def _fact_name(generation: Generation) -> str:
    return f"{_HISTORY}{generation.number:010}"


def _by_post(rejections: Rejections, posts: Sequence[Posted]) -> list[Rejections]:
    answers: list[Rejections] = [[] for _ in posts]
    starts, post = list(accumulate((len(post.records) for post in posts), initial=0)), 0
    for index, verdict in rejections:
        while index >= starts[post + 1]:
            post += 1
        answers[post].append((index - starts[post], verdict))
    return answers


def _rejected(posts: Sequence[Posted], answers: list[Rejections], now: int) -> Iterator[Rejected]:
    for (records, format), rejections in zip(posts, answers, strict=True):
        for index, (_, reason, detail) in rejections:
            text = detail[:_DETAIL_CHARACTERS].encode(errors="replace").decode()
            record = without_raw_ids(records[index])
            yield Rejected(now, format, reason, text, len(record), record[:REJECTED_BYTES_EACH])
