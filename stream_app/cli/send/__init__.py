"""`stream-app send`"""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import click
import numpy as np

from stream_app.checking.formats import format_problem
from stream_app.cli.live import find_service, live_options
from stream_app.cli.messages import say
from stream_app.cli.reading import BadRecords, file_options, progress
from stream_app.cli.send.posting import Posting
from stream_app.errors import InputError, StreamAppError
from stream_app.events.formats import decoder_for, require_outcomes
from stream_app.events.native import Event
from stream_app.events.routing import Routed, require_source, route
from stream_app.files.events import EventFiles, FileOptions, Slice
from stream_app.settings.events import FormatName
from stream_app.settings.load import Settings, load_settings
from stream_app.settings.rules import Rules
from stream_app.stages.generations import first_generation
from stream_app.stages.intake.stage import Batch, Intake, Rejections
from stream_app.times import SECOND, format_duration, now_ms
from stream_app.tuning import tune_process
from stream_app.wording.formatting import counted

if TYPE_CHECKING:
    from stream_app.kafka.sources import SourceProducer

# Enough for a batch to each of several partitions at once.
_ROUND_BYTES = 4 << 20


class Destination(Protocol):
    async def route(self, piece: Slice) -> Routed:
        """Gives each record its place there, and the form that it needs."""

    async def send(self, place: str, records: list[bytes]) -> None:
        """Returns once they are stored."""


class Topics:
    def __init__(self, rules: Rules, producer: "SourceProducer") -> None:
        self._rules, self._producer = rules, producer

    async def route(self, piece: Slice) -> Routed:
        sources = sorted(self._rules.sources, key=lambda source: source.topic != piece.topic)
        routed = route(piece.records, piece.events, piece.format, sources, piece.implied_type)
        await self._producer.subjects.frame(routed, self._rules)
        return routed

    async def send(self, place: str, records: list[bytes]) -> None:
        await self._producer.send(place, records)


@click.command("send")
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@live_options
@file_options
def command(paths: tuple[str, ...], config: Path | None, url: str | None, **options: Any) -> None:
    """Put files of events into `serve` or on the source topics, stamped with the time of sending.

    FILE is JSON, CSV, TSV, Parquet or Avro, a gzip or a zip of those, a folder, or - for standard input.
    """
    tune_process()
    settings = load_settings(config)
    files = EventFiles(paths, settings.rules, FileOptions(**options), say)
    if config or not url:
        require_outcomes(files.formats, settings.rules)
    if remote := find_service(settings, url):
        posting = Posting(remote)
        sending = Sending(files, settings.rules, posting)
        try:
            asyncio.run(sending.run())
        finally:
            posting.report(sending.rejected.counts)
    else:
        asyncio.run(_to_kafka(files, settings))


async def _to_kafka(files: EventFiles, settings: Settings) -> None:
    from stream_app.kafka.sources import SourceProducer

    for format in files.formats:
        require_source(format, settings.rules.sources)
    async with SourceProducer(settings.kafka, create_missing=True) as producer:
        await Sending(files, settings.rules, Topics(settings.rules, producer)).run()


class Sending:
    def __init__(self, files: EventFiles, rules: Rules, destination: Destination) -> None:
        self._files, self._rules, self._destination = files, rules, destination
        self._waiting: dict[str, list[bytes]] = defaultdict(list)
        self._sent: Counter[str] = Counter()
        self._left_out: Counter[str] = Counter()
        self._unsent = 0
        self.rejected = BadRecords()
        self._read_to = self._sent_to = ""

    async def run(self) -> None:
        # An outcome waits at least a day for its impression, but an old impression waits only `grace` for its outcomes.
        self._files.paths.sort(
            key=lambda path: getattr(self._files.source_named_like(str(path)), "type", "") != "outcome"
        )
        started = time.monotonic()
        try:
            await self._send_all()
        except (StreamAppError, asyncio.CancelledError):
            if self._sent_to:
                say(f"Stopped. All up to {self._sent_to} was sent, and some of what follows may have been.")
            raise
        self._report()
        grace = min(pool.grace for pool in self._rules.every_pool)
        if (time.monotonic() - started) * SECOND > grace:
            say(f"Sending outlasted `grace` ({format_duration(grace)}): old windows may have closed without outcomes.")
        if self._unsent or not self._sent:
            raise InputError(
                f"could not send {counted(self._unsent, 'record')}" if self._unsent else "there was nothing to send"
            )

    async def _send_all(self) -> None:
        size = 0
        with progress(self._files, "Sending") as advance:
            for piece, rejections in self._checked():
                routed = await self._destination.route(piece)
                self.rejected.note(piece, sorted((dict(rejections) | dict(routed.unsent)).items()))
                self._unsent += len(routed.unsent)
                self._left_out += routed.left_out
                for place, records in routed.by_topic.items():
                    self._waiting[place] += records
                    size += sum(map(len, records))
                self._read_to = piece.place(-1)
                if size >= _ROUND_BYTES:
                    await self._flush()
                    size = 0
                advance(len(piece.records))
            await self._flush()

    def _checked(self) -> Iterator[tuple[Slice, Rejections]]:
        """Tries each slice as a worker will, so that bad records are named while their lines are known."""
        intake, origin = Intake(first_generation(self._rules, 0), 1), None
        whole_events = decoder_for("native", self._rules, whole=True)

        def decode(records: Sequence[bytes], format: FormatName) -> list[Event]:
            # The service's settings may declare a context that these do not.
            return whole_events(records) if format == "native" else intake.decode(records, format)

        for piece in self._files.slices(decode):
            batch = Batch("file", np.arange(len(piece.events)), now_ms(), implied_type=piece.implied_type)
            rejections = intake.accept(piece.events, batch)
            deque(intake.flush(), maxlen=0)
            if piece.origin != origin and (problem := format_problem(piece, self._rules)):
                raise InputError(problem)
            origin = piece.origin
            yield piece, rejections

    async def _flush(self) -> None:
        waiting, self._waiting = self._waiting, defaultdict(list)
        await asyncio.gather(*(self._destination.send(place, records) for place, records in waiting.items()))
        self._sent.update({place: len(records) for place, records in waiting.items()})
        self._sent_to = self._read_to

    def _report(self) -> None:
        self.rejected.close()
        for place, count in sorted(self._sent.items()):
            say(f"{count:,} sent to {place}")
        if doomed := self.rejected.counts.total() - self._unsent:
            say(f"{doomed:,} of those will be rejected on arrival, for the reasons above")
        for reason, count in self._left_out.most_common():
            say(f"{count:,} left out: {reason}")
