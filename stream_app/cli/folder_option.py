"""The option of the commands that work on the data folder of `serve`."""

from pathlib import Path

import click

data_option = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default="stream-app-data",
    envvar="STREAM_APP_DATA",
    show_default=True,
    help="The data folder of `serve`. Also $STREAM_APP_DATA.",
)
