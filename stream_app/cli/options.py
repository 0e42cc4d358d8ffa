"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

config_option = click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar="STREAM_APP_CONFIG",
    help="The settings file (TOML). Also $STREAM_APP_CONFIG.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one record a line.")
data_option = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default="stream-app-data",
    envvar="STREAM_APP_DATA",
    show_default=True,
    help="The data folder of `serve`. Also $STREAM_APP_DATA.",
)
