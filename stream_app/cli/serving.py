"""What the commands that keep running share: their start, their event loop, and their end."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from stream_app.errors import StreamAppError
from stream_app.logs import start_logging
from stream_app.settings.load import Settings, load_settings
from stream_app.tuning import tune_process

if TYPE_CHECKING:
    from stream_app.web.service import Changeable

log = logging.getLogger(__name__)


@contextmanager
def service_settings(config: Path | None, log_format: str, log_level: str) -> Iterator[Settings]:
    """Refuses settings that are not fit to serve. From then on, a failure is the last line of the log."""
    tune_process()
    from stream_app.events.formats import require_outcomes

    settings = load_settings(config)
    settings.http.check_safe_to_listen()
    require_outcomes([source.format for source in settings.rules.sources], settings.rules)
    start_logging(log_format, log_level)
    try:
        yield settings
    except StreamAppError as error:
        log.error("%s", error)
        sys.exit(1)


def on_stop_signal(stop: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda *_: loop.call_soon_threadsafe(stop))


def on_reload_signal(service: "Changeable", started_with: Settings) -> None:
    """SIGHUP reads the file again, as a start would."""
    loop = asyncio.get_running_loop()
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: asyncio.run_coroutine_threadsafe(_reload(service, started_with), loop))


async def _reload(service: "Changeable", started_with: Settings) -> None:
    from stream_app.changes.proposal import Change, File

    try:
        settings = load_settings(started_with.path or None)
        outcome = await service.propose(Change(File(settings.rules.document, settings.path, at_start=True), "SIGHUP"))
    except StreamAppError as error:
        log.warning("The settings stay as they were: %s", error)
    else:
        changed = "" if outcome.changes else ", and no rule changed"
        log.info("Read the settings again%s. [http], [kafka] and [[notify]] take a restart", changed)


def new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()
