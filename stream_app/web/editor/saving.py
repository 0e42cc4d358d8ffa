"""Turns a form into a change, proposes it, and puts any refusal back on the form."""

import asyncio

from msgspec.structs import replace

from stream_app.changes.proposal import NOTE_CHARACTERS, Change, Patch, Problem, Refused, Remove, Reset, Undo
from stream_app.errors import InputError, StreamAppError
from stream_app.names import composed
from stream_app.web.editor.draft import Draft
from stream_app.web.editor.edits import EDITS, fingerprint
from stream_app.web.editor.forms import FieldError, Form
from stream_app.web.formatting import sentence
from stream_app.web.service import Service

_TRIES = 5
_FIELDS_OF_KEYS = ("window", "reward", "outcomes", "holdout", "text")
_CONSENT = "Nothing has changed yet. If you go on:"


async def save(service: Service, pool: str, form: Form) -> int:
    """The version that the change made, or 0 if it changed nothing. A refusal goes into `form.errors`."""
    try:
        return await _save(service, composed(pool), form)
    except FieldError as error:
        form.errors[error.field] = error.message
    except Refused as refusal:
        if refusal.kind == "unconfirmed":
            _ask_consent(form, [problem.message for problem in refusal.problems])
        else:
            for problem in refusal.problems:
                form.errors.setdefault(_field_of(problem, form), sentence(problem.message))
    except InputError:
        raise
    except StreamAppError as error:
        form.errors[""] = f"This may not have been saved: {error}. Try again in a moment."
    return 0


async def _save(service: Service, pool: str, form: Form) -> int:
    for tries_left in reversed(range(_TRIES)):
        change = await _change(service, pool, form)
        if not isinstance(change.action, Patch) and not change.confirmed:
            losses = (await service.propose(replace(change, dry_run=True))).losses
            if losses or not isinstance(change.action, Undo):
                _ask_consent(form, losses or ["It has no results yet, so none are lost."])
                return 0
        try:
            outcome = await service.propose(change)
        except Refused as refusal:
            if refusal.kind != "stale" or not tries_left:
                raise
        else:
            break
    return outcome.version if outcome.applied else 0


async def _change(service: Service, pool: str, form: Form) -> Change:
    if len(form.text("note")) > NOTE_CHARACTERS:
        raise FieldError("note", f"Keep the note to {NOTE_CHARACTERS} characters.")
    change = Change(Undo(), note=form.text("note"), confirmed=bool(form.one("confirmed")))
    match form.action:
        case "undo" if form.subject.isdecimal():
            return replace(change, action=Undo(int(form.subject[:18])))
        case "reset":
            return replace(change, action=Reset(pool))
        case "remove":
            return replace(change, action=Remove(pool))
        case action if action not in EDITS:
            raise InputError("this is not a form from one of the editor's pages")
    version = service.history.version
    draft = await asyncio.to_thread(Draft, pool, service.rules, service.board.copy())
    if not draft.exists and form.action != "create":
        raise FieldError("", "This pool is no longer there, so nothing was saved.")
    if form.one("seen") != fingerprint(draft, form.action, form.subject):
        form.details = _changes_since(service, pool, form.one("version"))
        raise FieldError("", "Not saved: someone else changed this while you had it open. Check, and send it again.")
    EDITS[form.action].apply(draft, form)
    for key in draft.stuck_defaults:
        raise FieldError("", f"`{key}` is set for every pool, in the settings' [defaults], so one pool cannot drop it.")
    return replace(change, action=Patch(draft.patch()), if_version=version)


def _changes_since(service: Service, pool: str, version: str) -> list[str]:
    since = int(version[:18]) if version.isdecimal() else service.history.version
    entries = [entry for entry in service.history.entries() if entry.version > since and entry.touches(pool)]
    return [change for entry in reversed(entries) for change in entry.changes]


def _ask_consent(form: Form, losses: list[str]) -> None:
    form.errors[""], form.details, form.needs_consent = _CONSENT, list(map(sentence, losses)), True


def _field_of(problem: Problem, form: Form) -> str:
    key = problem.key[-1] if problem.key else ""
    return key if key in _FIELDS_OF_KEYS and key in form.values else ""
