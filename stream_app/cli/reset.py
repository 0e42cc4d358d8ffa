"""`stream-app reset`"""

import asyncio
import sys
from pathlib import Path

import click

from stream_app.cli.options import config_option
from stream_app.names import printable
from stream_app.settings.load import load_settings


@click.command()
@click.argument("pool")
@config_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Without a terminal it never asks.")
def command(pool: str, config: Path | None, yes: bool) -> None:
    """Start POOL afresh: forget its weights and its agent, for good. Its open windows stay open.

    To change what a pool's reward means (reward, window, after, cap, outcomes or audience), edit the settings, run
    this with them, and then restart the workers.
    """
    from stream_app.runners.kafka.settings_log import reset_pool

    settings = load_settings(config)
    if not yes and sys.stdin.isatty():
        click.confirm(f"Forget all that {printable(pool)} has learned?", abort=True, err=True)
    generation = asyncio.run(reset_pool(settings, pool))
    click.echo(f"The pool {printable(pool)} starts afresh.", err=True)
    if pool in generation.granted:
        click.echo("Now restart the workers with these settings; it will start afresh once more under them.", err=True)
