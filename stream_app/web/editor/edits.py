"""What each form does to a pool's settings. The checks here only put the likely slips in a copywriter's words:
the service checks every change itself."""

import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from stream_app.changes.labels import UNITS, in_percent, in_whole_units
from stream_app.names import as_seen, name_fault, pool_name_fault, repeated
from stream_app.settings.pool import CURRENCY_CHARACTERS, PoolSettings
from stream_app.settings.sites import origin_of, with_scheme
from stream_app.web.editor.draft import Draft, Line
from stream_app.web.editor.forms import FieldError, Form
from stream_app.wording.formatting import counted, quoted

# Every impression carries its lines' ids, and some vendors cut a property at 100 characters.
_ID_CHARACTERS = 20
# Many phones offer only a decimal comma.
_NUMBER = re.compile(r"[0-9]{1,9}|[0-9]{0,9}(\.[0-9]{1,20}|,[0-9]{1,2})")


def create(draft: Draft, form: Form) -> None:
    _check_name(draft.name, "name", pool_name_fault)
    if draft.exists:
        raise FieldError("name", "A pool already has this name. Choose another, or edit that one from the dashboard.")
    draft.table |= {"slots": {}, "lines": {}}
    lines = _add_lines(draft, "", form) if draft.settings.pick else _add_slot(draft, form)
    if draft.settings.control:
        # The default names other lines, and a pool can only replace it.
        draft.table["control"] = lines[: draft.settings.pick or 1]
    set_goal(draft, form)


def add_slot(draft: Draft, form: Form) -> None:
    if form.text("slot") in draft.slots:
        raise FieldError("slot", "The pool already has a slot of this name.")
    first = _add_slot(draft, form)[0]
    for key in ("control", "ship"):
        if draft.table.get(key):
            draft.table[key].append(first)


def add_line(draft: Draft, form: Form) -> None:
    if form.subject not in draft.slots:
        raise FieldError("", "That slot is no longer part of the pool.")
    _add_line(draft, form.subject, _new_text(draft, form, form.subject))


def edit_line(draft: Draft, form: Form) -> None:
    line = _line(draft, form)
    if form.text("text") == line.text:
        return
    text = _new_text(draft, form, line.slot, line)
    if line.retired:
        # Someone else retired it meanwhile, and new words on it would be seen by nobody.
        _add_line(draft, line.slot, text)
    elif not line.has_results_for_its_text:
        draft.line_table(line.id)["text"] = text
    elif form.one("results") == "keep":
        draft.line_table(line.id).update(text=text, keep_evidence=True)
    elif form.one("results") == "fresh":
        _check_not_fixed(draft, line, "text")
        successor = _add_line(draft, line.slot, text)
        _retire(draft, line)
        if line.pinned:
            draft.line_table(successor)["pinned"] = True
    else:
        raise FieldError("results", "Visitors have seen the old words. Choose what becomes of their results.")


def retire(draft: Draft, form: Form) -> None:
    line = _line(draft, form)
    _check_not_fixed(draft, line, "")
    slot = draft.slots[line.slot]
    if not line.retired and len(slot.live) <= (slot.pick or 1):
        raise FieldError("", "The page needs this line, as no other could take its place. Add one first.")
    _retire(draft, line)


def bring_back(draft: Draft, form: Form) -> None:
    line = _line(draft, form)
    if draft.settings.slots:
        listed = draft.table["slots"][line.slot]["lines"]
        listed += [] if line.id in listed else [line.id]
    table = draft.line_table(line.id)
    table.pop("retired", None)
    table |= {"text": line.text} if line.text else {}


def pin(draft: Draft, form: Form) -> None:
    line = _line(draft, form)
    slot = draft.slots[line.slot]
    others = [each for each in slot.live if each.pinned and each is not line]
    if slot.pick and len(others) >= slot.pick:
        room = counted(slot.pick, "line")
        raise FieldError("", f"The page has room for {room} here. Unpin {quoted(str(others[0]))} first.")
    draft.line_table(line.id)["pinned"] = True


def unpin(draft: Draft, form: Form) -> None:
    draft.line_table(_line(draft, form).id).pop("pinned", None)


