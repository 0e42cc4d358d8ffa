"""`stream-app next`"""

from pathlib import Path

import click

from stream_app.changes.proposal import Next
from stream_app.cli.changing import change_options, make, reaching
from stream_app.names import printable
from stream_app.settings.load import load_settings


@click.command()
@click.argument("pool")
@change_options
def command(pool: str, config: Path | None, url: str | None, data: Path, note: str, dry_run: bool, yes: bool) -> None:
    """Start the next phase of POOL: its shipped page becomes the control, and its other lines retire.

    Then add challengers, in the editor or with `stream-app apply`. The last phase stays in `stream-app results`.
    """
    with reaching(load_settings(config), url, data) as service:
        make(service, Next(printable(pool)), note, dry_run, yes)
