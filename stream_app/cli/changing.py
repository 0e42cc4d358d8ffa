"""What `settings` and the commands that change a service share: finding it, and asking before a change."""

import asyncio
import getpass
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import click
import msgspec
from click.core import ParameterSource

from stream_app.audit.person import Held
from stream_app.audit.reach import Reach, reach_of
from stream_app.changes.history import History
from stream_app.changes.proposal import AUTHOR_CHARACTERS, NOTE_CHARACTERS, Author, Change, Entry, Outcome
from stream_app.changes.trail import Act
from stream_app.cli.live import find_service, live_options
from stream_app.cli.messages import say
from stream_app.cli.options import data_option
from stream_app.errors import InputError
from stream_app.names import printable
from stream_app.remote import Remote
from stream_app.runners.local.address import address_of
from stream_app.runners.local.database import DATABASE
from stream_app.runners.local.folder import Folder, FolderInUse
from stream_app.settings.load import Settings
from stream_app.stages.generations import Generation
from stream_app.stages.ids import to_forget
from stream_app.stages.storage.table import Table
from stream_app.times import now_ms

F = TypeVar("F", bound=Callable[..., Any])
Forgetting = Callable[[Sequence[str], Sequence[str]], bool]
"""Takes visitors and users. True if they are erased on return, and False if the service will see to it."""


@dataclass
class Stored:
    """A stopped `serve`'s folder or a cluster's topics, read with no service in between."""

    history: History
    by: Author
    record: Callable[[Act], None]
    trials: Callable[[], Iterator[Table]]
    held: Callable[[list[int], list[int], bool], Held]

    @property
    def generation(self) -> Generation:
        return self.history.latest


@dataclass
class Service:
    place: str
    propose: Callable[[Change], Outcome]
    document: Callable[[], dict[str, Any]]
    entries: Callable[[], list[Entry]]
    forget: Forgetting
    reach: Callable[[Sequence[str], Sequence[str]], Reach]
    """Of `forget` with the same arguments."""
    source: Remote | Stored


def service_options(command: F) -> F:
    return live_options(data_option(command))


def change_options(command: F) -> F:
    for option in (
        click.option("--yes", "-y", is_flag=True, help="Do not ask first, whatever would be lost."),
        click.option("--dry-run", is_flag=True, help="Only show what would change."),
        click.option("--note", "-m", default="", help="Why, for the history."),
    ):
        command = option(command)
    return service_options(command)


@contextmanager
def reaching(settings: Settings, url: str | None, data: Path) -> Iterator[Service]:
    """It need not be running, unless it is reached by its address."""
    source = click.get_current_context().get_parameter_source
    is_named = source("data") is ParameterSource.COMMANDLINE
    if is_named and source("url") is ParameterSource.COMMANDLINE:
        raise InputError("pass --url or --data, not both")
    with ExitStack() as stack:
        if is_named or (url is None and not settings.names_a_cluster and (data / DATABASE).is_file()):
            yield _in_folder(data, settings, source("data") is ParameterSource.DEFAULT, stack)
        elif remote := find_service(settings, url):
            http = settings.http
            reading_key = "admin_key" if http.admin_key else "read_key"
            yield _over_http(remote, reading_key, "erase_key" if http.erase_key else "admin_key")
        else:
            yield _on_kafka(settings, stack)


def make(service: Service, action: Any, note: str, dry_run: bool, yes: bool) -> None:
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


def user_name() -> str:
    with suppress(OSError, KeyError):  # A container's user may have no name.
        return printable(getpass.getuser())[:AUTHOR_CHARACTERS]
    return ""


class _Changes(msgspec.Struct):
    changes: list[Entry]


