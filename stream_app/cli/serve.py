"""`stream-app serve`"""

import asyncio
import gc
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_app.cli.options import config_option, data_option
from stream_app.cli.serving import new_loop, on_reload_signal, on_stop_signal, service_settings
from stream_app.logs import log_options
from stream_app.settings.load import Settings

if TYPE_CHECKING:
    from stream_app.runners.local.service import LocalService

# The event loop waits this long for the interpreter's lock each time that it wakes beside a busy thread.
_SWITCH_SECONDS = 0.0005

log = logging.getLogger(__name__)


@click.command()
@config_option
@data_option
@click.option("--trust-clock", is_flag=True, help="After a long stop, close the windows that fell due at once.")
@log_options
def command(config: Path | None, data: Path, trust_clock: bool, log_format: str, log_level: str) -> None:
    """Run the live service on one machine, with no broker.

    It takes events at POST /events, draws pages at /pools/POOL/draw, and shows a dashboard at /. It listens on
    127.0.0.1:6066 unless http.bind or $STREAM_APP_HTTP_BIND says otherwise. All that it has acknowledged is in the
    data folder, however it is stopped. SIGHUP reads the settings file again.
    """
    sys.setswitchinterval(_SWITCH_SECONDS)
    with service_settings(config, log_format, log_level) as settings:
        from stream_app.runners.local.folder import Folder
        from stream_app.runners.local.service import LocalService

        with Folder(data, create=True) as folder, asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(_serve(LocalService(folder, settings, trust_clock), settings, data))


async def _serve(service: "LocalService", settings: Settings, data: Path) -> None:
    from stream_app.runners.local.address import listening

    asked_to_stop = asyncio.get_running_loop().create_future()
    on_stop_signal(asked_to_stop.cancel)
    on_reload_signal(service, settings)
    gc.freeze()
    async with listening(service, settings, data) as url:
        running = asyncio.create_task(service.run())
        log.info("Listening on %s with the data folder %s", url, data.absolute(), extra={"fields": {"url": url}})
        await asyncio.wait([running, asked_to_stop], return_when=asyncio.FIRST_COMPLETED)
    service.stop()
    await running
    log.info("Stopped")
