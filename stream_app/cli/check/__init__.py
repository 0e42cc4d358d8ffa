"""`stream-app check`"""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import orjson

from stream_app.checking.findings import find
from stream_app.checking.report import report_of
from stream_app.checking.sample import Sample
from stream_app.cli.messages import say
from stream_app.cli.options import config_option, json_option
from stream_app.cli.reading import file_options
from stream_app.errors import InputError
from stream_app.files.events import Decode, EventFiles, FileOptions, Slice
from stream_app.settings.load import Settings, load_settings
from stream_app.stages.generations import first_generation
from stream_app.stages.intake.stage import Intake

_SAMPLE_BYTES = 500 << 20


@click.command("check")
@click.argument("paths", nargs=-1, metavar="[FILE]...")
@config_option
@file_options
@click.option(
    "--records",
    type=click.IntRange(min=1),
    default=200_000,
    show_default=True,
    help="The size of the sample, shared among the files or topics.",
)
@json_option
def command(paths: tuple[str, ...], config: Path | None, records: int, as_json: bool, **options: Any) -> None:
    """Try the settings on a sample of events, and change nothing.

    Reads the start of each FILE, or without any, the end of each source topic. Exits with 1 if it finds a problem.
    """
    settings = load_settings(config)
    rules, decode = settings.rules, Intake(first_generation(settings.rules, 0), 1).decode
    if paths:
        slices, complete = _from_files(EventFiles(paths, rules, FileOptions(**options), say), records, decode)
    else:
        slices, complete = asyncio.run(_from_topics(settings, FileOptions(**options), records, decode))
    sample = Sample(slices, rules, complete, of_topics=not paths)
    report = report_of(sample, find(sample))
    if as_json:
        click.echo(orjson.dumps(report))
    else:
        from stream_app.cli.check.output import print_report

        print_report(report)
    if report["problems"]:
        raise click.exceptions.Exit(1)


def _from_files(files: EventFiles, records: int, decode: Decode) -> tuple[list[Slice], bool]:
    slices, complete = [], True
    # Smallest first, so that what one file lacks is made up by the larger ones.
    for done, path in enumerate(sorted(files.paths, key=files.sizes.__getitem__)):
        room, bytes_left = max(1, records // (len(files.paths) - done)), _SAMPLE_BYTES // len(files.paths)
        for piece, _ in files.slices_of(path, decode):
            taken = min(room, len(piece.records)) if bytes_left > 0 else 0
            if taken:
                slices.append(replace(piece, records=piece.records[:taken], events=piece.events[:taken]))
            room, records = room - taken, records - taken
            bytes_left -= sum(map(len, piece.records))
            if taken < len(piece.records):
                complete = False
                break
    return slices, complete


async def _from_topics(
    settings: Settings, options: FileOptions, records: int, decode: Decode
) -> tuple[list[Slice], bool]:
    from stream_app.kafka.registry.transcoder import Transcoder
    from stream_app.kafka.sources import sample_sources

    if not settings.names_a_cluster:
        raise InputError("name a file of events; or, to sample the source topics, set kafka.bootstrap in the settings")
    sources = settings.rules.sources
    each = max(1, records // len(sources))
    found = await sample_sources(settings.kafka, [source.topic for source in sources], each)
    slices, transcoder = [], Transcoder(settings.kafka)
    for source in sources:
        if sampled := found[source.topic]:
            format, places = options.format or source.format, [f"{at}@{record.offset}" for at, record in sampled]
            transcoded = await transcoder.transcode([record for _, record in sampled])
            events = transcoded.marked(list(decode(transcoded.values, format)))
            values = [value or b"" for value in transcoded.values]
            slices.append(Slice(source.topic, format, options.type or source.type, values, places, events))
    return slices, all(len(sampled) < each for sampled in found.values())
