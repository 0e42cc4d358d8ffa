"""`stream-app forget`"""

import sys
from pathlib import Path

import click

from stream_app.changes.trail import headcount
from stream_app.cli.messages import say
from stream_app.cli.reaching import reaching, service_options
from stream_app.errors import InputError
from stream_app.names import printable
from stream_app.settings.load import load_settings


@click.command()
@click.option("--user", "users", multiple=True, metavar="ID", help="A user to erase. Repeat it for several.")
@click.option("--visitor", "visitors", multiple=True, metavar="ID", help="A visitor to erase. Repeat it for several.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@service_options
def command(
    users: tuple[str, ...], visitors: tuple[str, ...], yes: bool, config: Path | None, url: str | None, data: Path
) -> None:
    """Erase people, each with all the ids that are linked to them, and keep their later events out.

    It cannot be undone, so it first says how many ids that is. Without a terminal it does not ask, but stops if they
    may be a crowd. It does not reach backups, source topics, or the sums that their closed windows went into.
    """
    if not (users or visitors):
        raise InputError("name someone, with --user ID or --visitor ID")
    with reaching(load_settings(config), url, data) as service:
        place = printable(service.place)
        reach = service.reach(visitors, users)
        whom = headcount(reach.users, reach.visitors)
        if reach.may_be_a_crowd:
            say(f"This reaches {whom}. So many devices with one user id may be different people.")
            if not (yes or sys.stdin.isatty()):
                raise InputError("nobody was erased; if they are all one person, pass --yes")
        if not yes and sys.stdin.isatty():
            click.confirm(f"Erase {whom} from {place}, for good?", abort=True, err=True)
        is_done = service.forget(visitors, users)
    done = f"Erased {whom} from {place}." if is_done else f"{place} has stored the request, and will erase {whom}."
    say(f"{done} Backups and source topics are yours to clear.")
