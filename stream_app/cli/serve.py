"""`stream-app serve`"""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_app.cli.options import config_option, data_option
from stream_app.cli.serving import new_loop, on_reload_signal, on_stop_signal, service_settings
from stream_app.logs import log_options, start_logging
from stream_app.settings.load import Settings
from stream_app.tuning import tune_process

if TYPE_CHECKING:
    from stream_app.runners.local.engine import Engine

# The event loop waits this long for the interpreter's lock each time that it wakes beside a busy thread.
_ENGINE_SWITCH_SECONDS, _FRONT_SWITCH_SECONDS = 0.0005, 0.00005
_FORKS = sys.platform == "linux"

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
    with service_settings(config, log_format, log_level) as settings:
        from stream_app.runners.local.engine import Engine
        from stream_app.runners.local.folder import Folder

        # This process holds the folder, so that whoever kills it has stopped all writing.
        with _front_process(log_format, log_level) as end, Folder(data, create=True) as folder:
            sys.setswitchinterval(_ENGINE_SWITCH_SECONDS)
            with asyncio.Runner(loop_factory=new_loop) as runner:
                runner.run(_serve(Engine(folder, settings, trust_clock), end, settings, data))


async def _serve(engine: "Engine", end: socket.socket, settings: Settings, data: Path) -> None:
    from stream_app.runners.local.serving import serving

    on_stop_signal((ended := asyncio.Event()).set)
    on_reload_signal(engine, settings)
    gc.freeze()
    async with serving(engine, end, settings, data, ended) as url:
        log.info("Listening on %s with the data folder %s", url, data.absolute(), extra={"fields": {"url": url}})
        await ended.wait()
    log.info("Stopped")


@contextmanager
def _front_process(log_format: str, log_level: str) -> Iterator[socket.socket]:
    """Yields this process's end of the link. Call it before any thread starts or any file is opened."""
    # A fork shares the time and the memory that imports take, but is safe only on Linux.
    import_module("stream_app.runners.local.front")
    gc.freeze()
    ours, theirs = socket.socketpair()
    context = multiprocessing.get_context("fork") if _FORKS else multiprocessing.get_context("spawn")
    front = context.Process(target=_run_front, args=(theirs, ours, log_format, log_level))
    with ours:
        with theirs:
            front.start()
        try:
            yield ours
        finally:
            front.kill()
            front.join()


def _run_front(end: socket.socket, other_end: socket.socket, log_format: str, log_level: str) -> None:
    from stream_app.runners.local.front import Front
    from stream_app.runners.local.link import open_link

    async def run() -> None:
        link = await open_link(end)
        await link.serve(Front(link))
        # The engine is gone, and its successor needs the port.
        os._exit(0)

    other_end.close()
    # A terminal or systemd signals both processes, and it is for the engine to stop them in order.
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    tune_process()
    # A collection holds up every draw, so here they are small.
    gc.set_threshold(5_000, 4, 100)
    start_logging(log_format, log_level)
    sys.setswitchinterval(_FRONT_SWITCH_SECONDS)
    new_loop().run_until_complete(run())
