"""`stream-app backup`"""

from pathlib import Path

import click

from stream_app.cli.messages import say
from stream_app.cli.options import data_option
from stream_app.runners.local.backup import back_up


@click.command()
@click.argument("destination", type=click.Path(file_okay=False, path_type=Path))
@data_option
def command(destination: Path, data: Path) -> None:
    """Copy the data folder of `serve` to the new folder DESTINATION, even while it runs.

    The copy has every event acknowledged before it began. To restore it: stream-app serve --data DESTINATION
    """
    size = back_up(data, destination)
    say(f"Copied {data} to {destination} ({size / 1e6:,.1f} MB).")
