"""Looks at a service without holding it up: off its event loop, one job at a time, and with rests between."""

import asyncio
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from stream_app.web.overview import Overview
from stream_app.web.service import Service

T = TypeVar("T")

# An answer is reused for this many times the CPU time that it took, so watching takes a few per cent of a core at most.
_REST = 50
_LONGEST_REST_S = 30.0
_ANSWERS_KEPT = 32


class OverviewCache(Generic[T]):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._turn = asyncio.Lock()
        self._overview: tuple[float, Overview] | None = None
        self._answers: dict[Hashable, tuple[float, T]] = {}

    async def answer(self, question: Hashable, work: Callable[[Overview], T]) -> T:
        async with self._turn:
            now = time.monotonic()
            self._answers = {key: kept for key, kept in list(self._answers.items())[-_ANSWERS_KEPT:] if kept[0] > now}
            if question not in self._answers:
                if not self._overview or self._overview[0] <= now:
                    service = self._service
                    seen = service.rules, service.health(), service.board.copy(), service.history.entries()
                    self._overview = await asyncio.to_thread(_with_expiry, lambda: Overview.of(*seen))
                overview = self._overview[1]
                self._answers[question] = await asyncio.to_thread(_with_expiry, lambda: work(overview))
            return self._answers[question][1]


def _with_expiry(work: Callable[[], T]) -> tuple[float, T]:
    start = time.thread_time()
    result = work()
    return time.monotonic() + min(_REST * (time.thread_time() - start), _LONGEST_REST_S), result