def _over_http(remote: Remote, reading_key: str = "admin_key", erasing_key: str = "admin_key") -> Service:
    def propose(change: Change) -> Outcome:
        headers = {"Content-Type": "application/json"}
        body = msgspec.json.encode(change)
        answer = remote.request("POST", "/settings/changes", body, key="admin_key", headers=headers)
        return msgspec.json.decode(answer.body, type=Outcome)

    def get(path: str, kind: Any) -> Any:
        return msgspec.json.decode(remote.request("GET", path, key=reading_key).body, type=kind)

    def post_forget(**fields: object) -> bytes:
        path, headers = f"/forget?author={quote(user_name())}", {"Content-Type": "application/json"}
        return remote.request("POST", path, json.dumps(fields).encode(), key=erasing_key, headers=headers).body

    def forget(visitors: Sequence[str], users: Sequence[str]) -> bool:
        post_forget(visitors=visitors, users=users)
        return False

    def reach(visitors: Sequence[str], users: Sequence[str]) -> Reach:
        return msgspec.json.decode(post_forget(visitors=visitors, users=users, dry_run=True), type=Reach)

    return Service(
        remote.url,
        propose,
        lambda: get("/settings", dict),
        lambda: get("/settings/history", _Changes).changes,
        forget,
        reach,
        remote,
    )


def _in_folder(data: Path, settings: Settings, is_a_guess: bool, stack: ExitStack) -> Service:
    from stream_app.runners.local.erasing import erase_now
    from stream_app.runners.local.journal import Journal, propose_now
    from stream_app.runners.local.state import State
    from stream_app.runners.local.trials import KeptTrials, decode_trials

    try:
        folder = stack.enter_context(Folder(data))
    except FolderInUse:
        address = address_of(data)
        return _over_http(Remote(address.url, {"admin_key": address.key}))
    folder.require_unmoved()
    if is_a_guess and settings.http.port and Remote(url := settings.http.url()).runner():
        raise InputError(f"{data} is here, but the service at {url} has another folder; pass --data or --url")
    state = State(folder, settings.kafka.shards)
    journal, by = Journal(folder, state), Author(user_name(), "data folder")

    def forget(visitors: Sequence[str], users: Sequence[str]) -> bool:
        folder.record(Act.erasure(people := to_forget(visitors, users), by))
        erase_now(folder, journal, state, people)
        return True

    def trials() -> Iterator[Table]:
        kept = KeptTrials(folder)
        return map(decode_trials, chain(map(kept.chunk, kept.keys()), state.new_trials.chunks(0, 0).values()))

    stored = Stored(journal.history, by, folder.record, trials, state.stages.held)
    return _with_history(str(data), lambda change: propose_now(journal, state, change.by(by), now_ms()), forget, stored)


def _on_kafka(settings: Settings, stack: ExitStack) -> Service:
    from stream_app.runners.kafka.books import read_held, read_trials
    from stream_app.runners.kafka.settings_log import open_settings_log
    from stream_app.runners.kafka.trail import record_act

    kafka, run, connections = settings.kafka, stack.enter_context(asyncio.Runner()).run, AsyncExitStack()
    stack.callback(lambda: run(connections.aclose()))
    log, by = run(open_settings_log(kafka, connections)), Author(user_name(), "Kafka")

    def forget(visitors: Sequence[str], users: Sequence[str]) -> bool:
        run(record_act(log.cluster, Act.erasure(people := to_forget(visitors, users), by)))
        run(log.forget(people))
        return False

    def trials() -> Iterator[Table]:
        tables = read_trials(log.cluster)

        async def following() -> Table | None:
            return await anext(tables, None)

        return iter(lambda: run(following()), None)

    stored = Stored(
        log.history,
        by,
        lambda act: run(record_act(log.cluster, act)),
        trials,
        lambda *whom: run(read_held(log.cluster, *whom)),
    )
    place = f"{kafka.prefix} at {kafka.bootstrap}"
    return _with_history(place, lambda change: run(log.propose(change.by(by))), forget, stored)


def _with_history(place: str, propose: Callable[[Change], Outcome], forget: Forgetting, stored: Stored) -> Service:
    def reach(visitors: Sequence[str], users: Sequence[str]) -> Reach:
        people = to_forget(visitors, users)
        held = stored.held(people.visitors, people.users, False)
        return reach_of(people, held, stored.generation.rules.events.link_ttl)

    return Service(place, propose, lambda: stored.generation.declared, stored.history.entries, forget, reach, stored)
