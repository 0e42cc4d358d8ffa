"""The native event. Every format maps to it, and intake alone validates it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

Id = str | int
T = TypeVar("T")


class Event(msgspec.Struct, gc=False):
    type: str | None = None
    """Anything but impression, outcome or link is not ours: it is ignored, but still links its two ids."""
    id: Id | None = None
    time: str | int | float | None = None
    pool: Id | None = None
    visitor: Id | None = None
    lines: Sequence[Id] | None = None
    context: dict[str, Any] | None = None
    user: Id | None = None
    name: Id | None = None
    value: float | None = None
    holdout: bool | None = None
    user_agent: str | None = None


class Verdict(NamedTuple):
    fate: Literal["rejected", "excluded", "ignored"]
    reason: str
    """One of a fixed few, with none of the record's text, since reasons are counted and label metrics."""
    detail: str = ""


def dismissed(verdict: Verdict) -> Event:
    """Holds the place of a record whose fate is already known. No input can forge it, since `type` is not text."""
    return Event(verdict)  # type: ignore[arg-type]


def each_event(read: Callable[[T], Event], records: Iterable[T]) -> list[Event]:
    """Maps records to events at the speed of `map`. One that `read` fails on becomes a rejection."""
    events: list[Event] = []
    remaining = map(read, records)
    while True:
        try:
            events.extend(remaining)
        except msgspec.ValidationError as error:
            events.append(dismissed(Verdict("rejected", "a field has the wrong type", str(error))))
        except (msgspec.DecodeError, UnicodeError) as error:
            cause = "invalid UTF-8" if isinstance(error, UnicodeError) else "not JSON"
            events.append(dismissed(Verdict("rejected", cause, str(error))))
        except RecursionError:
            events.append(dismissed(Verdict("rejected", "nested too deeply")))
        else:
            return events


decode_native = msgspec.json.Decoder(Event).decode
