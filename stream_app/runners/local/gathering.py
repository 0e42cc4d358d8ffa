"""Lets small posts through to the engine together: waking it and committing cost as much as hundreds of events."""

import asyncio
import time

_LONGEST_SECONDS = 0.05


class Gathering:
    """`async with gathering:` waits until as many posts wait as were in hand at once since the last went through.

    So a lone sender never waits, and senders who each wait for their answer only until all are back.
    """

    def __init__(self) -> None:
        self._waiting: list[asyncio.Future[None]] = []
        self._in_hand = self._most_in_hand = 0
        self._timer: asyncio.TimerHandle | None = None
        self._last_let_through = 0.0

    async def __aenter__(self) -> None:
        self._in_hand += 1
        self._most_in_hand = max(self._most_in_hand, self._in_hand)
        loop = asyncio.get_running_loop()
        self._waiting.append(turn := loop.create_future())
        if len(self._waiting) >= self._most_in_hand:
            self._let_through()
        elif not self._timer:
            self._timer = loop.call_later(
                self._last_let_through + _LONGEST_SECONDS - time.monotonic(), self._let_through
            )
        try:
            await turn
        except asyncio.CancelledError:
            self._in_hand -= 1
            raise

    async def __aexit__(self, *error: object) -> None:
        self._in_hand -= 1

    def _let_through(self) -> None:
        if self._timer:
            self._timer.cancel()
        waiting, self._waiting, self._timer = self._waiting, [], None
        self._most_in_hand, self._last_let_through = self._in_hand, time.monotonic()
        for turn in waiting:
            if not turn.done():
                turn.set_result(None)
