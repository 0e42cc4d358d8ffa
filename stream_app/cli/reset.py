"""`stream-app reset`"""

import asyncio
import sys
from pathlib import Path
from unicodedata import normalize

import click
from click.core import ParameterSource

from stream_app.cli.messages import say
from stream_app.cli.options import config_option, data_option
from stream_app.names import printable
from stream_app.settings.load import Settings, load_settings


@click.command()
@click.argument("pool")
@config_option
@data_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Without a terminal it never asks.")
def command(pool: str, config: Path | None, data: Path, yes: bool) -> None:
    """Start POOL afresh: forget its weights and its agent, for good. Its open windows stay open.

    To change what a pool's reward means (reward, window, after, cap, outcomes or audience), edit the settings, run
    this with them, and then restart `serve` or the workers.

    It works on the data folder if you pass --data, or if the settings name no Kafka cluster.
    """
    settings, pool = load_settings(config), normalize("NFC", pool)
    is_named = click.get_current_context().get_parameter_source("data") is ParameterSource.COMMANDLINE
    is_local = is_named or not settings.names_a_cluster
    if not yes and sys.stdin.isatty():
        click.confirm(f"Forget all that {printable(pool)} has learned?", abort=True, err=True)
    if is_local:
        _in_folder(data, pool, settings)
    else:
        _on_kafka(pool, settings)


def _in_folder(data: Path, pool: str, settings: Settings) -> None:
    from stream_app.runners.local.resets import reset_pool

    reset_pool(data, pool, settings.rules)
    say(f"The pool {pool} starts afresh in {data}.")


def _on_kafka(pool: str, settings: Settings) -> None:
    from stream_app.runners.kafka.settings_log import reset_pool

    generation = asyncio.run(reset_pool(settings, pool))
    say(f"The pool {pool} starts afresh.")
    if pool in generation.granted:
        say("Now restart the workers with these settings; it will start afresh once more under them.")
