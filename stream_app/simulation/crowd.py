"""The people who come to the site. They sign up or come back, use the product or drift away, and change device."""

import heapq
import random
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from stream_app.client import Sampler
from stream_app.simulation.site import (
    AFTER_DAYS,
    DEVICES,
    OUTCOME,
    WINDOW_DAYS,
    chance_of_signing_up,
    chance_of_staying,
)

Event = dict[str, Any]

_COMING_BACK, _SECOND_DEVICE = 0.1, 0.3
_MINUTE_IN_DAYS = 1 / 1_440


class _Visit(NamedTuple):
    visitor: str
    device: str
    is_first: bool


class Crowd:
    def __init__(self, window_ms: int, seed: int | None = None) -> None:
        """People's stories are sped up or slowed down to fit the window."""
        self._day_ms, self._random = window_ms / WINDOW_DAYS, random.Random(seed)
        self._future: list[tuple[int, int, _Visit | Event]] = []
        self._order = count()

    def invite(self, visitors: int, start_ms: int, end_ms: int) -> None:
        """So many new visitors will come, evenly over this time."""
        for arrival in range(visitors):
            visit = _Visit(self._new_id(), self._random.choice(DEVICES), is_first=True)
            self._plan(start_ms + arrival * (end_ms - start_ms) // visitors, 0, visit)

    def events(self, sampler: Sampler, until_ms: int) -> Iterator[Event]:
        """All that happens before then, in order."""
        while self._future and self._future[0][0] < until_ms:
            time, _, happening = heapq.heappop(self._future)
            if isinstance(happening, _Visit):
                page = sampler.draw(happening.visitor, {"device": happening.device})
                if happening.is_first:
                    self._react(happening, page.lines, time)
                happening = page.impression(time)
            yield happening | {"time": time}

    def _react(self, visit: _Visit, lines: list[str], time: int) -> None:
        chance = self._random.random
        if chance() >= chance_of_signing_up(lines, visit.device):
            if chance() < _COMING_BACK:
                self._plan(time, 2 * WINDOW_DAYS * chance(), visit._replace(is_first=False))
            return
        user = self._new_id()
        self._plan(time, 3 * _MINUTE_IN_DAYS, {"type": "link", "visitor": visit.visitor, "user": user})
        active_days = self._active_days(stays=chance() < chance_of_staying(lines))
        for day in active_days:
            outcome = {"type": "outcome", "id": self._new_id(), "user": user, "name": OUTCOME}
            self._plan(time, day + 0.01 + 0.4 * chance(), outcome)
        if active_days and active_days[-1] and chance() < _SECOND_DEVICE:
            other = _Visit(self._new_id(), DEVICES[visit.device == DEVICES[0]], is_first=False)
            self._plan(time, active_days[-1], other)
            self._plan(
                time, active_days[-1] + _MINUTE_IN_DAYS, {"type": "link", "visitor": other.visitor, "user": user}
            )

    def _active_days(self, stays: bool) -> list[int]:
        """Those who do not stay look around as eagerly at first, and are gone within the first week."""
        gone = WINDOW_DAYS if stays else min(AFTER_DAYS, 1 + int(self._random.expovariate(0.4)))
        eagerness, sure_day = self._random.uniform(0.2, 0.7), self._random.randrange(AFTER_DAYS, WINDOW_DAYS)
        return [day for day in range(gone) if day == sure_day or self._random.random() < eagerness + 0.3 * (day == 0)]

    def _plan(self, time: int, days_later: float, happening: _Visit | Event) -> None:
        heapq.heappush(self._future, (time + int(days_later * self._day_ms), next(self._order), happening))

    def _new_id(self) -> str:
        return f"{self._random.getrandbits(64):016x}"
