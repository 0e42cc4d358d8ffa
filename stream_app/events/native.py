"""The native event. Every format maps to it, and intake alone validates it."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

Id = str | int
Time = str | int | float
T = TypeVar("T")

OUR_TYPES = ("impression", "outcome", "link")
OTHER = "other"
"""The type of a vendor's event that is not ours."""
WRONG_TYPE = "a field has the wrong type"
MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError)
"""What decoding may raise."""
# A pair, or else a half. JSON that is held as text in other JSON has more backslashes.
_SURROGATES = re.compile(rb"(\\{1,8})ud(?:([89ab]\w\w\1ud[c-f]\w\w)|[89a-f]\w\w)", re.IGNORECASE)


class Event(msgspec.Struct, gc=False, omit_defaults=True):
    type: str | None = None
    """Anything but impression, outcome or link is not ours: it is ignored, but still links its two ids."""
    id: Id | None = None
    time: Time | None = None
    pool: Id | None = None
    visitor: Id | None = None
    lines: Sequence[Id] | None = None
    context: dict[str, Any] | None = None
    user: Id | None = None
    name: Id | None = None
    value: float | None = None
    holdout: bool | None = None
    user_agent: str | None = None
    links: bool = msgspec.field(default=True, name="$links")
    """False where the two ids are guesses at who this is: an outcome counts for both, but does not link them."""
    account: Id | None = None
    eligible: Sequence[Id] | None = None
    propensities: Any = None
    """For each of `lines`, the chance that the draw had of showing it. Junk here is no reason to lose the event."""
    overall: Any = None
    """Of a held-out page: whether the holdout is the one that all pools share."""
    either_way: bool = msgspec.field(default=False, name="$either_way")
    """True for a link that does not say which of its ids is the user. It also links them the other way round."""
    user_visits: bool = msgspec.field(default=False, name="$user_visits")
    """True for a link whose user's id may come as a visitor's in other events. It makes that visitor the user's too."""
    valued: bool = msgspec.field(default=False, name="$valued")
    """True once `[events] values` is applied, so that an event that `send` has translated is not negated twice."""
    only_watched: bool = msgspec.field(default=False, name="$only_watched")
    """True for a vendor's event that would be ignored if no metric watched it, and so is no part of a goal."""


class Verdict(NamedTuple):
    fate: Literal["rejected", "excluded", "ignored"]
    reason: str
    """One of a fixed few, with none of the record's text, since reasons are counted and label metrics."""
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail[:300]}" if self.detail else self.reason


FRAMED = Verdict(
    "rejected", "written with a schema registry", "it is Avro, Protobuf or JSON Schema; set kafka.schema_registry"
)


def dismissed(verdict: Verdict, name: Id | None = None) -> Event:
    """Holds the place of a record whose fate is already known. No input can forge it, since `type` is not text."""
    return Event(verdict, name=name)  # type: ignore[arg-type]


class Decoding(Sequence[Event]):
    """The events of some records. A slice is decoded when it is asked for, and not kept; any other use keeps all."""

    def __init__(self, records: Sequence[Any], decode: Callable[[Sequence[Any]], list[Event]]) -> None:
        self._records, self._decode = records, decode
        self._events: list[Event] | None = None

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, at: Any) -> Any:
        return self._decode(self._records[at]) if self._events is None and isinstance(at, slice) else self._all()[at]

    def __iter__(self) -> Iterator[Event]:
        return iter(self._all())

    def _all(self) -> list[Event]:
        if self._events is None:
            self._events = self._decode(self._records)
        return self._events


class Unusable(Exception):
    """Raised by a reader, with the reason and the detail of the record's rejection."""


def each_event(
    read: Callable[[T], Event], records: Iterable[T], rescue: Callable[[int], Event | None] | None = None
) -> list[Event]:
    """Maps records to events at the speed of `map`. One that `read` fails on becomes a rejection.

    `rescue` is given the index of a record that failed, and may find an event in it after all.
    """
    events: list[Event] = []
    remaining = map(read, records)
    while True:
        try:
            events.extend(remaining)
        except (msgspec.DecodeError, UnicodeError) as error:
            cause = "invalid UTF-8" if "UTF-8" in str(error).upper() else "not JSON"
            verdict = Verdict(
                "rejected", WRONG_TYPE if isinstance(error, msgspec.ValidationError) else cause, str(error)
            )
            events.append((rescue and rescue(len(events))) or dismissed(verdict))
        except RecursionError:
            events.append(dismissed(Verdict("rejected", "nested too deeply")))
        except Unusable as error:
            events.append(dismissed(Verdict("rejected", *error.args)))
        else:
            return events


def decode_all(
    read: Callable[[bytes], Event], records: Sequence[bytes], otherwise: Callable[[bytes], Event | None] | None = None
) -> list[Event]:
    """A browser that cuts a title in the middle of an emoji writes half a character, and files that are joined
    leave byte-order marks between their lines. Neither must cost the event."""

    def rescue(index: int) -> Event | None:
        record = records[index]
        if len(record) > 5 and record[0] < 2:
            return dismissed(FRAMED)
        whole = _SURROGATES.sub(
            lambda found: found[0] if found[2] else found[1] + b"ufffd", record.removeprefix(BOM_UTF8)
        )
        if whole != record:
            return decode_all(read, [whole], otherwise)[0]
        return otherwise(record) if otherwise else None

    return each_event(read, records, rescue)
