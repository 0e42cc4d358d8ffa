"""What each column of a table of events holds, by the table's format and the settings."""

from collections.abc import Sequence

import msgspec

from stream_app.errors import InputError, nearest
from stream_app.events.formats import FORMATS
from stream_app.events.mapping import EventMapping
from stream_app.events.paths import RECORD, first_keys
from stream_app.files.header import column_names, folded
from stream_app.settings.events import FormatName, several
from stream_app.settings.rules import Rules

_WHOLE_EVENT = "*."


class Columns:
    def __init__(self, format: FormatName, rules: Rules) -> None:
        known, mapping, events = FORMATS[format], EventMapping(rules), rules.events
        self.format, self._properties = format, known.properties
        self.times, self.ids = {*known.times}, {*known.ids, *map(self._column, filter(None, [events.account]))}
        self.values = set(map(self._column, mapping.value_paths))
        self.pool, self.lines = self._column(events.pool), list(map(self._column, several(events.lines)))
        self.contexts = set(map(self._column, mapping.contexts.values()))
        self.pools = set(rules.pools)
        paths = set(map(self._column, mapping.paths))
        if format == "native":
            self.pool, self.lines = "pool", ["lines"]
            self.values.add("value")
            self.contexts = paths = {f"context.{variate}" for variate in mapping.contexts}
        elif format == "json":
            name, id, time, visitor, user = map(self._column, msgspec.structs.astuple(events.json))
            self.times.add(time)
            self.ids |= {id, visitor, user}
            paths.add(name)
        fields = {*known.fields, *self.times, *self.ids, *self.values}
        # A warehouse gives each property a column of its own, beside the vendor's fields.
        inside = "context." if format == "native" else f"{known.properties}."
        flat = {name.removeprefix(inside): name for name in paths | fields if name.startswith(inside)}
        self._aliases = {name: field for name, field in flat.items() if name not in fields} | dict(known.aliases)
        self.expected = fields | {key for path in paths for key in first_keys(path)} | self._aliases.keys()
        if format == "posthog":
            self.expected |= {_WHOLE_EVENT + name for name in self.expected}

    def fit(self, names: Sequence[str]) -> int:
        """How many of these columns it knows."""
        return len(set(map(folded, names)) & set(map(folded, self.expected)))

    def fields_of(self, found: Sequence[str], file_name: str) -> list[str]:
        """The field that each column holds."""
        names = column_names(found, self.expected, file_name)
        if self.format == "posthog":
            names = _without_stars(names)
        if self.format == "native":
            _require_native_columns(names, file_name)
        fields = []
        for name in names:
            field = self._aliases.get(name, name if name in self.expected or not name.isupper() else name.lower())
            is_taken = field in names or field.partition(".")[0] in names
            fields.append(name if is_taken else field)
        return fields

    def _column(self, path: str) -> str:
        if path.startswith(f"{RECORD}.") or not self._properties:
            return path.removeprefix(f"{RECORD}.")
        return f"{self._properties}.{path}"


def _without_stars(names: list[str]) -> list[str]:
    """PostHog's CSV export has the whole event under `*`, beside the columns that were on the screen."""
    return [f"{name} (shown)" if _WHOLE_EVENT + name in names else name.removeprefix(_WHOLE_EVENT) for name in names]


def _require_native_columns(columns: Sequence[str], file_name: str) -> None:
    for choices in (("time",), ("visitor", "user", "account")):
        if not set(choices) & set(columns):
            found = ", ".join(repr(name[:30]) for name in columns[:12]) + (", ..." if len(columns) > 12 else "")
            hint = nearest(choices[0], columns) or "; for a vendor's export, pass --format"
            hint = "; pass --format posthog" if f"{_WHOLE_EVENT}event" in columns else hint
            raise InputError(f"{file_name} has no column {' or '.join(map(repr, choices[:2]))}, only {found}{hint}")
