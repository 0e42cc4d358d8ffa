"""Runs the engine behind a front, and keeps the front up to date."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from stream_app.errors import StreamAppError
from stream_app.runners.local.address import Address, left_in
from stream_app.runners.local.engine import Engine
from stream_app.runners.local.link import Closed, Link, open_link, sendable
from stream_app.settings.load import Settings
from stream_app.settings.section import Secret
from stream_app.stages.messages import Report
from stream_app.web.reception import Post, Receipt, Reception

_REPORTS_AT_ONCE = 50
_HEALTH_SECONDS = 1
_CLOSING_SECONDS = 15


@asynccontextmanager
async def serving(
    engine: Engine, end: socket.socket, settings: Settings, folder: Path, ended: asyncio.Event
) -> AsyncIterator[str]:
    """Yields the URL of the front, which holds the other `end`. It sets `ended` if it cannot go on."""
    link = await open_link(end)
    back, key = _Back(engine, link), secrets.token_hex(32)
    linked, running = asyncio.create_task(link.serve(back)), None
    try:
        await back.publish(engine.every_report())
        url = await link.call("listen", settings.http, Secret(key), settings.notify)
        running, noting = asyncio.create_task(engine.run(back.publish)), asyncio.create_task(back.keep_noting())
        for task in (linked, running):
            task.add_done_callback(lambda _: ended.set())
        try:
            with left_in(folder, Address(url, key)):
                yield url
            with suppress(TimeoutError):
                await asyncio.wait_for(link.call("close"), _CLOSING_SECONDS)
        finally:
            noting.cancel()
    except Closed:
        raise StreamAppError("the process that answers HTTP has ended; nothing acknowledged is lost") from None
    finally:
        link.close()
        linked.cancel()
        if running:
            engine.stop()
            await running


class _Back:
    """The front calls `receive`, and those of the engine's methods that are named here."""

    def __init__(self, engine: Engine, front: Link) -> None:
        self._engine, self._front, self._reception = engine, front, Reception(engine)
        self.propose, self.forget = engine.propose, engine.forget
        self.recall, self.remember = engine.recall, engine.remember
        self.record, self.acts = engine.record, engine.acts
        self.held, self.trial_keys, self.trial_chunk = engine.held, engine.trial_keys, engine.trial_chunk
        self._version_sent = 0

    async def receive(self, posts: list[Post]) -> list[Receipt | BaseException]:
        outcomes = await asyncio.gather(*map(self._reception.receive, posts), return_exceptions=True)
        if any(isinstance(each, StreamAppError) for each in outcomes):
            # So that whoever is refused can find out why at once.
            await self._note_health()
        return [sendable(each, "receive") if isinstance(each, Exception) else each for each in outcomes]

    async def publish(self, reports: Sequence[Report]) -> None:
        """Returns once the front shows them, and the latest settings."""
        with suppress(Closed):
            if generations := [each for each in self._engine.history.generations if each.number > self._version_sent]:
                self._version_sent = generations[-1].number
                await self._front.call("adopt", generations)
            for start in range(0, len(reports), _REPORTS_AT_ONCE):
                await self._front.call("show", reports[start : start + _REPORTS_AT_ONCE])
        if reports:
            await self._note_health()

    async def keep_noting(self) -> None:
        while True:
            await self._note_health()
            await asyncio.sleep(_HEALTH_SECONDS)

    async def _note_health(self) -> None:
        with suppress(Closed):
            await self._front.call("note", self._engine.health())
