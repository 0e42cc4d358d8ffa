"""A change of the settings, in plain words."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import orjson

from stream_app.changes.labels import LABELS
from stream_app.names import printable
from stream_app.settings.merging import Document, Key
from stream_app.stages.generations import Generation
from stream_app.wording.formatting import isolated, listed, quoted
from stream_app.wording.marking import plain

_SENTENCES, _VALUE_CHARACTERS = 100, 200
_SWITCHES = {"retired": ("retires", "brings back"), "pinned": ("pins", "unpins")}


class Description(NamedTuple):
    changes: list[str]
    pools: list[str]
    every_pool: bool


def describe(before: Generation, after: Generation) -> Description:
    old, new = before.declared, after.declared
    changes = [
        _transition(key, was, now)
        for table in ("events", "sources", "defaults", "overall")
        for key, was, now in _differences((table,), old.get(table), new.get(table))
    ]
    if ("overall" in old) != ("overall" in new):
        changes.append("Starts the overall holdout" if "overall" in new else "Ends the overall holdout")
    old_pools, new_pools, pools = old.get("pools", {}), new.get("pools", {}), []
    for name in dict.fromkeys((*new_pools, *old_pools, *before.removed, *after.removed, *before.salts, *after.salts)):
        if said := list(_of_pool(name, before, after, old_pools.get(name), new_pools.get(name))):
            changes += said
            pools.append(name)
    if len(changes) > _SENTENCES:
        changes[_SENTENCES:] = [f"And {len(changes) - _SENTENCES:,} more"]
    return Description(list(map(printable, changes)), pools, old.get("defaults", {}) != new.get("defaults", {}))


def shown(key: Key, value: Any) -> str:
    if value is None:
        return "nothing"
    # The history is open to readers, and these are people's ids.
    if key in (("events",), ("events", "ignore_users")):
        return f"a list of {len(value):,}" if isinstance(value, list) else "a table"
    text = orjson.dumps(value).decode()
    return text if len(text) <= _VALUE_CHARACTERS else f"{text[:_VALUE_CHARACTERS]}..."


def _of_pool(
    name: str, before: Generation, after: Generation, old: Document | None, new: Document | None
) -> Iterator[str]:
    salt, earlier = after.salts.get(name, 0), before.salts.get(name, 0)
    if name in after.removed:
        yield from [] if name in before.removed else [f"Removes the pool {name}"]
    elif name in before.removed and salt != after.number:
        yield f"Brings back the pool {name}"
    elif new is None and old is not None:
        yield f"No longer declares the pool {name}"
    else:
        if old is None and new is not None:
            yield f"Declares the pool {name}" if name in after.discovered else f"Creates the pool {name}"
        if salt != earlier and name not in before.removed and (phase := after.timeline(name).phase(salt)):
            start = "challenges the winner, in" if after.via == "next" else "starts afresh, in"
            yield f"{name}: {start if salt == after.number else 'goes back to'} phase {phase.number}"
        yield from (f"{name}: {edit}" for edit in _edits(old or {}, new or {}))


def _edits(old: Document, new: Document) -> Iterator[str]:
    def named(*lines: str) -> str:
        texts = [_text(new, line) or _text(old, line) for line in lines]
        names = (quoted(plain(text)) if text else isolated(line) for line, text in zip(lines, texts, strict=True))
        return listed(list(names), len(lines))

    had, has = _slots_by_line(old), _slots_by_line(new)
    for line, slot in has.items():
        if line not in had:
            yield f"adds the line {named(line)}{f' to {isolated(slot)}' if slot else ''}"
        elif had[line] != slot:
            yield f"moves the line {named(line)} {f'to {isolated(slot)}' if slot else 'out of its slot'}"
    yield from (f"drops the line {named(line)}" for line in had if line not in has)
    for key, was, now in _differences(("pools",), old, new):
        match key[1:]:
            case ("slots", _, "lines"):
                continue
            case ("lines", line, setting) if line not in has or (line not in had and setting == "text"):
                continue
            case ("lines", line, "keep_evidence") if _text(old, line) != _text(new, line):
                continue
            case ("lines", _, "retired" | "pinned") | ("archived",) if not was and not now:
                continue
            case ("lines", line, "retired" | "pinned" as switch):
                yield f"{_SWITCHES[switch][not now]} the line {named(line)}"
            case ("archived",):
                yield "goes into the archive" if now else "comes out of the archive"
            case ("lines", line, "text"):
                words = (quoted(text, _VALUE_CHARACTERS) if text else isolated(line) for text in (was, now))
                yield ("rewords the line {} as {}" if now else "takes the words {} from the line {}").format(*words)
            case ("ship",):
                yield f"ships {named(*now)} to everyone" if now else "stops shipping, and tests again"
            case ("control",):
                yield f"the control page is now {named(*now)}" if now else "no longer has a control page"
            case ("exclude",):
                yield from (f"leaves out {day}" for day in now or () if day not in (was or ()))
                yield from (f"counts {day} again" for day in was or () if day not in (now or ()))
            case ("watch", metric, "tolerance"):
                yield f"for {isolated(metric)}, {_transition(('tolerance',), was, now)}"
            case inner:
                yield _transition(inner, was, now)


def _text(pool: Document, line: str) -> str | None:
    text: str | None = pool.get("lines", {}).get(line, {}).get("text")
    return text


def _slots_by_line(pool: Document) -> dict[str, str | None]:
    slots = {line: name for name, slot in pool.get("slots", {}).items() for line in slot["lines"]}
    return slots | {line: None for line in pool.get("lines", {}) if line not in slots}


def _differences(key: Key, old: Any, new: Any) -> Iterator[tuple[Key, Any, Any]]:
    if isinstance(old, dict) or isinstance(new, dict):
        old, new = (each if isinstance(each, dict) else {} for each in (old, new))
        for name in {**new, **old}:
            yield from _differences((*key, name), old.get(name), new.get(name))
    elif old != new:
        yield key, old, new


def _transition(key: Key, was: Any, now: Any) -> str:
    """In the editor's words, or the file's for a setting that only the file has."""
    label = LABELS.get(dotted := ".".join(key))
    name, value = (quoted(label.name), label.value) if label else (dotted, partial(shown, key))
    if was is None or now is None:
        return f"{name} is set to {value(now)}" if was is None else f"{name} is no longer set (it was {value(was)})"
    return f"{name} changes from {value(was)} to {value(now)}"
