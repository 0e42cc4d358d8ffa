"""What the commands that keep running share: their start, their event loop, and their end."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stream_app.errors import StreamAppError
from stream_app.logs import start_logging
from stream_app.settings.load import Settings, load_settings
from stream_app.tuning import tune_process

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


def new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()
