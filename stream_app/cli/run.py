"""`stream-app run`"""

import asyncio
import gc
import logging
from pathlib import Path

import click

from stream_app.cli.options import config_option
from stream_app.cli.serving import new_loop, on_reload_signal, on_stop_signal, service_settings
from stream_app.logs import log_options
from stream_app.runners.cache import own_folder
from stream_app.settings.load import Settings

log = logging.getLogger(__name__)


@click.command()
@config_option
@click.option("--accept-loss", is_flag=True, help="Go on as if Kafka had removed no source record unread.")
@click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    default="stream-app-cache",
    envvar="STREAM_APP_CACHE",
    show_default=True,
    show_envvar=True,
    help="A folder for copies of large state, which then takes no memory. Workers may share it.",
)
@log_options
def command(config: Path | None, accept_loss: bool, cache: Path, log_format: str, log_level: str) -> None:
    """Run a Kafka worker. Start more, with the same settings, to scale out.

    It creates its own topics, reads the sources from their start, and publishes each pool's weights and agent on
    PREFIX.snapshots. SIGTERM or Ctrl-C saves and exits 0. On a fault that it cannot wait out, it exits 1 with one
    line, so run it under something that restarts it.
    """
    with (
        service_settings(config, log_format, log_level) as settings,
        own_folder(cache / settings.kafka.prefix) as folder,
    ):
        # Not `asyncio.run`, which would wait for those of Faust's tasks that ignore being cancelled.
        new_loop().run_until_complete(_work(settings, accept_loss, folder))


async def _work(settings: Settings, accept_loss: bool, cache: Path | None) -> None:
    asked_to_stop = asyncio.Event()
    on_stop_signal(asked_to_stop.set)
    from stream_app.runners.kafka.worker import Worker
    from stream_app.web.server import http_server

    gc.freeze()
    worker = Worker(settings, asked_to_stop, accept_loss, cache)
    on_reload_signal(worker, settings)
    async with http_server(worker, settings.http, notify=settings.notify) as url:
        log.info("Listening on %s", url, extra={"fields": {"url": url}})
        await worker.run()
