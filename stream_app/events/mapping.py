"""What the settings say of any vendor's events: which are ours, and where their properties are."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypedDict, TypeVar, cast

import msgspec

from stream_app.events.native import OTHER, WRONG_TYPE, Event, Id, Unusable, Verdict, dismissed
from stream_app.events.paths import RECORD, first_keys, follow
from stream_app.events.spellings import as_numbers, read_flag, read_lines
from stream_app.names import composed
from stream_app.settings.events import EventSettings, several
from stream_app.settings.rules import Rules

_NAMES_REMEMBERED = 10_000
_LONGEST_NAME_REMEMBERED = 256

T = TypeVar("T")
FindAccount = Callable[[Any, bytes], Id | None]
"""From an event's properties and its record."""
Fill = Callable[[Event, Any, bytes], Event]
"""Completes an impression or an outcome from its properties and, if a path starts from there, its whole record."""


class _Fields(msgspec.Struct, gc=False):
    pool: Id | None = None
    lines: list[Id] | None = None
    holdout: bool | None = None
    value: float | None = None
    eligible: list[Id] | None = None


def outcome_patterns(rules: Rules) -> tuple[str, ...]:
    """A name that is given a value, or that some pool counts or watches, is an outcome without being listed twice."""
    return tuple(dict.fromkeys((*several(rules.events.outcomes), *listed_names(rules))))


def listed_names(rules: Rules) -> list[str]:
    """The outcomes that the settings name for native events too."""
    return [*_counted(rules), *_watched(rules)]


def only_watched(rules: Rules) -> frozenset[str]:
    """Names that only `watch` or `[overall]` lists, which must not join a goal that counts every outcome."""
    is_goal = matcher([*several(rules.events.outcomes), *_counted(rules)])
    return frozenset(name for name in _watched(rules) if not is_goal(name))


def _counted(rules: Rules) -> list[str]:
    goals = (pool for pool in rules.every_pool if pool is not rules.overall)
    return [*rules.events.values, *(name for pool in goals for name in pool.outcomes or ())]


def _watched(rules: Rules) -> list[str]:
    metrics = [rules.overall, *(metric for pool in rules.every_pool for metric in pool.watch.values())]
    return [name for metric in metrics if metric for name in metric.outcomes or ()]


def event_name(name: object) -> str:
    """As the patterns are matched against it."""
    return composed(str(name)).strip()


def matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """Only `*` is special: real names have brackets, dots and question marks."""
    choices = []
    for pattern in patterns:
        first, *others = map(re.escape, composed(pattern).split("*"))
        # Atomic groups keep the time linear, however many stars there are.
        choices.append(
            first + "".join(f"(?>.*?{part})" for part in others[:-1]) + f".*{others[-1]}" if others else first
        )
    return re.compile("|".join(choices) or "(?!)", re.DOTALL).fullmatch


class _ByName(dict[Id | None, T]):
    """What an event's name implies, worked out once for each."""

    def __init__(self, of_name: Callable[[str], T], nameless: T) -> None:
        self._of_name, self[None] = of_name, nameless

    def __missing__(self, name: Id) -> T:
        found = self._of_name(text := event_name(name))
        if len(self) < _NAMES_REMEMBERED and len(text) <= _LONGEST_NAME_REMEMBERED:
            self[name] = found
        return found


class Values(_ByName[tuple[str, int] | None]):
    """The path and the sign that `[events] values` gives a name."""

    def __init__(self, events: EventSettings) -> None:
        self.listed = {name: events.value_of(name) for name in events.values}
        super().__init__(self.listed.get, None)


def signed(value: object, sign: int) -> float:
    """An outcome without a value is worth 1."""
    return sign * (1.0 if value is None else msgspec.convert(value, float, strict=False))


def id_in(found: object) -> Id | None:
    """Of several groups of one kind, the first."""
    if type(found) is str and found.startswith("["):
        found = follow("0", found)
    elif type(found) is list and found:
        found = found[0]
    elif type(found) is float and found.is_integer():
        found = int(found)
    return found if type(found) is str or type(found) is int else None


