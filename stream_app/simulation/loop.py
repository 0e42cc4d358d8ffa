"""The closed loop: pages are drawn from the latest snapshot, and what comes of them makes the next."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from stream_app.client import Sampler
from stream_app.runners.pipeline import Pipeline
from stream_app.simulation.visitors import POOL, WINDOW_DAYS, Visitors, settings
from stream_app.times import DAY, MINUTE, parse_time


class Round(NamedTuple):
    day: int
    """From 1."""
    time: int
    """The end of that day, to which the pipeline's clock has been moved."""
    shares: dict[str, float]
    """The part of that day's pages that had each line."""
    weights: dict[str, Any]


class Simulation:
    def __init__(self, start_ms: int, visitors_per_day: int, seed: int) -> None:
        self.settings = settings()
        self.pipeline = Pipeline(self.settings)
        self.pipeline.advance(start_ms)
        self._start, self._per_day, self._visitors = start_ms, visitors_per_day, Visitors(seed)

    def rounds(self) -> Iterator[Round]:
        """A day at a time, without end."""
        sampler = Sampler(self.pipeline.snapshot(POOL))
        events_by_day: dict[int, list[dict[str, Any]]] = defaultdict(list)
        for day in count():
            shown: Counter[str] = Counter()
            for arrival in range(self._per_day):
                now = self._start + day * DAY + arrival * DAY // self._per_day
                impression = sampler.draw(*self._visitors.arrive()).impression(now)
                shown.update(impression["lines"])
                events_by_day[day].append(impression)
                for outcome in self._visitors.outcomes(impression, now, WINDOW_DAYS * DAY):
                    events_by_day[(outcome["time"] - self._start) // DAY].append(outcome)
            end = self._start + (day + 1) * DAY
            self._deliver(events_by_day.pop(day), end)
            weights = self.pipeline.snapshot(POOL)
            sampler.update(weights)
            shares = {line["id"]: shown[line["id"]] / self._per_day for line in weights["lines"]}
            yield Round(day + 1, end, shares, weights)

    def _deliver(self, events: list[dict[str, Any]], end: int) -> None:
        """Events arrive at the clock, so if all were fed at once, none would seem to have come since the morning."""
        late = end - 50 * MINUTE
        times = [parse_time(event["time"]) for event in events]
        self.pipeline.feed(event for event, time in zip(events, times, strict=True) if time < late)
        self.pipeline.advance(late)
        self.pipeline.feed(event for event, time in zip(events, times, strict=True) if time >= late)
        self.pipeline.advance(end)