def set_control(draft: Draft, form: Form) -> None:
    draft.table["control"] = _chosen_page(draft, form)


def ship(draft: Draft, form: Form) -> None:
    draft.table["ship"] = _chosen_page(draft, form)


def challenge(draft: Draft, form: Form) -> None:
    """The lines of the next phase. The service makes the shipped page its control."""
    shipped, again, is_challenged = draft.settings.ship or (), form.values.get("again", ()), False
    for slot in draft.slots.values():
        texts = list(filter(as_seen, map(_with_breaks, form.rows(slot.field))))
        if twice := repeated(map(as_seen, [*(line.text for line in slot.lines if line.text), *texts])):
            raise FieldError(slot.field, f"{quoted(twice)} is a line here already. Two would split its results.")
        has_rivals = bool(texts) or any(line.id in again for line in slot.live)
        for line in slot.live:
            if line.id in again:
                draft.line_table(line.id)["retired"] = False
            elif line.id not in shipped:
                _retire(draft, line)
            if has_rivals:
                draft.line_table(line.id).pop("pinned", None)
        for text in texts:
            _add_line(draft, slot.name, text)
        is_challenged |= has_rivals
    if not is_challenged:
        raise FieldError(next(iter(draft.slots.values())).field, "Type at least one line to challenge the winner.")


def as_challenge(form: Form) -> Form:
    """A line that is added or pinned in a shipped pool would never be seen, so it goes into the next phase's form."""
    if form.action == "pin":
        return Form({"action": ["next"], "again": [form.subject]})
    return Form({"action": ["next"], f"slot:{form.subject}": [form.text("text").replace("\n", "\\n")]})


def exclude_day(draft: Draft, form: Form) -> None:
    try:
        day = date.fromisoformat(form.text("day"))
    except ValueError:
        raise FieldError("day", "Choose a day, or type one like 2026-03-04.") from None
    draft.table["exclude"] = sorted(each.isoformat() for each in {*draft.settings.exclude, day})


def include_day(draft: Draft, form: Form) -> None:
    draft.table["exclude"] = [day.isoformat() for day in draft.settings.exclude if day.isoformat() != form.subject]


def set_goal(draft: Draft, form: Form) -> None:
    """Writes only what differs, so that the rest goes on following `[defaults]`."""
    settings, unit = draft.settings, form.one("unit")
    length, percent = _number(form, "window"), _number(form, "holdout")
    if length <= 0 or unit not in UNITS:
        raise FieldError("window", "Give a time above 0.")
    if not 0 <= percent <= 100:
        raise FieldError("holdout", "Give a share from 0 to 100.")
    if length * UNITS[unit][1] != settings.window:
        draft.table["window"] = f"{length:f}{unit}"
    if float(percent / 100) != settings.holdout:
        draft.table["holdout"] = float(percent / 100)
        if percent > 50:
            rest = "nobody" if percent == 100 else f"only {100 - percent}%"
            draft.cautions.append(f"{percent}% of visitors are held out, so {rest} will get the lines that do best")
    if form.one("reward") != settings.reward:
        draft.table["reward"] = form.one("reward")
    if (outcomes := _event_names(draft, form)) != list(settings.outcomes or ()):
        draft.table["outcomes"] = outcomes or None
    if form.one("aim") not in ("", settings.aim):
        draft.table["aim"] = form.one("aim")
    if (currency := form.text("currency") or None) != settings.currency:
        if currency and len(currency) > CURRENCY_CHARACTERS:
            raise FieldError("currency", "Give a sign or a code, such as $ or EUR.")
        draft.table["currency"] = currency


def set_tolerance(draft: Draft, form: Form) -> None:
    if form.subject not in draft.settings.watch:
        raise FieldError("", "The pool no longer has this guardrail.")
    if not (percent := _number(form, "tolerance")):
        raise FieldError("tolerance", "Give a share above 0. No test can show that a line is not worse at all.")
    if float(percent / 100) != draft.settings.watch[form.subject].tolerance:
        draft.table["watch"][form.subject]["tolerance"] = float(percent / 100)


