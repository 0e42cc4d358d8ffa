"""The `stream-app` command."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from threading import current_thread, main_thread
from typing import Any

import click

from stream_app.errors import StreamAppError
from stream_app.names import printable

# Each is the `command` of the module of that name, which is imported only when it is run.
COMMANDS = {
    "demo": "Watch the whole loop on simulated visitors.",
    "plan": "Say how long a pool will take at your traffic.",
    "replay": "Learn from files of events.",
    "check": "Try the settings on a sample of events, and change nothing.",
    "serve": "Run the live service on one machine, with no broker.",
    "run": "Run a Kafka worker. Start more to scale out.",
    "send": "Put files of events into the live service.",
    "show": "Print the latest snapshots.",
    "results": "Print every phase of every pool, and what it all brought.",
    "export": "Write results by day and line, or every trial, as CSV or Parquet.",
    "explain": "Say what became of one person's events, and why.",
    "agent": "Ask a pool or a table a question, and decide from the answer.",
    "apply": "Change the live service's settings to those of a file.",
    "settings": "Print the settings in force, or their history.",
    "undo": "Take back a change of the settings, a reset or a removal.",
    "next": "Start a pool's next phase, with its shipped page as the control.",
    "reset": "Start a pool afresh.",
    "remove": "Remove a pool.",
    "forget": "Erase a person, and keep their later events out.",
    "rejected": "Print the records that `serve` lately rejected.",
    "backup": "Copy the data folder of `serve`, even while it runs.",
    "move": "Move from `serve` to Kafka, keeping all that it holds.",
}
_CHANGES = ("apply", "undo", "next", "reset", "remove")
"""These share `changes.py`."""


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _CHANGES:
            from stream_app.cli.changes import commands

            return commands.get_command(ctx, cmd_name)
        return import_module(f"stream_app.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        # BLAS threads only spin on matrices of our size. This must precede the import of numpy.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A name that the terminal's encoding lacks is spelled out, as it is on standard error.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with _tidying_up_when_ended():
                return super().invoke(ctx)
        except StreamAppError as error:
            raise click.ClickException(printable(str(error))) from None


@contextmanager
def _tidying_up_when_ended() -> Iterator[None]:
    """By default these signals end Python on the spot, which would leave drafts and temporary folders behind."""
    names = {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys()
    with ExitStack() as stack:
        for each in map(signal.Signals.__getitem__, names) if current_thread() is main_thread() else ():
            if signal.getsignal(each) == signal.SIG_DFL:
                signal.signal(each, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, each, signal.SIG_DFL)
        yield


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stream-app")
def main() -> None:
    """Learn which lines of copy bring people who go on using your product."""
