"""What the commands that read files of events share: options, the progress bar, and the naming of bad records."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, get_args

import click
from click.core import ParameterSource

from stream_app.cli.messages import say
from stream_app.cli.options import F
from stream_app.events.native import OUR_TYPES, Verdict
from stream_app.settings.events import FormatName

if TYPE_CHECKING:
    from stream_app.files.events import EventFiles, Slice

as_of_option = click.option(
    "--as-of", metavar="TIME", help="Windows that end after this stay open. Default: the latest event's time."
)


def file_options(command: F) -> F:
    """Passes `format`, `type` and `date_order`, which make a `FileOptions`."""
    options = [
        click.option(
            "--format",
            type=click.Choice(get_args(FormatName), case_sensitive=False),
            metavar="NAME",
            help=f"One of {', '.join(get_args(FormatName))}. Default: that of the sources in the settings.",
        ),
        click.option(
            "--type",
            type=click.Choice(OUR_TYPES),
            help="The type of events that have none. Default: that of the source that the file is named after.",
        ),
        click.option(
            "--date-order",
            type=click.Choice(["dmy", "mdy"]),
            help="Whether 04/03/2026 has the day or the month first.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def files_or_service(paths: tuple[str, ...], reading: dict[str, Any]) -> None:
    """For a command that works on either. `reading` has `as_of` and the options of the files."""
    if not paths and any(value is not None for value in reading.values()):
        raise click.UsageError("--as-of, --format, --type and --date-order say how to read files, and none is named.")
    for option in ("url", "data") if paths else ():
        if click.get_current_context().get_parameter_source(option) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"Name files to replay, or the --{option} of a live service, but not both.")


class BadRecords:
    """Names the first bad records of each reason, and counts them all."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        # A terminal has little room, and a log is kept for looking things up.
        self._named = 20 if sys.stderr.isatty() else 1_000

    def note(self, piece: "Slice", rejections: list[tuple[int, Verdict]]) -> None:
        for index, verdict in rejections:
            self.counts[verdict.reason] += 1
            if self.counts[verdict.reason] <= self._named:
                say(f"{piece.place(index)}: {verdict}")

    def close(self, remedy: str = "") -> None:
        for reason, count in self.counts.most_common():
            if count > self._named:
                say(f"and {count - self._named:,} more: {reason}{remedy}")


@contextmanager
def progress(files: "EventFiles", doing: str) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the size of each slice. There is a bar only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda records: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = (doing, BarColumn(), TaskProgressColumn(), "{task.fields[records]:,} records", TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task, done = bar.add_task("", total=files.total_bytes, records=0), 0

        def advance(records: int) -> None:
            nonlocal done
            done += records
            bar.update(task, completed=files.bytes_read, records=done)

        yield advance
