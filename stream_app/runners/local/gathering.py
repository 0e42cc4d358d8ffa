"""Passes small posts to the engine together: waking it and committing cost as much as hundreds of events."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from stream_app.runners.local.link import settle

_LONGEST_SECONDS = 0.05


class Gathering:
    """Posts wait until they are as many as were in hand at once since the last went through.

    So a lone sender never waits, and senders who each wait for their answer only until all are back.
    """

    def __init__(self, send: Callable[[list[Any]], asyncio.Future[Sequence[Any]]]) -> None:
        """`send` gives an answer or an error for each post."""
        self._send = send
        self._waiting: dict[asyncio.Future[Any], Any] = {}
        self._in_hand = self._most_in_hand = 0
        self._timer: asyncio.TimerHandle | None = None
        self._last_sent = 0.0

    def answer_to(self, post: Any) -> asyncio.Future[Any]:
        self._in_hand += 1
        self._most_in_hand = max(self._most_in_hand, self._in_hand)
        loop = asyncio.get_running_loop()
        self._waiting[answer := loop.create_future()] = post
        if len(self._waiting) >= self._most_in_hand:
            self._let_through()
        elif not self._timer:
            self._timer = loop.call_later(self._last_sent + _LONGEST_SECONDS - time.monotonic(), self._let_through)
        return answer

    def _let_through(self) -> None:
        if self._timer:
            self._timer.cancel()
        waiting, self._waiting, self._timer = self._waiting, {}, None
        self._most_in_hand, self._last_sent = self._in_hand, time.monotonic()
        self._send(list(waiting.values())).add_done_callback(partial(self._hand_out, list(waiting)))

    def _hand_out(self, answers: list[asyncio.Future[Any]], sent: asyncio.Future[Sequence[Any]]) -> None:
        self._in_hand -= len(answers)
        outcomes = [sent.exception()] * len(answers) if sent.exception() else sent.result()
        for answer, outcome in zip(answers, outcomes, strict=True):
            settle(answer, outcome)