class EventMapping:
    def __init__(self, rules: Rules) -> None:
        self.settings = events = rules.events
        is_impression, is_outcome = matcher(several(events.impression)), matcher(outcome_patterns(rules))
        self.types = _ByName(
            lambda name: "impression" if is_impression(name) else "outcome" if is_outcome(name) else OTHER, OTHER
        )
        self._values, watched = Values(events), only_watched(rules)
        self._only_watched = _ByName(watched.__contains__, False) if watched else None
        self.contexts = {variate: variate for pool in rules.every_pool for variate in pool.context} | events.context
        self.value_paths = [*filter(None, [events.value]), *(path for path, _ in self._values.listed.values())]
        pages = [events.pool, *several(events.lines), *events.propensities_paths, events.holdout, events.eligible]
        self.paths = [
            *pages,
            *(["overall"] if rules.overall else []),
            *self.contexts.values(),
            *self.value_paths,
            events.user_agent,
            *filter(None, [events.account]),
        ]
        self._keys = {"context"} | {key for path in self.paths for key in first_keys(path)}

    def properties_type(self, own: dict[str, Any] | None = None) -> Any:
        """A type that decodes only the properties that the settings name, and the vendor's `own`."""
        return TypedDict("Properties", dict.fromkeys(self._keys, Any) | (own or {}), total=False)  # type: ignore[operator]

    def account_finder(self, whole: Callable[[bytes], Any] = msgspec.json.decode) -> FindAccount | None:
        """None unless the settings give a path. It is followed in every event, ours or not."""
        if (path := self.settings.account) is None:
            return None
        if path.startswith(f"{RECORD}."):
            return lambda properties, record: id_in(follow(path, {RECORD: whole(record)}))
        return lambda properties, record: id_in(follow(path, properties))

    def filler(self, whole: Callable[[bytes], Any] = msgspec.json.decode) -> Fill:
        """`whole` decodes a record, for the paths that start from it."""
        events, context_paths = self.settings, list(self.contexts.items())
        pool_path, holdout_path, value_path, agent_path = events.pool, events.holdout, events.value, events.user_agent
        eligible_path, values, watched = events.eligible, self._values if events.values else None, self._only_watched
        lines_path, *more_lines_paths = lines_paths = several(events.lines)
        propensities_path, *more_propensities_paths = propensities_paths = events.propensities_paths
        dotted = [path for path in self.paths if "." in path and path != events.account]
        needs_record = any(path.startswith(f"{RECORD}.") for path in dotted)
        as_properties = properties_reader(self.properties_type())

        def fill(event: Event, properties: Any, record: bytes) -> Event:
            if type(properties) is not dict:
                properties = as_properties(properties)
            if dotted:
                properties[RECORD] = whole(record) if needs_record else None
                properties |= {path: follow(path, properties) for path in dotted}
            try:
                get = properties.get
                event.pool = pool = get(pool_path)
                is_plain = pool is None or type(pool) is str
                if event.type != "impression":
                    if values is not None and (named := values[event.name]):
                        value = signed(get(named[0]), named[1])
                        event.valued = True
                    else:
                        value = get(value_path)
                    event.value = value
                    if watched is not None:
                        event.only_watched = watched[event.name]
                    is_plain = is_plain and (
                        value is None or type(value) is float or (type(value) is int and abs(value) < 1e18)
                    )
                if event.type != "outcome":
                    lines = get(lines_path)
                    if type(lines) is not list or more_lines_paths:
                        lines = _listed(map(get, lines_paths))
                    event.lines = lines
                    event.holdout = holdout = get(holdout_path)
                    if holdout:
                        event.overall = get("overall")
                    is_plain = is_plain and (holdout is None or type(holdout) is bool)
                    event.propensities = get(propensities_path)
                    if more_propensities_paths:
                        event.propensities = [each for path in propensities_paths for each in as_numbers(get(path))]
                    if eligible_path in properties:
                        event.eligible = eligible = _listed([properties[eligible_path]]) or None
                        lines = lines + (eligible or [])
                    for line in lines:
                        if type(line) is not str:
                            is_plain = False
                    if context_paths:
                        event.context = _context(properties, context_paths)
                # A server that logs an event on a visitor's behalf passes the visitor's agent as a property.
                if agent_path in properties and type(agent := properties[agent_path]) is str:
                    event.user_agent = agent
                return event if is_plain else _coerced(event)
            except Unusable as error:
                return dismissed(Verdict("rejected", *error.args), event.name)
            except msgspec.ValidationError as error:
                return dismissed(Verdict("rejected", WRONG_TYPE, str(error)), event.name)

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
        if type(part) is bool:
            # An on/off flag's two variants.
            lines.append(str(part).lower())
        elif part is not None and part != "":
            lines += read_lines(part) if type(part) is str else part if type(part) is list else [part]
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
    if isinstance(holdout := cast(object, event.holdout), str):
        event.holdout = read_flag(holdout) if holdout else None
    fields = msgspec.convert(event, _Fields, strict=False, from_attributes=True)
    event.pool, event.lines, event.eligible = fields.pool, fields.lines, fields.eligible
    event.holdout, event.value = fields.holdout, fields.value
    return event
