"""`stream-app move`"""

import asyncio
from pathlib import Path

import click

from stream_app.cli.messages import say
from stream_app.cli.options import config_option, data_option
from stream_app.errors import InputError
from stream_app.settings.load import load_settings


@click.command()
@config_option
@data_option
def command(config: Path | None, data: Path) -> None:
    """Move from `serve` to the Kafka cluster in the settings, keeping open windows, links and all that was learned.

    Stop `serve` first, and start `stream-app run` afterwards. The prefix must be one that no worker has run under.
    A move that fails can be made again. Once it is made, `serve` refuses the folder.
    """
    from stream_app.runners.local.move import move_to_kafka

    settings = load_settings(config)
    if not settings.names_a_cluster:
        raise InputError("the settings name no Kafka cluster to move to; set kafka.bootstrap")
    stages = asyncio.run(move_to_kafka(data, settings))
    kafka = settings.kafka
    say(f"Moved to Kafka at {kafka.bootstrap}, under the prefix {kafka.prefix}.")
    say(f"Pools: {len(stages.pools()):,}. Events still pending: {stages.account()['pending']:,}.")
    say("Now start `stream-app run` with these settings.")
