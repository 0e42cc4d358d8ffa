"""`stream-app serve`"""

import asyncio
import gc
import logging
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_app.cli.loop import new_loop
from stream_app.cli.options import config_option, data_option
from stream_app.errors import StreamAppError
from stream_app.logs import log_options, start_logging
from stream_app.settings.http import HttpSettings
from stream_app.settings.load import load_settings
from stream_app.tuning import tune_process

if TYPE_CHECKING:
    from stream_app.runners.local.service import LocalService

# The event loop waits this long for the interpreter's lock each time that it wakes beside a busy thread.
_SWITCH_SECONDS = 0.0005

log = logging.getLogger(__name__)


@click.command()
@config_option
@data_option
@log_options
def command(config: Path | None, data: Path, log_format: str, log_level: str) -> None:
    """Run the live service on one machine, with no broker.

    It takes events at POST /events, draws pages at /pools/POOL/draw, and shows a dashboard at /. It listens on
    127.0.0.1:6066 unless http.bind or $STREAM_APP_HTTP_BIND says otherwise. All that it has acknowledged is in the
    data folder, however it is stopped.
    """
    tune_process()
    sys.setswitchinterval(_SWITCH_SECONDS)
    from stream_app.events.formats import require_outcomes
    from stream_app.runners.local.folder import Folder
    from stream_app.runners.local.service import LocalService

    settings = load_settings(config)
    settings.http.check_safe_to_listen()
    require_outcomes([source.format for source in settings.rules.sources], settings.rules)
    start_logging(log_format, log_level)
    try:
        with Folder(data, create=True) as folder, asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(_serve(LocalService(folder, settings), settings.http, data))
    except StreamAppError as error:
        log.error("%s", error)
        sys.exit(1)


async def _serve(service: "LocalService", http: HttpSettings, data: Path) -> None:
    from stream_app.web.server import http_server

    loop = asyncio.get_running_loop()
    asked_to_stop = loop.create_future()
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda *_: loop.call_soon_threadsafe(asked_to_stop.cancel))
    gc.freeze()
    async with http_server(service, http, "serve") as url:
        running = asyncio.create_task(service.run())
        log.info("Listening on %s with the data folder %s", url, data.absolute(), extra={"fields": {"url": url}})
        await asyncio.wait([running, asked_to_stop], return_when=asyncio.FIRST_COMPLETED)
    service.stop()
    await running
    log.info("Stopped")
