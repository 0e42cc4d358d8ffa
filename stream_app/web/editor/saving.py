"""Turns a form into a change, proposes it, and puts any refusal back on the form."""

import asyncio
import re

from msgspec.structs import replace

from stream_app.changes.labels import LABELS
from stream_app.changes.proposal import (
    NOTE_CHARACTERS,
    Author,
    Change,
    Entry,
    Next,
    Patch,
    Problem,
    Refused,
    Remove,
    Reset,
    Undo,
)
from stream_app.errors import InputError, StreamAppError
from stream_app.names import composed
from stream_app.stages.generations import Generation
from stream_app.web.editor.draft import Draft
from stream_app.web.editor.edits import EDITS, catch_up_goal, fingerprint
from stream_app.web.editor.forms import FieldError, Form
from stream_app.web.service import Service
from stream_app.web.settings import latest_generation
from stream_app.wording.formatting import sentence

_TRIES = 5
_OTHER_WORDS = {"undo": "Undo", "reset": "Start afresh", "control": "Control page", "exclude": "Bad days"}
_WORDS = {key: label.name for key, label in LABELS.items()} | _OTHER_WORDS
_CONSENT = "Nothing has changed yet. If you go on:"


async def save(service: Service, pool: str, form: Form, author: Author) -> int:
    """The version that the change made, or 0 if it changed nothing. A refusal goes into `form.errors`."""
    try:
        return await _save(service, composed(pool), form, author)
    except FieldError as error:
        form.errors[error.field] = error.message
    except Refused as refusal:
        if refusal.kind == "unconfirmed":
            _ask_consent(form, [problem.message for problem in refusal.problems])
        elif form.action == "undo" and any(problem.key for problem in refusal.problems):
            form.errors[""] = "A later change builds on this one. Undo that first."
            form.details = [_plain(problem.message) for problem in refusal.problems]
        else:
            for problem in refusal.problems:
                form.errors.setdefault(_field_of(problem, form), _plain(problem.message))
    except InputError:
        raise
    except StreamAppError as error:
        form.errors[""] = f"This may not have been saved: {error}. Try again in a moment."
    return 0


async def _save(service: Service, pool: str, form: Form, author: Author) -> int:
    """Every step rests on one generation, so a change that comes between, even this form's own, starts it again."""
    key, tries_left = form.idempotency_key, _TRIES
    while True:
        generation = latest_generation(service)
        if done := key and next((each for each in service.history.generations if each.idempotency_key == key), None):
            return done.number
        action, cautions = await _action(service, generation, pool, form)
        change = Change(action, _note(form), confirmed=bool(form.one("confirmed")), idempotency_key=key)
        change = replace(change, if_version=generation.number).by(author)
        try:
            if not change.confirmed and (cautions or not isinstance(action, Patch | Next)):
                losses = (await service.propose(replace(change, dry_run=True))).losses
                # The page already says which pool, and a dotted key means nothing to its reader.
                cautions += [re.sub(rf"^pools\.{re.escape(pool)}(\.\w+)?: ", "", loss) for loss in losses]
                if cautions or not isinstance(action, Undo):
                    _ask_consent(form, cautions or ["It has no results yet, so none are lost."])
                    return 0
            outcome = await service.propose(change)
        except Refused as refusal:
            if refusal.kind != "stale" or not (tries_left := tries_left - 1):
                raise
        else:
            return outcome.version if outcome.applied else 0


def _note(form: Form) -> str:
    if len(form.text("note")) > NOTE_CHARACTERS:
        raise FieldError("note", f"Keep the note to {NOTE_CHARACTERS} characters.")
    return form.text("note")


async def _action(
    service: Service, generation: Generation, pool: str, form: Form
) -> tuple[Patch | Next | Reset | Remove | Undo, list[str]]:
    """With what its sender should first agree to."""
    match form.action:
        case "undo" if form.subject.isdecimal():
            return Undo(int(form.subject[:18])), []
        case "reset":
            return Reset(pool), []
        case "remove":
            return Remove(pool), []
        case action if action not in EDITS:
            raise InputError("this is not a form from one of the editor's pages")
    draft = await asyncio.to_thread(Draft, pool, generation, service.history, service.board.copy())
    if not draft.exists and form.action != "create":
        raise FieldError("", "This pool is no longer there, so nothing was saved.")
    is_as_seen, unchanged = form.one("seen") == fingerprint(draft, form.action, form.subject), draft.patch()
    try:
        EDITS[form.action].apply(draft, form)
    except FieldError:
        if is_as_seen:
            raise
    else:
        # What someone else has already done is no conflict.
        is_as_seen = is_as_seen or draft.patch() == unchanged
    if not is_as_seen:
        form.details = _changes_since(service, pool, form.one("version"))
        for seen in service.history.generations if form.action == "goal" else ():
            if str(seen.number) == form.one("version"):
                catch_up_goal(form, seen.in_force.pool(pool), draft.settings)
        raise FieldError("", "Not saved: someone else changed this while you had it open. Check, and send it again.")
    if key := next(iter(draft.stuck_defaults), None):
        raise FieldError("", _plain(f"The settings file sets `{key}` for every pool, so this one cannot go without"))
    if form.action == "next":
        return Next(pool, draft.patch()["pools"][pool]), []
    return Patch(draft.patch()), draft.cautions


def changes_of(entry: Entry, pool: str) -> list[str]:
    """As a page about that pool says them."""
    own = f"{pool}: "
    return [
        f"{each[len(own)].upper()}{each[len(own) + 1 :]}" if each.startswith(own) else each for each in entry.changes
    ]


def _changes_since(service: Service, pool: str, version: str) -> list[str]:
    since = int(version[:18]) if version.isdecimal() else service.history.version
    entries = [entry for entry in service.history.entries() if entry.version > since and entry.touches(pool)]
    return [change for entry in reversed(entries) for change in changes_of(entry, pool)]


def _ask_consent(form: Form, losses: list[str]) -> None:
    form.errors[""], form.details, form.needs_consent = _CONSENT, [_plain(loss) for loss in losses], True


def _field_of(problem: Problem, form: Form) -> str:
    key = problem.key[-1] if problem.key else ""
    return key if key in (*LABELS, "text") and key in form.values else ""


def _plain(message: str) -> str:
    """The service names keys and commands in backticks, as a terminal has them."""
    return sentence(re.sub(r"`([\w.]+)`", lambda key: f"“{_WORDS.get(key[1], key[1])}”", message))
