"""`stream-app settings`"""

from pathlib import Path

import click
import msgspec

from stream_app.changes.proposal import Entry
from stream_app.cli.options import json_option
from stream_app.cli.reaching import reaching, service_options
from stream_app.names import printable
from stream_app.settings.load import load_settings
from stream_app.times import format_time


@click.command()
@click.option("--history", is_flag=True, help="Print the changes instead, oldest first.")
@json_option
@service_options
def command(history: bool, as_json: bool, config: Path | None, url: str | None, data: Path) -> None:
    """Print the rules in force as TOML, with the edits made in the dashboard.

    [http], [kafka] and [[notify]] are not stored, and so not printed. Over HTTP, only the admin key is shown
    events.ignore_users.
    """
    with reaching(load_settings(config), url, data) as service:
        if history:
            for entry in reversed(service.entries()):
                click.echo(msgspec.json.encode(entry) if as_json else _told(entry))
        elif as_json:
            click.echo(msgspec.json.encode(service.document()))
        else:
            click.echo(msgspec.toml.encode(service.document()), nl=False)


def _told(entry: Entry) -> str:
    by, note = str(entry.by) and f" by {entry.by}", entry.note and f": {entry.note}"
    head = f"{entry.version}  {format_time(entry.time)}  {entry.via}{by}{note}{' (undone)' if entry.undone else ''}"
    return "\n    ".join(map(printable, [head, *entry.changes]))
