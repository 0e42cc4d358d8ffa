"""What the settings say of any vendor's events: which are ours, and where their properties are."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, TypedDict

import msgspec

from stream_app.events.native import OTHER, Event, Id, split_lines
from stream_app.events.paths import RECORD, first_keys, getter
from stream_app.settings.events import several
from stream_app.settings.rules import Rules

_NAMES_REMEMBERED = 10_000
_LONGEST_NAME_REMEMBERED = 256


class _Page(msgspec.Struct, gc=False):
    pool: Id | None
    lines: list[Id] | None
    holdout: bool | None


class _Use(msgspec.Struct, gc=False):
    pool: Id | None
    value: float | None


def outcome_patterns(rules: Rules) -> tuple[str, ...]:
    """A name that some pool counts is an outcome too, without being listed twice."""
    in_pools = (name for pool in rules.every_pool for name in pool.outcomes or ())
    return tuple(dict.fromkeys((*several(rules.events.outcomes), *in_pools)))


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
        text = unicodedata.normalize("NFC", str(name)).strip()
        kind = "impression" if self._is_impression(text) else "outcome" if self._is_outcome(text) else OTHER
        if len(self) < _NAMES_REMEMBERED and len(text) <= _LONGEST_NAME_REMEMBERED:
            self[name] = kind
        return kind


class EventMapping:
    def __init__(self, rules: Rules) -> None:
        self.settings = events = rules.events
        self.types = _Types(rules)
        context = {variate: [variate, f"context.{variate}"] for pool in rules.every_pool for variate in pool.context}
        context |= {variate: [path] for variate, path in events.context.items()}
        self._context = [(variate, [getter(path) for path in paths]) for variate, paths in context.items()]
        self._pool, self._holdout, self._agent = getter(events.pool), getter(events.holdout), getter(events.user_agent)
        self._lines = [getter(path) for path in several(events.lines)]
        self._value = getter(events.value) if events.value else None
        self.paths = [events.pool, *several(events.lines), events.holdout, events.user_agent]
        self.paths += [*(path for paths in context.values() for path in paths), *filter(None, [events.value])]
        self._keys = {key for path in self.paths for key in first_keys(path)}
        self._needs_record = RECORD in self._keys

    def properties_type(self, own: dict[str, Any] | None = None) -> Any:
        """A type that decodes only the properties that the settings name, and the vendor's `own`."""
        return TypedDict("Properties", dict.fromkeys(self._keys, Any) | (own or {}), total=False)  # type: ignore[operator]

    def fill(
        self,
        event: Event,
        properties: dict[str, Any],
        record: bytes,
        whole: Callable[[bytes], Any] = msgspec.json.decode,
    ) -> Event:
        """Completes an impression or an outcome. `whole` decodes the record, for paths that start from it."""
        if self._needs_record:
            properties[RECORD] = whole(record)
        if event.type != "outcome":
            self._fill_impression(event, properties)
        if event.type != "impression":
            found = {"pool": self._pool(properties), "value": self._value(properties) if self._value else None}
            use = msgspec.convert(found, _Use, strict=False)
            event.pool, event.value = use.pool, use.value
        # A server that logs an event on a visitor's behalf passes the visitor's agent as a property.
        if type(agent := self._agent(properties)) is str:
            event.user_agent = agent
        return event

    def _fill_impression(self, event: Event, properties: dict[str, Any]) -> None:
        lines: list[Any] = []
        for get in self._lines:
            if (part := get(properties)) is not None:
                lines += part if type(part) is list else split_lines(part) if type(part) is str else [part]
        found = {"pool": self._pool(properties), "lines": lines or None, "holdout": self._holdout(properties)}
        page = msgspec.convert(found, _Page, strict=False)
        event.pool, event.lines, event.holdout = page.pool, page.lines, page.holdout
        if event.visitor is None and event.type:
            event.visitor = event.user
        if self._context:
            event.context = context = {}
            for variate, getters in self._context:
                for get in getters:
                    if (value := get(properties)) is not None:
                        context[variate] = value
                        break