def allow_site(draft: Draft, form: Form) -> None:
    address, origin = _address(form)
    if origin not in draft.sites:
        draft.sites.append(origin)
    if not draft.settings.preview_url:
        draft.table["preview_url"] = address


def disallow_site(draft: Draft, form: Form) -> None:
    draft.sites = [site for site in draft.sites if site != form.subject]


def set_preview_url(draft: Draft, form: Form) -> None:
    draft.table["preview_url"] = _address(form)[0] if form.text("site") else None


def goal_fields(settings: PoolSettings) -> dict[str, str]:
    window, unit = in_whole_units(settings.window)
    return {
        "reward": settings.reward,
        "outcomes": "\n".join(settings.outcomes or ()),
        "window": window,
        "unit": unit,
        "holdout": in_percent(settings.holdout),
        "aim": settings.aim,
        "currency": settings.currency or "",
    }


def catch_up_goal(form: Form, seen: PoolSettings, settings: PoolSettings) -> None:
    """The fields that the sender left alone take another editor's values, so that sending it again keeps those."""
    then, now = goal_fields(seen), goal_fields(settings)
    for names in (("reward",), ("outcomes",), ("window", "unit"), ("holdout",), ("aim",), ("currency",)):
        if all(form.text(name) == then[name] for name in names):
            form.values = {**form.values, **{name: [now[name]] for name in names}}


def _setting(key: str, value: object) -> Callable[[Draft, Form], None]:
    return lambda draft, _: draft.table.update({key: value})


class Edit(NamedTuple):
    apply: Callable[[Draft, Form], None]
    rests_on: Callable[[Draft, str], Any] = lambda draft, subject: None
    """What the person saw, given the form's subject. If that has changed, theirs would undo another's work unseen."""


def _the_line(draft: Draft, subject: str) -> Any:
    line = draft.lines.get(subject)
    return line and (line.text, line.retired)


def _the_page(key: str) -> Callable[[Draft, str], Any]:
    return lambda draft, _: (getattr(draft.settings, key), draft.settings.slots, draft.settings.lines)


def _the_goal(draft: Draft, _: str) -> Any:
    return goal_fields(draft.settings)


EDITS = {
    "create": Edit(create),
    "add-slot": Edit(add_slot),
    "add": Edit(add_line),
    "edit": Edit(edit_line, _the_line),
    "retire": Edit(retire, _the_line),
    "bring-back": Edit(bring_back, _the_line),
    "pin": Edit(pin, _the_line),
    "unpin": Edit(unpin, _the_line),
    "control": Edit(set_control, _the_page("control")),
    "no-control": Edit(_setting("control", None), _the_page("control")),
    "ship": Edit(ship, _the_page("ship")),
    "unship": Edit(_setting("ship", None), _the_page("ship")),
    "next": Edit(challenge, _the_page("ship")),
    "exclude": Edit(exclude_day),
    "include": Edit(include_day),
    "goal": Edit(set_goal, _the_goal),
    "tolerance": Edit(set_tolerance, lambda draft, subject: draft.settings.watch.get(subject)),
    "allow": Edit(allow_site),
    "disallow": Edit(disallow_site),
    "preview-at": Edit(set_preview_url),
    "archive": Edit(_setting("archived", True)),
    "reopen": Edit(_setting("archived", None)),
}


def fingerprint(draft: Draft, action: str, subject: str) -> str:
    """Each form carries this back, so that it cannot overwrite what its sender never saw."""
    basis = EDITS[action].rests_on(draft, subject) if action in EDITS else None
    return "" if basis is None else xxh3_64_hexdigest(repr(basis).encode())


def _line(draft: Draft, form: Form) -> Line:
    if form.subject not in draft.lines:
        raise FieldError("", "That line is no longer part of the pool.")
    return draft.lines[form.subject]


def _new_text(draft: Draft, form: Form, slot: str, replacing: Line | None = None) -> str:
    if not as_seen(text := _with_breaks(form.text("text"))):
        raise FieldError("text", "Type the words that visitors will see.")
    others = (line for line in draft.slots[slot].lines if line is not replacing)
    if twin := next((line for line in others if as_seen(line.text or "") == as_seen(text)), None):
        advice = "It is retired, and you can bring it back." if twin.retired else "Two would split its results."
        raise FieldError("text", f"A line here already says this. {advice}")
    return text


