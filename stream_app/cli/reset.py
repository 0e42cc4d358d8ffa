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
    """Start POOL afresh, and deal its visitors to pages anew. Its open windows stay open.

    What it had learned is kept aside for 30 days, for `stream-app undo`. If the --config file gives the pool another
    reward, window or the like, it takes those at once. Without a terminal it does not ask first.
    """
    settings = load_settings(config)
    with reaching(settings, url, data) as service:
        make(service, Reset(printable(pool), settings.rules.document), note, dry_run, yes)
