"""`stream-app explain`"""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
import msgspec
import numpy as np

from stream_app.audit.explaining import Explanation, Told, Window, explain, theirs_among
from stream_app.changes.trail import Act
from stream_app.cli.options import json_option
from stream_app.cli.reaching import Stored, reaching, service_options, user_name
from stream_app.cli.reading import as_of_option, file_options, files_or_service
from stream_app.events.native import Event
from stream_app.files.events import Slice
from stream_app.names import printable
from stream_app.remote import Remote
from stream_app.settings.load import load_settings
from stream_app.stages.generations import Generation
from stream_app.stages.ids import hash_id, hash_ids, hash_in, one_person
from stream_app.stages.intake.stage import Intake
from stream_app.times import now_ms
from stream_app.wording.formatting import counted

_MOST_LEFT_OUT = 200


@click.command("explain")
@click.argument("paths", nargs=-1, metavar="[FILE]...")
@click.option("--visitor", metavar="ID", help="The visitor to explain, with their user and its other visitors.")
@click.option("--user", metavar="ID", help="The user to explain, with all their visitors.")
@json_option
@service_options
@as_of_option
@file_options
def command(
    paths: tuple[str, ...],
    visitor: str | None,
    user: str | None,
    as_json: bool,
    config: Path | None,
    url: str | None,
    data: Path,
    **reading: Any,
) -> None:
    """Say which of a person's impressions was the trial, which outcomes counted, and why the others did not.

    With each FILE of events it tells all. The live service tells what it still holds, and needs the admin key.
    """
    person, names = one_person(visitor, user), {hash_id(each): each for each in (visitor, user) if each}
    files_or_service(paths, reading)
    if paths:
        told = _of_files(paths, config, reading, person, names)
    else:
        with reaching(load_settings(config), url, data) as service:
            told = _of_stored(service, person) if isinstance(service, Stored) else _asked(service.remote, visitor, user)
    if as_json:
        click.echo(msgspec.json.encode(told))
    else:
        for line in _lines(told, names, is_whole=bool(paths)):
            click.echo(printable(line))


def _asked(remote: Remote, visitor: str | None, user: str | None) -> Explanation:
    body = msgspec.json.encode({"visitor": visitor, "user": user})
    answer = remote.request("POST", f"/explain?author={quote(user_name())}", body, key="admin_key")
    return msgspec.json.decode(answer.body, type=Explanation)


def _of_stored(stored: Stored, person: tuple[list[int], list[int]]) -> Explanation:
    stored.record(Act.look_up(stored.by))
    generation = stored.history.latest
    rules = generation.rules
    held, tables = stored.held(*person, rules.counts_accounts), stored.trials() if rules.events.keep_ids else ()
    return explain(held, generation, now_ms(), [row for each in tables for row in theirs_among(each, held)])


def _of_files(
    paths: tuple[str, ...],
    config: Path | None,
    reading: dict[str, Any],
    person: tuple[list[int], list[int]],
    names: dict[str | None, str],
) -> Explanation:
    """Adds the ids that the files have to `names`."""
    from stream_app.cli.replay import Replaying

    replaying = Replaying(paths, config, [], **reading)
    replay = replaying.read()
    as_of = replay.settle(replaying.as_of) or 0
    held = replay.stages.held(*person, replaying.rules.counts_accounts)
    told = explain(held, replay.generation, as_of)
    if replaying.files.total_bytes is None:
        told.notes.append(
            "A pipe can be read only once, so events that were left out as they were read are not listed."
        )
        return told
    ids = np.array(sorted(map(hash_in, [*told.ids["visitors"], *told.ids["users"]])), np.uint64)
    for piece in replaying.files.slices(replay.intake.decoding):
        for at in _naming(piece, ids, names):
            if len(told.left_out) < _MOST_LEFT_OUT and (left_out := _left_out(piece, at, replay.generation)):
                told.left_out.append(left_out)
    if len(told.left_out) >= _MOST_LEFT_OUT:
        told.notes.append(f"Only the first {_MOST_LEFT_OUT} events that were left out are listed.")
    return told


def _naming(piece: Slice, ids: Any, names: dict[str | None, str]) -> list[int]:
    """The events with one of these ids. One that was dismissed as it was decoded has none, so its text is searched."""
    events, found = list(piece.events), set()
    for kind in ("visitor", "user"):
        given = [getattr(event, kind) for event in events]
        for at in np.isin(hash_ids(given), ids).nonzero()[0].tolist():
            names[hash_id(given[at])] = str(given[at])
            found.add(at)
    quoted = [msgspec.json.encode(name) for name in names.values()]
    nameless = (at for at, event in enumerate(events) if event.visitor is None and event.user is None)
    return sorted({*found, *(at for at in nameless if any(each in piece.records[at] for each in quoted))})


def _left_out(piece: Slice, at: int, generation: Generation) -> Told | None:
    event: Event = piece.events[at]
    if not (verdict := Intake(generation, 1).verdict_on(event, piece.implied_type)):
        return None
    what = f"{event.name or ''} at {piece.place(at)}".strip()
    who = hash_id(event.visitor) or hash_id(event.user) or ""
    return Told(str(event.time or ""), "event", who, what, False, verdict)


def _lines(told: Explanation, names: dict[str | None, str], is_whole: bool) -> list[str]:
    def said(event: Told) -> str:
        who, what = names.get(event.who, event.who), names.get(event.what, event.what)
        cells = "+" if event.counts and event.type != "link" else " ", event.time, event.type, what, who and f"({who})"
        return f"{' '.join(cell for cell in cells if cell)}: {event.why}"

    lines = []
    for story in told.pools:
        title = story.pool + f", phase {story.phase}" * (story.phase > 1)
        lines += ["", f"{title}: {counted(len(story.windows), 'trial')}", *map(_window, story.windows)]
        lines += map(said, story.events)
    for title, events in (("Links", told.links), ("In no pool", told.left_out)):
        lines += ["", title, *map(said, events)] if events else []
    if not lines:
        lines = ["", "No event has this id." if is_whole else "Nothing is held of this id."]
    if not is_whole:
        lines += ["", "A service lets a window's events go once it has closed. Name your files to see them all."]
    return [f"As of {told.as_of}", *lines, *told.notes]


def _window(window: Window) -> str:
    span = f"  From {window.time} to {window.until}, {window.state}"
    if not (trial := window.trial):
        return f"{span}. Without `keep_ids`, its lines and reward name nobody."
    watched = "".join(f", {name} {value:g}" for name, value in trial["watch"].items())
    return f"{span}: {' '.join(trial['lines'])} earned {trial['reward']:g}{watched}"
