"""Settings that no event answers to, which are most often misspelt."""

from collections.abc import Iterator

from stream_app.errors import nearest
from stream_app.events.mapping import EventMapping, event_name, listed_names, matcher, outcome_patterns
from stream_app.events.native import OTHER
from stream_app.files.events import Slice
from stream_app.names import loosely
from stream_app.settings.rules import Rules

_NAMES_KEPT = 500


class Unanswered:
    """Stops looking for each thing once it has been met, so it costs little when all is well."""

    def __init__(self, rules: Rules) -> None:
        self._events, self._types = rules.events, EventMapping(rules).types
        self._for_native = set(listed_names(rules))
        self._patterns = {pattern: matcher([pattern]) for pattern in outcome_patterns(rules)}
        self._value = rules.events.value
        self._lacks_accounts = rules.counts_accounts
        self._amounts: dict[str, float | None] = {}
        """For each name in `values` that has come, its first value that is not the default."""
        self._names: set[str] = set()
        self._reads_vendors = self._has_outcomes = False

    def note(self, piece: Slice) -> None:
        is_vendors, events = piece.format != "native", piece.events
        self._reads_vendors |= is_vendors
        if is_vendors or self._for_native:
            seen = {name: event_name(name) for name in {event.name for event in events} if name is not None}
            names = set(seen.values())
            self._patterns = {pattern: fits for pattern, fits in self._patterns.items() if not any(map(fits, names))}
            self._names.update(name[:200] for name in sorted(names)[: max(0, _NAMES_KEPT - len(self._names))])
            for written, name in seen.items():
                if name in self._events.values and self._amounts.get(name) is None:
                    amounts = (each.value for each in events if each.name == written and each.value not in (0, 1, -1))
                    self._amounts[name] = next(filter(None, amounts), None)
        if self._value and is_vendors:
            values = {
                each.value for each in events if (each.type or piece.implied_type) == "outcome" and not each.valued
            }
            self._has_outcomes |= bool(values)
            self._value = None if values - {None} else self._value
        self._lacks_accounts = self._lacks_accounts and all(event.account is None for event in events)

    def warnings(self) -> Iterator[str]:
        for pattern in self._patterns:
            if self._reads_vendors or pattern in self._for_native:
                yield f"no event is named {pattern!r}{nearest(pattern, self._names)}"
        if self._reads_vendors:
            yield from self._lookalikes()
        if self._value and self._has_outcomes:
            yield f"no outcome has the property {self._value!r} of events.value, so each is worth 1"
        for name, amount in self._amounts.items():
            (path, sign), is_refund = self._events.value_of(name), self._events.is_refund(name)
            if amount is None:
                worth = -1 if is_refund else 1
                yield f"no {name!r} has an amount in {path!r}, as events.values expects, so each is worth {worth}"
            elif is_refund and amount > 0:
                cause, remedy = ("negative already", f"--{path}") if sign < 0 else ("positive", f"-{path}")
                yield f'{name!r} adds to the reward, since its {path!r} is {cause}; write "{remedy}" in events.values'
        if self._lacks_accounts:
            remedy = "set events.account to its path" if self._reads_vendors else "give events an `account`"
            yield f'no event has an account, so with unit = "account" everyone still counts alone; {remedy}'

    def _lookalikes(self) -> Iterator[str]:
        ours = {loosely(name): name for name in sorted(self._names) if self._types[name] != OTHER}
        for name in sorted(self._names):
            if self._types[name] == OTHER and loosely(name) in ours:
                yield f"{name!r} is ignored, while {ours[loosely(name)]!r} counts; if they are the same, list both"
