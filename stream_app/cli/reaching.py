"""A service as the commands reach it: over HTTP, in the data folder of a stopped `serve`, or on Kafka."""

import asyncio
import getpass
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
import msgspec
from click.core import ParameterSource

from stream_app.audit.person import Held
from stream_app.audit.reach import Reach, reach_of
from stream_app.changes.history import History
from stream_app.changes.proposal import AUTHOR_CHARACTERS, Author, Change, Entry, Outcome
from stream_app.changes.trail import Act
from stream_app.cli.live import find_service, live_options
from stream_app.cli.options import F, data_option
from stream_app.errors import InputError
from stream_app.names import printable
from stream_app.remote import Remote
from stream_app.runners.local.address import address_of
from stream_app.runners.local.database import DATABASE
from stream_app.runners.local.folder import Folder, FolderInUse
from stream_app.settings.load import Settings
from stream_app.stages.ids import to_forget
from stream_app.stages.messages import Forget
from stream_app.stages.storage.table import Table
from stream_app.times import now_ms


class _Changes(msgspec.Struct):
    changes: list[Entry]


class OverHttp:
    def __init__(self, remote: Remote, reading_key: str = "admin_key", erasing_key: str = "admin_key") -> None:
        self.remote, self.place = remote, remote.url
        self._reading_key, self._erasing_key = reading_key, erasing_key

    def propose(self, change: Change) -> Outcome:
        return msgspec.json.decode(self._post("/settings/changes", msgspec.json.encode(change)), type=Outcome)

    def document(self) -> dict[str, Any]:
        return msgspec.json.decode(self._get("/settings"), type=dict)

    def entries(self) -> list[Entry]:
        return msgspec.json.decode(self._get("/settings/history"), type=_Changes).changes

    def forget(self, visitors: Sequence[str], users: Sequence[str]) -> bool:
        self._post_forget(visitors=visitors, users=users)
        return False

    def reach(self, visitors: Sequence[str], users: Sequence[str]) -> Reach:
        return msgspec.json.decode(self._post_forget(visitors=visitors, users=users, dry_run=True), type=Reach)

    def _post_forget(self, **fields: object) -> bytes:
        return self._post(f"/forget?author={quote(user_name())}", json.dumps(fields).encode(), self._erasing_key)

    def _get(self, path: str) -> bytes:
        return self.remote.request("GET", path, key=self._reading_key).body

    def _post(self, path: str, body: bytes, key: str = "admin_key") -> bytes:
        return self.remote.request("POST", path, body, key=key, headers={"Content-Type": "application/json"}).body


@dataclass(kw_only=True)
class Stored:
    """A stopped `serve`'s folder or a cluster's topics, read with no service in between."""

    place: str
    history: History
    by: Author
    propose: Callable[[Change], Outcome]
    record: Callable[[Act], None]
    erase: Callable[[Forget], None]
    erases_at_once: bool
    trials: Callable[[], Iterator[Table]]
    held: Callable[[list[int], list[int], bool], Held]

    def document(self) -> dict[str, Any]:
        return self.history.latest.declared

    def entries(self) -> list[Entry]:
        return self.history.entries()

    def forget(self, visitors: Sequence[str], users: Sequence[str]) -> bool:
        """True if they are erased on return, and False if the service will see to it."""
        self.record(Act.erasure(people := to_forget(visitors, users), self.by))
        self.erase(people)
        return self.erases_at_once

    def reach(self, visitors: Sequence[str], users: Sequence[str]) -> Reach:
        """Of `forget` with the same arguments."""
        people = to_forget(visitors, users)
        held = self.held(people.visitors, people.users, False)
        return reach_of(people, held, self.history.latest.rules.events.link_ttl)


Service = OverHttp | Stored


def service_options(command: F) -> F:
    return live_options(data_option(command))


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
            yield OverHttp(remote, reading_key, "erase_key" if http.erase_key else "admin_key")
        else:
            yield _on_kafka(settings, stack)


def user_name() -> str:
    with suppress(OSError, KeyError):  # A container's user may have no name.
        return printable(getpass.getuser())[:AUTHOR_CHARACTERS]
    return ""


def _in_folder(data: Path, settings: Settings, is_a_guess: bool, stack: ExitStack) -> Service:
    from stream_app.runners.local.erasing import erase_now
    from stream_app.runners.local.journal import Journal, propose_now
    from stream_app.runners.local.state import State
    from stream_app.runners.local.trials import KeptTrials, decode_trials

    try:
        folder = stack.enter_context(Folder(data))
    except FolderInUse:
        address = address_of(data)
        return OverHttp(Remote(address.url, {"admin_key": address.key}))
    folder.require_unmoved()
    if is_a_guess and settings.http.port and Remote(url := settings.http.url()).runner():
        raise InputError(f"{data} is here, but the service at {url} has another folder; pass --data or --url")
    state = State(folder, settings.kafka.shards)
    journal, by = Journal(folder, state), Author(user_name(), "data folder")

    def trials() -> Iterator[Table]:
        kept = map(folder.trial_chunk, KeptTrials(folder).keys())
        return map(decode_trials, chain(kept, state.new_trials.chunks(0, 0).values()))

    return Stored(
        place=str(data),
        history=journal.history,
        by=by,
        propose=lambda change: propose_now(journal, state, change.by(by), now_ms()),
        record=folder.record,
        erase=lambda people: erase_now(folder, journal, state, people),
        erases_at_once=True,
        trials=trials,
        held=state.stages.held,
    )


def _on_kafka(settings: Settings, stack: ExitStack) -> Service:
    from stream_app.runners.kafka.books import read_held, read_trials
    from stream_app.runners.kafka.settings_log import open_settings_log
    from stream_app.runners.kafka.trail import record_act

    kafka, run, connections = settings.kafka, stack.enter_context(asyncio.Runner()).run, AsyncExitStack()
    stack.callback(lambda: run(connections.aclose()))
    log, by = run(open_settings_log(kafka, connections)), Author(user_name(), "Kafka")

    def trials() -> Iterator[Table]:
        tables = read_trials(log.cluster)

        async def following() -> Table | None:
            return await anext(tables, None)

        return iter(lambda: run(following()), None)

    return Stored(
        place=f"{kafka.prefix} at {kafka.bootstrap}",
        history=log.history,
        by=by,
        propose=lambda change: run(log.propose(change.by(by))),
        record=lambda act: run(record_act(log.cluster, act)),
        erase=lambda people: run(log.forget(people)),
        erases_at_once=False,
        trials=trials,
        held=lambda *whom: run(read_held(log.cluster, *whom)),
    )
