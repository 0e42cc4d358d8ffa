"""Moments and durations, as whole milliseconds."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal, TypeVar

from stream_app.errors import InputError
from stream_app.names import plain

SECOND = 1_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# Times lie in 1970 to 2199 and durations within ten years, so their sums fit in 43 bits.
END_OF_TIME = 7_258_118_400_000
LONGEST_DURATION = 3_650 * DAY

Moment = str | int | float | date
DateOrder = Literal["dmy", "mdy"]
N = TypeVar("N")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?([dhms])")
_EPOCH_TEXT = re.compile(r"\d{9,}(\.\d*)?")
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: at for at, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(?P<second>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+"
    r"(?P<third>\d{1,4})"
    r"(?:(?:t|,? +(?:at )?)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?P<second_of_minute>:\d\d(?:[.,]\d+)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?)?"
    r" ?(?:z|utc|gmt)?(?:(?P<offset>[-+]\d\d(?::?\d\d)?)(?: [a-z]{3,5}| \([a-z ]+\))?)?",
    re.ASCII,
)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def steady_ms() -> int:
    return time.monotonic_ns() // 1_000_000


def parse_time(moment: Moment) -> int:
    """Epoch milliseconds of a date as text or a datetime (no zone means UTC), or of epoch s, ms or µs."""
    if isinstance(moment, str):
        moment = _read(moment.strip())
    elif isinstance(moment, date) and not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day, tzinfo=UTC)
    if isinstance(moment, datetime):
        ms: float = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)
    elif isinstance(moment, float) and moment < 1e11:
        # Through microseconds, since 0.001 has no exact float and cutting would lose a millisecond.
        ms = (moment * 1e6 + 0.5) // 1_000
    else:
        ms = epoch_ms(moment)
    if not 0 <= ms < END_OF_TIME:
        raise InputError(f"the time {moment} is outside the years 1970 to 2199")
    return int(ms)


def epoch_ms(epoch: N) -> N:
    """Of seconds (below 1e11), milliseconds (below 1e14) or microseconds. It has no branch, so arrays work too."""
    number: Any = epoch
    ms: N = number * (1 + 999 * (number < 1e11)) // (1 + 999 * (number >= 1e14))
    return ms


def _read(text: str) -> datetime | float:
    if _EPOCH_TEXT.fullmatch(text):
        return float(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text.upper())
    iso = iso_time(text, None)
    with suppress(ValueError):
        return datetime.fromisoformat(iso)
    raise InputError(f"{text[:40]!r} is not an ISO 8601 time, such as 2026-03-04T10:00:00Z")


def iso_time(text: str, order: DateOrder | None) -> str:
    """A date as people and programs spell it, in ISO 8601. Text that is no date at all is left as it is."""
    found = _MOMENT.fullmatch(plain(text).lower())
    if not found:
        return text
    first, second, third = found.group("first", "second", "third")
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third
    elif first in _MONTHS or (order == "mdy" and second.isdigit()):
        month, day, year = first, second, third
    elif second in _MONTHS or order == "dmy":
        day, month, year = first, second, third
    elif first.isdigit() and second.isdigit():
        # Even 13/03 is refused: learning from the second half of each month alone would be a quiet bias.
        raise InputError(
            f"{text!r} is not an ISO 8601 time, and its day and month could be in either order; "
            "for a file, pass --date-order dmy or --date-order mdy"
        )
    else:
        return text
    hour = int(found["hour"] or 0)
    if found["half"] and hour <= 12:
        hour = hour % 12 + 12 * (found["half"] == "p")
    clock = f"{hour:02}:{found['minute'] or '00'}{(found['second_of_minute'] or ':00').replace(',', '.')}"
    year = f"20{year}" if len(year) == 2 else year
    return f"{year}-{_MONTHS.get(month, month):0>2}-{day:0>2}T{clock}{found['offset'] or 'Z'}"


def format_time(ms: int) -> str:
    return (_EPOCH + timedelta(milliseconds=ms)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_duration(text: object) -> int:
    match = _DURATION.fullmatch(text) if isinstance(text, str) else None
    if not match:
        raise InputError(f'{text!r} is not a duration; write a number and s, m, h or d, such as "14d"')
    ms = float(match[1]) * _UNITS[match[2]]
    if ms > LONGEST_DURATION:
        raise InputError(f"{text!r} is over the longest duration, {format_duration(LONGEST_DURATION)}")
    return round(ms)


def format_duration(ms: int) -> str:
    whole = (f"{ms // size}{unit}" for unit, size in _UNITS.items() if ms and ms % size == 0)
    return next(whole, f"{ms / SECOND:g}s")
