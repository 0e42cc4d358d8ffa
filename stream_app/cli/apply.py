"""`stream-app apply`"""

from pathlib import Path

import click

from stream_app.changes.proposal import File
from stream_app.cli.changing import change_options, make, reaching
from stream_app.cli.messages import say
from stream_app.settings.load import load_settings


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Let FILE win where the same key was changed in the running service.")
@change_options
def command(
    file: Path, overwrite: bool, config: Path | None, url: str | None, data: Path, note: str, dry_run: bool, yes: bool
) -> None:
    """Show what FILE would change in the service, and change it, with no restart.

    It makes the edits that were made to the file since it was last applied, and keeps those made in the dashboard.
    Without a terminal, a change that would lose evidence needs -y. [http], [kafka] and [[notify]] take a restart.

    The service is found by FILE's own settings, unless you pass --config, --url or --data.
    """
    settings = load_settings(file)
    with reaching(load_settings(config) if config else settings, url, data) as service:
        make(service, File(settings.rules.document, settings.path, overwrite), note, dry_run, yes)
    if settings.http.origins:
        say("http.origins is read only at a start. To allow a site now, list it in events.sites.")
