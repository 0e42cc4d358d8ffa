"""The record of results: as JSON, and as a page to read or print."""

import asyncio
from collections.abc import Callable

import msgspec
from aiohttp import web

from stream_app.results import Results
from stream_app.web.service import Service

_DASHBOARD = "stream_app.web.dashboard"


def routes(service: Service) -> list[web.RouteDef]:
    turn = asyncio.Lock()

    async def written(write: Callable[[Results], bytes]) -> bytes:
        """It reads every pool's record, so it is done off the event loop, and for one caller at a time."""
        async with turn:
            board = service.board.copy()
            return await asyncio.to_thread(lambda: write(board.results()))

    async def as_json(request: web.Request) -> web.Response:
        return web.Response(body=await written(msgspec.json.encode), content_type="application/json")

    async def as_page(request: web.Request) -> web.Response:
        now = service.health().now
        body = await written(lambda results: results_page(results, now))
        return web.Response(body=body, content_type="text/html", charset="utf-8")

    return [web.get("/results", as_json), web.get("/results.html", as_page)]


def results_page(results: Results, now: int) -> bytes:
    # Not at the top: Jinja would add to every worker's start.
    from stream_app.web.dashboard.templating import STYLE, asset, environment
    from stream_app.wording.results import headlines, phase_report

    values = {"headlines": headlines(results), "phases": list(map(phase_report, results.phases)), "now": now}
    styles = [STYLE, asset(_DASHBOARD, "results.css")]
    return environment(_DASHBOARD).get_template("results.html").render(values, styles=styles).encode()
