"""The log of `run` and `serve`: one line an event on standard error, as text or JSON.

Log with `logging.getLogger(__name__)`. Pass `extra={"fields": {...}}` for values that JSON readers should get by name.
"""

import logging
from collections.abc import Callable
from typing import Any

import click
import orjson

from stream_app.names import printable
from stream_app.times import format_time

# These log each retry of a passing fault, thousands of lines in a short outage. What lasts, we report ourselves.
_LIBRARIES = ("aiokafka", "faust", "mode", "asyncio")


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{format_time(int(record.created * 1_000))} {record.levelname:<7} {printable(record.getMessage())}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": format_time(int(record.created * 1_000)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": printable(record.getMessage()),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(entry, default=str).decode()


def start_logging(log_format: str = "text", log_level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("stream_app").setLevel(log_level.upper())
    for library in _LIBRARIES:
        # Never their own debug level, at which aiokafka prints requests: events, and the SASL password.
        logging.getLogger(library).setLevel(logging.INFO if log_level == "debug" else logging.CRITICAL)


def log_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command the arguments `log_format` and `log_level`, to pass to `start_logging`."""
    log_format = click.option(
        "--log-format",
        type=click.Choice(["text", "json"]),
        default="text",
        envvar="STREAM_APP_LOG_FORMAT",
        help="How to write the log. Also $STREAM_APP_LOG_FORMAT.",
    )
    log_level = click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
        envvar="STREAM_APP_LOG_LEVEL",
        help="The least to log; debug adds the libraries' lines. Also $STREAM_APP_LOG_LEVEL.",
    )
    return log_format(log_level(command))
