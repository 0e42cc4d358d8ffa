"""The process that answers HTTP. It holds a copy of what the engine has published, and nothing that could be lost.

Python runs one thread at a time, and cannot interrupt a call into C. So beside the engine, a draw would wait for every
long parse, sort or encoding.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from stream_app.changes.history import History
from stream_app.runners.local.engine import STUCK, STUCK_AFTER, Engine
from stream_app.runners.local.gathering import Gathering
from stream_app.runners.local.link import Link
from stream_app.runners.local.trials import decode_trials
from stream_app.settings.http import HttpSettings
from stream_app.settings.notify import Notify
from stream_app.settings.rules import Rules
from stream_app.settings.section import Secret
from stream_app.stages.generations import Generation
from stream_app.stages.messages import Report
from stream_app.stages.storage.table import Table
from stream_app.times import now_ms, steady_ms
from stream_app.web.board import Board
from stream_app.web.draw.samplers import Samplers
from stream_app.web.reception import Post, Receipt, is_zipped
from stream_app.web.server import http_server
from stream_app.web.service import Health

_GATHERED_BYTES = 8 << 10


class Front:
    """The `Service` of `serve`. The engine calls `note`, `adopt`, `show`, `listen` and `close`."""

    is_leader = True

    def __init__(self, engine: Link) -> None:
        self._engine, self._server = engine, AsyncExitStack()
        self.board, self.history, self.rules = Board(), History(), Rules({})
        self._send_posts = partial(engine.call, "receive")
        self._samplers, self._gathering = Samplers(self), Gathering(self._send_posts)
        self._health, self._last_heard = Health(), steady_ms()
        self.propose, self.forget = engine.to(Engine.propose), engine.to(Engine.forget)
        self.record, self.acts, self.held = engine.to(Engine.record), engine.to(Engine.acts), engine.to(Engine.held)
        self.recall, self.remember = engine.to(Engine.recall), engine.to(Engine.remember)

    def health(self) -> Health:
        if steady_ms() > self._last_heard + STUCK_AFTER:
            return replace(self._health, live=False, ready=False, reason=STUCK, now=now_ms())
        return replace(self._health, now=now_ms())

    def receive(self, post: Post) -> Awaitable[Receipt]:
        # Posts that go together are answered together, so one that must be unzipped first goes alone.
        is_quick = sum(map(len, post.chunks)) <= _GATHERED_BYTES and not is_zipped(b"".join(post.chunks))
        return (self._gathering if is_quick else Gathering(self._send_posts)).answer_to(post)

    async def trials(self) -> AsyncIterator[Table]:
        for key in await self._engine.call("trial_keys"):
            yield await asyncio.to_thread(decode_trials, await self._engine.call("trial_chunk", key))

    async def note(self, health: Health) -> None:
        self._health, self._last_heard = health, steady_ms()

    async def adopt(self, generations: Sequence[Generation]) -> None:
        self.rules = await asyncio.to_thread(lambda: generations[-1].in_force)
        for generation in generations:
            self.history.add(generation)

    async def show(self, reports: Sequence[Report]) -> None:
        for report in reports:
            await self._samplers.prepare_for(report)
            self.board.post(report)

    async def listen(self, http: HttpSettings, owner_key: Secret, notify: Sequence[Notify]) -> str:
        server = http_server(self, http, "serve", owner_key, notify, receive=self.receive, samplers=self._samplers)
        return await self._server.enter_async_context(server)

    async def close(self) -> None:
        """Answers the requests that it has begun."""
        await self._server.aclose()
