"""What the settings say of any vendor's events: which are ours, and where their properties are."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, TypedDict

import msgspec

from stream_app.events.native import OTHER, Event, Id, split_lines
from stream_app.events.paths import RECORD, first_keys, follow
from stream_app.settings.events import several
from stream_app.settings.rules import Rules

_NAMES_REMEMBERED = 10_000
_LONGEST_NAME_REMEMBERED = 256


Fill = Callable[[Event, Any, bytes], Event]
"""Completes an impression or an outcome from its properties and, if a path starts from there, its whole record."""


class _Fields(msgspec.Struct, gc=False):
    pool: Id | None = None
    lines: list[Id] | None = None
    holdout: bool | None = None
    value: float | None = None


def outcome_patterns(rules: Rules) -> tuple[str, ...]:
    """A name that some pool counts is an outcome too, without being listed twice."""
    in_pools = (name for pool in rules.every_pool for name in pool.outcomes or ())
    return tuple(dict.fromkeys((*several(rules.events.outcomes), *in_pools)))


def event_name(name: object) -> str:
    """As the patterns are matched against it."""
    return unicodedata.normalize("NFC", str(name)).strip()


def matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """Only `*` is special: real names have brackets, dots and question marks."""
    choices = []
    for pattern in patterns:
        first, *others = map(re.escape, unicodedata.normalize("NFC", pattern).split("*"))
        # Atomic groups keep the time linear, however many stars there are.
        choices.append(
            first + "".join(f"(?>.*?{part})" for part in others[:-1]) + f".*{others[-1]}" if others else first
        )
    return re.compile("|".join(choices) or "(?!)", re.DOTALL).fullmatch


class _Types(dict[Id | None, str]):
    """From a vendor's event name to our type."""

    def __init__(self, rules: Rules) -> None:
        self._is_impression = matcher(several(rules.events.impression))
        self._is_outcome = matcher(outcome_patterns(rules))
        self[None] = OTHER

    def __missing__(self, name: Id) -> str:
        text = event_name(name)
        kind = "impression" if self._is_impression(text) else "outcome" if self._is_outcome(text) else OTHER
        if len(self) < _NAMES_REMEMBERED and len(text) <= _LONGEST_NAME_REMEMBERED:
            self[name] = kind
        return kind


class EventMapping:
    def __init__(self, rules: Rules) -> None:
        self.settings = events = rules.events
        self.types = _Types(rules)
        self._context = {variate: variate for pool in rules.every_pool for variate in pool.context} | events.context
        self.variates = list(self._context)
        paths = [events.pool, *several(events.lines), events.holdout, events.value, events.user_agent]
        self.paths = [*filter(None, paths), *self._context.values()]
        self._keys = {"context"} | {key for path in self.paths for key in first_keys(path)}

    def properties_type(self, own: dict[str, Any] | None = None) -> Any:
        """A type that decodes only the properties that the settings name, and the vendor's `own`."""
        return TypedDict("Properties", dict.fromkeys(self._keys, Any) | (own or {}), total=False)  # type: ignore[operator]

    def filler(self, whole: Callable[[bytes], Any] = msgspec.json.decode) -> Fill:
        """`whole` decodes a record, for the paths that start from it."""
        events, context_paths, needs_record = self.settings, list(self._context.items()), RECORD in self._keys
        pool_path, holdout_path, value_path, agent_path = events.pool, events.holdout, events.value, events.user_agent
        lines_path, *more_lines_paths = lines_paths = several(events.lines)
        dotted = [path for path in self.paths if "." in path]
        as_properties = properties_reader(self.properties_type())

        def fill(event: Event, properties: Any, record: bytes) -> Event:
            if type(properties) is not dict:
                properties = as_properties(properties)
            if dotted:
                properties[RECORD] = whole(record) if needs_record else None
                properties |= {path: follow(path, properties) for path in dotted}
            get = properties.get
            event.pool = pool = get(pool_path)
            is_plain = pool is None or type(pool) is str
            if event.type != "impression":
                event.value = value = get(value_path)
                is_plain = is_plain and (
                    value is None or type(value) is float or (type(value) is int and abs(value) < 1e18)
                )
            if event.type != "outcome":
                lines = get(lines_path)
                if type(lines) is not list or more_lines_paths:
                    lines = _listed(map(get, lines_paths))
                event.lines = lines
                event.holdout = holdout = get(holdout_path)
                is_plain = is_plain and (holdout is None or type(holdout) is bool)
                for line in lines:
                    if type(line) is not str:
                        is_plain = False
                if event.visitor is None and event.type:
                    event.visitor = event.user
                if context_paths:
                    event.context = _context(properties, context_paths)
            # A server that logs an event on a visitor's behalf passes the visitor's agent as a property.
            if agent_path in properties and type(agent := properties[agent_path]) is str:
                event.user_agent = agent
            return event if is_plain else _coerced(event)

        return fill


def properties_reader(properties_type: Any) -> Callable[[Any], dict[str, Any]]:
    """For properties that are not an object: exports hold them as JSON text, and PHP writes an empty one as `[]`."""
    decode = msgspec.json.Decoder(properties_type | list[Any] | None, strict=False).decode

    def read(found: Any) -> dict[str, Any]:
        if found and type(found) is str:
            found = decode(found)
        return found if type(found) is dict else {}

    return read


def _listed(parts: Iterable[Any]) -> list[Any]:
    lines: list[Any] = []
    for part in parts:
        if part is not None and part != "":
            lines += split_lines(part) if type(part) is str else part if type(part) is list else [part]
    return lines


def _context(properties: dict[str, Any], paths: list[tuple[str, str]]) -> dict[str, Any]:
    """Each variate is a property of its own, or is in an object `context`, as in the native event."""
    context = {}
    for variate, path in paths:
        value = properties.get(path)
        context[variate] = follow(variate, properties.get("context")) if value is None else value
    return context


def _coerced(event: Event) -> Event:
    """Numbers and booleans may come as text. Anything else of the wrong type raises."""
    fields = msgspec.convert(event, _Fields, strict=False, from_attributes=True)
    event.pool, event.lines, event.holdout, event.value = fields.pool, fields.lines, fields.holdout, fields.value
    return event
