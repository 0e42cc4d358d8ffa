"""Tells a stream of events that has stopped from one that rests: at night, at the weekend, or between batches.

A silence is compared with the same hours of each earlier day. It is a stop only if even the quietest of them had more
events than chance could have withheld.
"""

from itertools import accumulate, count, pairwise, takewhile
from statistics import median
from typing import NamedTuple

from stream_app.stages.arrivals import HOURS_KEPT, Series
from stream_app.times import DAY, HOUR, MINUTE

# If so many bursts of events are expected, none comes with a probability of exp(-16).
_BURSTS = 16
_SHORTEST = 20 * MINUTE
_NIGHT_HOURS, _WEEKEND_HOURS = 6, 30
_LONGEST_NIGHT, _LONGEST_HOLIDAY = 18 * HOUR, 60 * HOUR
# A sender of daily batches would take weeks to miss enough bursts, so whole days are judged by their counts.
_WHOLE_DAY, _EVENTS_IN_A_DAY = 36 * HOUR, 50
_FORGOTTEN = 7 * DAY
_SIMILAR = 0.7
_STEP = 1.1
_MEDIAN_OF_CHI_SQUARED = 0.455


class Silence(NamedTuple):
    length_ms: int
    usual: int
    """How many events such a span has brought before. 0 if that is no longer known."""
    is_stop: bool
    """If not, it is unusual, but may be a first night, a first weekend or a holiday."""


def silence_of(events: Series, since: int, until: int, visits: Series | None = None) -> Silence | None:
    """`since` is when reading began. `visits` are what causes these events, so fewer of them explain a lull."""
    # History from files is read at no time.
    if not events.last:
        return None
    length, shortest = until - events.last, max(_SHORTEST, 3 * HOUR * events.busy_hours // events.busy_minutes)
    if length > _FORGOTTEN:
        return Silence(length, 0, True) if events.total >= _EVENTS_IN_A_DAY else None
    if length < shortest:
        return None
    past = _Past(events, since, until, visits)
    # A stop stays one through the next night or weekend, so it is enough that it ever was one.
    steps = takewhile(lambda each: each <= length, (round(shortest * _STEP**at) for at in count()))
    is_stop = any(past.judge(each)[1] for each in steps)
    usual = round(past.judge(length)[0])
    return Silence(length, usual, is_stop) if is_stop or usual else None


class _Past:
    """The hours up to a silence, and the visits during it."""

    def __init__(self, events: Series, since: int, until: int, visits: Series | None) -> None:
        self._last, self._is_first_batch = events.last, events.busy_hours == 1
        self._start = max(since, events.last - (HOURS_KEPT - 1) * HOUR)
        self._events = _Hours(events, self._start, until)
        self._visits = _Hours(visits or Series(), self._start, until)
        known = events.by_hour(self._start // HOUR, events.last // HOUR + 1)
        self._total, self._burst, self._pause_hours = sum(known), _burst_size(known), _longest_pause(known)

    def judge(self, length: int) -> tuple[float, bool]:
        """How many events a silence so long usually brings, or 0 if chance explains it; and whether it is a stop."""
        last, needed = self._last, _BURSTS * self._burst
        needed = min(needed, _EVENTS_IN_A_DAY) if length >= _WHOLE_DAY else needed
        may_be_weekend = is_weekend(last, last + length)
        if not (counts := self._on_earlier_days(length)):
            # No whole day has gone before, so all that is known is the rate so far, and a few events give none.
            usual = self._total * length / max(last - self._start, HOUR)
            if before := self._visits.between(self._start, last):
                usual = min(usual, self._total * self._visits.between(last, last + length) / before)
            is_long = length > (_WHOLE_DAY if self._is_first_batch else _LONGEST_NIGHT)
            return (usual, is_long and not may_be_weekend) if min(usual, self._total) >= needed else (0, False)
        if median(counts) < needed:
            return 0, False
        fewest = min(counts)
        if self._pause_hours >= _WEEKEND_HOURS and length > DAY:
            # What closes at the weekend may stay closed for a holiday beside it.
            fewest = min(fewest, *self._on_earlier_days(max(DAY, length - _LONGEST_HOLIDAY)) or [0])
        is_first_weekend = may_be_weekend and last - self._start < 8 * DAY
        return median(counts), fewest >= needed and not is_first_weekend

    def _on_earlier_days(self, length: int) -> list[float]:
        found, visited = [], self._visits.between(self._last, self._last + length)
        for days in range(-(-length // DAY), (self._last - self._start) // DAY + 1):
            start = self._last - days * DAY
            before = self._visits.between(start, start + length)
            # A day with clearly fewer visits, such as a Sunday, is no excuse for a silence on a busy one.
            if days % 7 and before < min(_SIMILAR * visited, visited - 3 * (visited + before) ** 0.5):
                continue
            found.append(self._events.about(start, start + length) * (min(1, visited / before) if before else 1))
        return found


class _Hours:
    def __init__(self, series: Series, start: int, end: int) -> None:
        self._start = start // HOUR * HOUR
        self._counts = series.by_hour(start // HOUR, end // HOUR + 2)
        self._so_far = [0, *accumulate(self._counts)]

    def between(self, start: int, end: int) -> float:
        return self._up_to(end) - self._up_to(start)

    def _up_to(self, time: int) -> float:
        """Events are taken to be spread evenly over their hour."""
        hour, part = divmod(max(0, time - self._start), HOUR)
        return self._so_far[hour] + self._counts[hour] * part / HOUR

    def about(self, start: int, end: int) -> float:
        """The least that the span may have had, given summer time and where in their hours a day begins and ends."""
        if end - start > _NIGHT_HOURS * HOUR:
            return self.between(start + 2 * HOUR, end - 2 * HOUR)
        return min(self.between(start + by, end + by) for by in (-HOUR, 0, HOUR))


def _burst_size(hours: list[int]) -> float:
    """Events come in sessions and batches. Their size is the variance of the counts over their mean."""
    steps = [(a - b) ** 2 / (a + b) for a, b in pairwise(hours[:-1]) if a + b]
    return max(1, median(steps) / _MEDIAN_OF_CHI_SQUARED) if steps else 1


def _longest_pause(hours: list[int]) -> int:
    return max(map(len, "".join("x" if each else "." for each in hours).split("x")))


def is_weekend(start: int, end: int) -> bool:
    """Whether the span is within a long weekend, in some time zone: from Friday noon to Tuesday, in UTC."""
    # The epoch was a Thursday.
    return end - start < 4 * DAY and (end - DAY - 12 * HOUR) % (7 * DAY) < 3 * DAY + 12 * HOUR
