"""The closed loop: pages are drawn from the latest snapshot, and what comes of them makes the next."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, count
from typing import Any, NamedTuple

from stream_app.client import Sampler
from stream_app.runners.pipeline import Pipeline
from stream_app.simulation.crowd import Crowd
from stream_app.simulation.site import POOL, WINDOW_DAYS, settings
from stream_app.times import DAY, MINUTE


class SimulatedDay(NamedTuple):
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
        self._start, self._per_day, self._crowd = start_ms, visitors_per_day, Crowd(WINDOW_DAYS * DAY, seed)

    def days(self) -> Iterator[SimulatedDay]:
        """A day at a time, without end."""
        sampler = Sampler(self.pipeline.snapshot(POOL))
        for day in count(1):
            end = self._start + day * DAY
            self._crowd.invite(self._per_day, end - DAY, end)
            pages = []
            # Events arrive at the clock, so if all were fed at once, none would seem to have come since the morning.
            for until in (end - 50 * MINUTE, end):
                events = list(self._crowd.events(sampler, until))
                pages += [event["lines"] for event in events if event["type"] == "impression"]
                self.pipeline.feed(events)
                self.pipeline.advance(until)
            weights, shown = self.pipeline.snapshot(POOL), Counter(chain.from_iterable(pages))
            sampler.update(weights)
            yield SimulatedDay(
                day, end, {line["id"]: shown[line["id"]] / len(pages) for line in weights["lines"]}, weights
            )
