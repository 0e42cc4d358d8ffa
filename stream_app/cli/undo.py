"""`stream-app undo`"""

from pathlib import Path

import click

from stream_app.changes.proposal import Undo
from stream_app.cli.changing import change_options, make, reaching
from stream_app.settings.load import load_settings


@click.command()
@click.argument("number", type=click.IntRange(1, 2**31), required=False)
@change_options
def command(
    number: int | None, config: Path | None, url: str | None, data: Path, note: str, dry_run: bool, yes: bool
) -> None:
    """Take back the last change of the settings. Run it again to take back the one before.

    With a NUMBER from `stream-app settings --history`, it takes back that change and keeps the later ones.
    A reset or a pool's removal can be taken back for 30 days, with all that the pool had learned.
    """
    with reaching(load_settings(config), url, data) as service:
        make(service, Undo(number), note, dry_run, yes)
