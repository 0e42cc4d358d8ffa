"""`stream-app remove`"""

from pathlib import Path

import click

from stream_app.changes.proposal import Remove
from stream_app.cli.changing import change_options, make, reaching
from stream_app.names import printable
from stream_app.settings.load import load_settings


@click.command()
@click.argument("pool")
@change_options
def command(pool: str, config: Path | None, url: str | None, data: Path, note: str, dry_run: bool, yes: bool) -> None:
    """Remove POOL: its pages can no longer be drawn, and its later impressions are left out.

    What it had learned is kept aside for 30 days, for `stream-app undo`. To end a test and keep its pages and
    results, set `archived = true` instead. Without a terminal it does not ask first.
    """
    with reaching(load_settings(config), url, data) as service:
        make(service, Remove(printable(pool)), note, dry_run, yes)
