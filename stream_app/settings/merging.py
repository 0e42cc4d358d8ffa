"""Arithmetic on documents that are shaped like the settings file."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Document = dict[str, Any]
Key = tuple[str, ...]


def patched(target: Any, patch: Any) -> Any:
    """A JSON merge patch (RFC 7386). Neither argument is changed."""
    if not isinstance(patch, Mapping):
        return patch
    result = dict(target) if isinstance(target, Mapping) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = patched(result.get(name), value)
    return result


def patch_between(before: Document, after: Document) -> Document:
    patch: Document = dict.fromkeys(name for name in before if name not in after)
    for name, value in after.items():
        if (old := before.get(name)) != value:
            patch[name] = patch_between(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return patch


def differing_keys(one: Any, other: Any, within: Key = ()) -> list[Key]:
    if isinstance(one, dict) and isinstance(other, dict):
        names = {**one, **other}
        return [key for name in names for key in differing_keys(one.get(name), other.get(name), (*within, name))]
    return [] if one == other else [within]


class Conflict(NamedTuple):
    key: Key
    edited: Any
    current: Any


class Merged(NamedTuple):
    document: Document
    """In a conflict, it has the edited value."""
    conflicts: list[Conflict]


def merge(bases: Sequence[Document], edited: Document, current: Document) -> Merged:
    """Makes in `current` the edits that led to `edited`: a three-way merge, with None for a missing key.

    With several `bases`, any of which it may have been edited from, an edit is what differs from them all.
    """
    conflicts: list[Conflict] = []

    def at(key: Key, olds: Sequence[Any], new: Any, now: Any) -> Any:
        if new in olds or new == now:
            return now
        if isinstance(now, dict) and (new is None or isinstance(new, dict)):
            values = {
                name: at((*key, name), _within(olds, name), (new or {}).get(name), now.get(name))
                for name in {**(new or {}), **now}
            }
            table = {name: value for name, value in values.items() if value is not None}
            return table if table or new is not None else None
        if _is_set(key) and isinstance(new, list) and isinstance(now, list) and any(old != now for old in olds):
            return _merge_sets([old if isinstance(old, list) else [] for old in olds], new, now)
        if now not in olds:
            conflicts.append(Conflict(key, new, now))
        return new

    return Merged(at((), bases, edited, current), conflicts)


def without_copies(
    bases: Sequence[Document], edited: Document, earlier: Sequence[Document], current: Document
) -> Document:
    """`edited`, less each edit that only copies what one of `earlier` had and `current` no longer has."""

    def at(olds: Sequence[Any], new: Any, pasts: Sequence[Any], now: Any) -> Any:
        if new in olds or new == now:
            return new
        if new in pasts:
            return olds[0]
        if not (isinstance(new, dict) and isinstance(now, dict)):
            return new
        values = {
            name: at(_within(olds, name), new.get(name), _within(pasts, name), now.get(name)) for name in {**new, **now}
        }
        return {name: value for name, value in values.items() if value is not None}

    result: Document = at(bases, edited, earlier, current)
    return result


def _within(tables: Sequence[Any], name: str) -> list[Any]:
    return [table.get(name) if isinstance(table, dict) else None for table in tables]


def _is_set(key: Key) -> bool:
    """Whether it is a list whose entries stand alone, so that two people may each add one."""
    return key == ("events", "ignore_users") or (key[0] != "events" and key[-1] in ("lines", "exclude"))


def _merge_sets(olds: Sequence[list[Any]], new: list[Any], now: list[Any]) -> list[Any]:
    kept = [each for each in now if each in new or not all(each in old for old in olds)]
    return kept + [each for each in new if each not in now and not any(each in old for old in olds)]
