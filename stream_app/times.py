"""Moments and durations, as whole milliseconds."""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from stream_app.errors import InputError

SECOND = 1_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# Times lie in 1970 to 2199 and durations within ten years, so their sums fit in 43 bits.
END_OF_TIME = 7_258_118_400_000
LONGEST_DURATION = 3_650 * DAY

Moment = str | int | float | datetime
N = TypeVar("N")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?([dhms])")
_EPOCH_TEXT = re.compile(r"\d{9,}(\.\d*)?")


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def steady_ms() -> int:
    return time.monotonic_ns() // 1_000_000


def parse_time(moment: Moment) -> int:
    """Epoch milliseconds of ISO 8601 text or a datetime (no zone means UTC), or of epoch s, ms or µs."""
    if isinstance(moment, str):
        moment = _read(moment.strip())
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
    try:
        return datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    except ValueError:
        raise InputError(f"{text[:40]!r} is not an ISO 8601 time, such as 2026-03-04T10:00:00Z") from None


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