def _add_slot(draft: Draft, form: Form) -> list[str]:
    _check_name(slot := form.text("slot"), "slot")
    draft.table.setdefault("slots", {})[slot] = {"lines": []}
    return _add_lines(draft, slot, form)


def _add_lines(draft: Draft, slot: str, form: Form) -> list[str]:
    texts, fewest = list(filter(as_seen, map(_with_breaks, form.rows("lines")))), draft.settings.pick or 1
    if len(texts) < fewest:
        raise FieldError("lines", f"Type at least {counted(fewest, 'line')}.")
    if twice := repeated(map(as_seen, texts)):
        raise FieldError("lines", f"{quoted(twice)} is here twice.")
    if len(texts) > draft.settings.line_capacity:
        raise FieldError("lines", f"This pool can hold {counted(draft.settings.line_capacity, 'line')}.")
    return [_add_line(draft, slot, text) for text in texts]


def _add_line(draft: Draft, slot: str, text: str) -> str:
    # An id that the pool once had would bring that line's results with it.
    taken = {*draft.every_id, *draft.table.get("lines", ())}
    stem = _id_for(text)
    name = next(each for n in count(1) if (each := stem if n == 1 else f"{stem}-{n}") not in taken)
    if slot:
        draft.table["slots"][slot]["lines"].append(name)
    draft.line_table(name)["text"] = text
    return name


def _id_for(text: str) -> str:
    """Its first words, as many as fit."""
    words = " ".join(re.findall(r"\w+", re.sub("['\u2019]", "", text.lower()))) or "line"
    if len(words) > _ID_CHARACTERS:
        words = words[: _ID_CHARACTERS + 1].rpartition(" ")[0] or words[:_ID_CHARACTERS]
    return words.replace(" ", "-")


def _retire(draft: Draft, line: Line) -> None:
    table = draft.line_table(line.id)
    table.pop("pinned", None)
    table["retired"] = True


def _check_not_fixed(draft: Draft, line: Line, field: str) -> None:
    for page, lines in (("control", draft.settings.control), ("shipped", draft.settings.ship)):
        if line.id in (lines or ()):
            raise FieldError(field, f"This line is on the {page} page, so it has to stay. Change that page first.")


def _chosen_page(draft: Draft, form: Form) -> list[str]:
    if not draft.lines:
        raise FieldError("", "This pool has no lines to choose from yet.")
    page = []
    for slot in draft.slots.values():
        chosen = [line.id for line in slot.live if line.id in form.values.get(slot.field, ())]
        if not chosen or len(chosen) != (slot.pick or len(chosen)):
            raise FieldError(slot.field, f"Choose {counted(slot.pick, 'line') if slot.pick else 'at least one line'}.")
        page += chosen
    return page


def _address(form: Form) -> tuple[str, str]:
    """A page's address, and its origin."""
    try:
        return (address := with_scheme(form.text("site"))), origin_of(address)
    except ValueError:
        raise FieldError("site", "Type it as the address bar shows it, such as https://www.example.com.") from None


def _with_breaks(row: str) -> str:
    """A field of one row has no other way to say it."""
    return re.sub(r" *\\n *", "\n", row).strip()


def _event_names(draft: Draft, form: Form) -> list[str]:
    """Commas divide names as rows do, except within a name that is known to have them."""
    known = {*draft.events_seen, *(draft.settings.outcomes or ())}
    typed = (name.strip() for row in form.rows("outcomes") for name in ([row] if row in known else row.split(",")))
    return list(dict.fromkeys(filter(None, (*typed, *form.values.get("ticked", ())))))


def _check_name(name: str, field: str, fault_of: Callable[[str], str | None] = name_fault) -> None:
    if fault := fault_of(name):
        raise FieldError(field, f"The name {fault}." if name else "Give it a name.")


def _number(form: Form, field: str) -> Decimal:
    if not _NUMBER.fullmatch(form.text(field)):
        raise FieldError(field, "Type a number, such as 5 or 2.5.")
    return Decimal(form.text(field).replace(",", "."))
