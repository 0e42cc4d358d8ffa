"""Tells a stream of events that has stopped from one that rests: at night, at the weekend, or between batches.

A silence is compared with the same hours of each earlier day. It is a stop only if even the quietest of them had more
events than chance could have withheld.
"""

from itertools import pairwise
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
_MEDIAN_OF_CHI_SQUARED = 0.455


class Silence(NamedTuple):
    length_ms: int
    usual: int
    """How many events such a stretch has brought before. 0 if that is no longer known."""
    is_stop: bool
    """If not, it is unusual, but may be a first night, a first weekend or a holiday."""


def silence_of(events: Series, since: int, until: int, visits: Series | None = None) -> Silence | None:
    """`since` is when reading began. `visits` are what causes these events, so fewer of them explain a lull."""
    last, length = events.last, until - events.last
    # History from files is read at no time.
    if not last or length < max(_SHORTEST, 3 * HOUR * events.busy_hours // events.busy_minutes):
        return None
    if length > _FORGOTTEN:
        return Silence(length, 0, True) if events.total >= _EVENTS_IN_A_DAY else None
    start = max(since, last - (HOURS_KEPT - 1) * HOUR)
    past = _Hours(events, start, until)
    seen = _Hours(visits, start, until) if visits else None
    known = past.counts[: last // HOUR - start // HOUR + 1]
    needed = _BURSTS * _burst_size(known)
    needed = min(needed, _EVENTS_IN_A_DAY) if length >= _WHOLE_DAY else needed

    def expected(end: int) -> list[float]:
        """For the silence up to `end`, by each earlier day that it can be compared with."""
        found, visited = [], seen.between(last, end) if seen else 0
        for days in range(-(-(end - last) // DAY), (last - start) // DAY + 1):
            before = seen.between(last - days * DAY, end - days * DAY) if seen else 0
            # A day with clearly fewer visits, such as a Sunday, is no excuse for a silence on a busy one.
            if days % 7 and before < min(_SIMILAR * visited, visited - 3 * (visited + before) ** 0.5):
                continue
            count = past.about(last - days * DAY, end - days * DAY)
            found.append(count * min(1, visited / before) if before else count)
        return found

    pause_hours = _longest_pause(known)
    if not (counts := expected(until)):
        # No whole day has gone before, so all that is known is the rate so far.
        causes = seen.between(last, until) / (seen.between(start, last) or 1) if seen else None
        usual = sum(known) * min(length / max(last - start, HOUR), causes if causes is not None else 1e9)
        is_stop = length > (_LONGEST_NIGHT if events.busy_hours > 1 else _WHOLE_DAY) and not _may_be_weekend(
            last, until
        )
        return Silence(length, round(usual), is_stop) if usual >= needed else None
    if median(counts) < needed:
        return None
    fewest = min(counts)
    if pause_hours >= _WEEKEND_HOURS and length > DAY:
        # What closes at the weekend may stay closed for a holiday beside it.
        fewest = min(fewest, *expected(max(last + DAY, until - _LONGEST_HOLIDAY)) or [0])
    is_first_weekend = last - start < 8 * DAY and pause_hours >= _NIGHT_HOURS and _may_be_weekend(last, until)
    return Silence(length, round(median(counts)), fewest >= needed and not is_first_weekend)


class _Hours:
    def __init__(self, series: Series, start: int, end: int) -> None:
        self._start = start // HOUR * HOUR
        self.counts = series.by_hour(start // HOUR, end // HOUR + 1)

    def between(self, start: int, end: int) -> float:
        """Events are taken to be spread evenly over their hour."""
        start, end = max(0, start - self._start), end - self._start
        hours = range(start // HOUR, min(end // HOUR + 1, len(self.counts)))
        return sum(self.counts[at] * (min(end, (at + 1) * HOUR) - max(start, at * HOUR)) for at in hours) / HOUR

    def about(self, start: int, end: int) -> float:
        """The least that the stretch may have had, given summer time and where in their hours a day begins and ends."""
        if end - start > _NIGHT_HOURS * HOUR:
            return self.between(start + 2 * HOUR, end - 2 * HOUR)
        return min(self.between(start + by, end + by) for by in (-HOUR, 0, HOUR))


def _burst_size(hours: list[int]) -> float:
    """Events come in sessions and batches. Their size is the variance of the counts over their mean."""
    steps = [(a - b) ** 2 / (a + b) for a, b in pairwise(hours[:-1]) if a + b]
    return max(1, median(steps) / _MEDIAN_OF_CHI_SQUARED) if steps else 1


def _longest_pause(hours: list[int]) -> int:
    return max(map(len, "".join("x" if count else "." for count in hours).split("x")))


def _may_be_weekend(start: int, end: int) -> bool:
    """Whether the stretch is within a long weekend, in some time zone: from Friday noon to Tuesday, in UTC."""
    # The epoch was a Thursday.
    return end - start < 4 * DAY and (end - DAY - 12 * HOUR) % (7 * DAY) < 3 * DAY + 12 * HOUR
