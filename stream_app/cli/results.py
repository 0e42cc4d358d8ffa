"""`stream-app results`"""

from itertools import groupby
from pathlib import Path

import click
import msgspec

from stream_app.cli.live import find_service, live_options
from stream_app.cli.messages import say
from stream_app.cli.options import json_option
from stream_app.names import printable
from stream_app.results import Results
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.load import load_settings
from stream_app.wording.results import headlines, phase_report


@click.command("results")
@live_options
@json_option
def command(config: Path | None, url: str | None, as_json: bool) -> None:
    """Print every phase of every pool, and what they have brought together."""
    settings = load_settings(config)
    if remote := find_service(settings, url):
        print_results(msgspec.json.decode(remote.call("/results"), type=Results), as_json)
    else:
        print_results(_on_kafka(settings.kafka), as_json)


def print_results(results: Results, as_json: bool) -> None:
    if as_json:
        click.echo(msgspec.json.encode(results))
        return
    if not results.phases:
        say("No pool has results yet. A pool has a phase once it is declared or has had an impression.")
    for headline in headlines(results):
        click.secho(f"{headline.title}: {headline.figure}", bold=True)
        click.echo("".join(f"{printable(note)}\n" for note in headline.notes))
    for pool, phases in groupby(map(phase_report, results.phases), lambda each: each.pool):
        click.secho(printable(pool), bold=True)
        for phase in phases:
            click.echo(f"  {phase.title}: {phase.dates}")
            click.echo("".join(f"    {printable(label):<14} {printable(text)}\n" for label, text in phase.rows))


def _on_kafka(kafka: KafkaSettings) -> Results:
    import asyncio

    from stream_app.kafka.cluster import Cluster
    from stream_app.kafka.snapshots import snapshot_partitions
    from stream_app.runners.kafka.reports import Reports

    async def read() -> Results:
        async with Cluster(kafka) as cluster:
            await snapshot_partitions(cluster)
            await (reports := Reports()).catch_up(cluster)
            return reports.board.results()

    return asyncio.run(read())
