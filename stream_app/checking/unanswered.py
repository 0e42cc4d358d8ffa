"""Settings that no event answers to, which are most often misspelt."""

from collections.abc import Iterator

from stream_app.errors import nearest
from stream_app.events.mapping import event_name, matcher, outcome_patterns
from stream_app.files.events import Slice
from stream_app.settings.rules import Rules

_NAMES_KEPT = 500


class Unanswered:
    """Looks at events only until every name and the value have been met, so it costs nothing when all is well."""

    def __init__(self, rules: Rules) -> None:
        self._in_pools = {name for pool in rules.every_pool for name in pool.outcomes or ()}
        self._patterns = {pattern: matcher([pattern]) for pattern in outcome_patterns(rules)}
        self._value = rules.events.value
        self._names: set[str] = set()
        self._reads_vendors = self._has_outcomes = False

    def note(self, piece: Slice) -> None:
        is_vendors = piece.format != "native"
        self._reads_vendors |= is_vendors
        if self._patterns if is_vendors else self._in_pools & self._patterns.keys():
            seen = {event.name for event in piece.events} - {None}
            names = {event_name(name) for name in seen}
            self._patterns = {pattern: fits for pattern, fits in self._patterns.items() if not any(map(fits, names))}
            self._names.update(name[:200] for name in sorted(names)[: max(0, _NAMES_KEPT - len(self._names))])
        if self._value and is_vendors:
            values = {event.value for event in piece.events if (event.type or piece.implied_type) == "outcome"}
            self._has_outcomes |= bool(values)
            self._value = None if values - {None} else self._value

    def warnings(self) -> Iterator[str]:
        for pattern in self._patterns:
            if self._reads_vendors or pattern in self._in_pools:
                yield f"no event is named {pattern!r}{nearest(pattern, self._names)}"
        if self._value and self._has_outcomes:
            yield f"no outcome has the property {self._value!r} of events.value, so each is worth 1"
