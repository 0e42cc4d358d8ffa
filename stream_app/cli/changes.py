"""The commands that change a service's settings: `apply`, `undo`, `next`, `reset` and `remove`."""

import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from stream_app.changes.proposal import NOTE_CHARACTERS, Change, File, Next, Remove, Reset, Undo
from stream_app.cli.messages import say
from stream_app.cli.options import F
from stream_app.cli.reaching import Service, reaching, service_options, user_name
from stream_app.errors import InputError
from stream_app.names import printable
from stream_app.settings.load import Settings, load_settings

commands = click.Group()


def _change_options(command: F) -> F:
    """Passes `config`, and the options of `_make`."""
    for option in (
        click.option("--yes", "-y", is_flag=True, help="Do not ask first, whatever would be lost."),
        click.option("--dry-run", is_flag=True, help="Only show what would change."),
        click.option("--note", "-m", default="", help="Why, for the history."),
    ):
        command = option(command)
    return service_options(command)


@commands.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Let FILE win where the same key was changed in the running service.")
@_change_options
def apply(file: Path, overwrite: bool, config: Path | None, **options: Any) -> None:
    """Show what FILE would change in the service, and change it, with no restart.

    It makes the edits that were made to the file since it was last applied, and keeps those made in the dashboard.
    Without a terminal, a change that would lose evidence needs -y. [http], [kafka] and [[notify]] take a restart.

    The service is found by FILE's own settings, unless you pass --config, --url or --data.
    """
    settings = load_settings(file)
    action = File(settings.rules.document, settings.path, overwrite)
    _make(action, load_settings(config) if config else settings, **options)
    if settings.http.origins:
        say("http.origins is read only at a start. To allow a site now, list it in events.sites.")


@commands.command()
@click.argument("number", type=click.IntRange(1, 2**31), required=False)
@_change_options
def undo(number: int | None, config: Path | None, **options: Any) -> None:
    """Take back the last change of the settings. Run it again to take back the one before.

    With a NUMBER from `stream-app settings --history`, it takes back that change and keeps the later ones.
    A reset or a pool's removal can be taken back for 30 days, with all that the pool had learned.
    """
    _make(Undo(number), load_settings(config), **options)


@commands.command("next")
@click.argument("pool")
@_change_options
def next_phase(pool: str, config: Path | None, **options: Any) -> None:
    """Start the next phase of POOL: its shipped page becomes the control, and its other lines retire.

    Then add challengers, in the editor or with `stream-app apply`. The last phase stays in `stream-app results`.
    """
    _make(Next(printable(pool)), load_settings(config), **options)


@commands.command()
@click.argument("pool")
@_change_options
def reset(pool: str, config: Path | None, **options: Any) -> None:
    """Start POOL afresh, in a new phase, and deal its visitors to pages anew. It stops shipping.

    Its visitors so far stay with the old phase, which `stream-app undo` brings back for 30 days. If the --config file
    gives the pool another reward, window or the like, it takes those at once. Without a terminal it does not ask first.
    """
    settings = load_settings(config)
    _make(Reset(printable(pool), settings.rules.document), settings, **options)


@commands.command()
@click.argument("pool")
@_change_options
def remove(pool: str, config: Path | None, **options: Any) -> None:
    """Remove POOL: its pages can no longer be drawn, and its later impressions are left out.

    What it had learned is kept aside for 30 days, for `stream-app undo`. To end a test and keep its pages and
    results, set `archived = true` instead. Without a terminal it does not ask first.
    """
    _make(Remove(printable(pool)), load_settings(config), **options)


def _make(action: Any, settings: Settings, url: str | None, data: Path, **options: Any) -> None:
    with reaching(settings, url, data) as service:
        _propose(service, action, **options)


def _propose(service: Service, action: Any, note: str, dry_run: bool, yes: bool) -> None:
    """Shows the change, asks if there is someone to ask, and makes it."""
    if len(note) > NOTE_CHARACTERS:
        raise InputError(f"--note must be at most {NOTE_CHARACTERS} characters")
    change = Change(action, printable(note), user_name(), dry_run=True)
    preview = service.propose(change)
    for line in (*preview.changes, *(f"Loss: {each}" for each in preview.losses)):
        click.echo(printable(line))
    for notice in preview.notices:
        say(notice)
    is_asked = bool(preview.changes) and not (yes or dry_run) and sys.stdin.isatty()
    if is_asked:
        click.confirm(f"Make this change in {printable(service.place)}?", abort=True, err=True)
    if not dry_run:
        seen = preview.version if is_asked else None
        change = msgspec.structs.replace(change, dry_run=False, confirmed=yes or is_asked, if_version=seen)
        try:
            outcome = service.propose(change)
        except InputError as error:
            hint = ". If you mean it, pass -y" if preview.losses and not change.confirmed else ""
            raise InputError(f"{error}{hint}") from None
    if not preview.changes:
        say(f"Nothing to change in {service.place}.")
    else:
        say("Nothing was changed." if dry_run else f"That is change {outcome.version} in {service.place}.")
