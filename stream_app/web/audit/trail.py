"""`GET /trail`, and how the other routes add to it."""

import asyncio

from aiohttp import web

from stream_app.changes.trail import Act, whole_trail
from stream_app.web.replies import json_reply, or_retry
from stream_app.web.service import Recorder, Service


def routes(service: Service) -> list[web.RouteDef]:
    async def trail(_: web.Request) -> web.Response:
        with or_retry():
            acts = whole_trail(await asyncio.to_thread(service.history.entries), await service.acts())
        return json_reply({"trail": acts})

    return [web.get("/trail", trail)]


async def add_to_trail(service: Recorder, act: Act) -> None:
    """Before the act itself, so that none is carried out without a trace."""
    with or_retry():
        await service.record(act)
    act.log()
