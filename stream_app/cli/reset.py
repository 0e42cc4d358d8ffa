"""`stream-app reset`"""

from pathlib import Path

import click

from stream_app.changes.proposal import Reset
from stream_app.cli.changing import change_options, make, reaching
from stream_app.names import printable
from stream_app.settings.load import load_settings


@click.command()
@click.argument("pool")
@change_options
def command(pool: str, config: Path | None, url: str | None, data: Path, note: str, dry_run: bool, yes: bool) -> None:
    """Start POOL afresh, in a new phase, and deal its visitors to pages anew. It stops shipping.

    Its visitors so far stay with the old phase, which `stream-app undo` brings back for 30 days. If the --config file
    gives the pool another reward, window or the like, it takes those at once. Without a terminal it does not ask first.
    """
    settings = load_settings(config)
    with reaching(settings, url, data) as service:
        make(service, Reset(printable(pool), settings.rules.document), note, dry_run, yes)
