"""The dashboard: one page, served live at `/` or saved as a report."""

from functools import partial
from typing import NamedTuple
from unicodedata import normalize

from aiohttp import web

from stream_app import limits
from stream_app.web.overview import Overview
from stream_app.web.overview_cache import OverviewCache
from stream_app.web.service import Service


class Query(NamedTuple):
    pool: str = ""
    find: str = ""
    page: int = 1
    every_line: bool = False


def routes(service: Service) -> list[web.RouteDef]:
    cache = OverviewCache[tuple[int, bytes]](service)

    async def dashboard(request: web.Request) -> web.Response:
        pool, find, page = (
            normalize("NFC", request.query.get(name, "")[: 2 * limits.NAME_BYTES]) for name in ("pool", "find", "page")
        )
        query = Query(pool, find.strip(), int(page) if page.isdecimal() else 1, request.query.get("lines") == "all")
        status, body = await cache.answer(query, partial(_render, query))
        return web.Response(status=status, body=body, content_type="text/html", charset="utf-8")

    return [web.get("/", dashboard)]


def _render(query: Query, overview: Overview) -> tuple[int, bytes]:
    # Not at the top: Jinja would add to every worker's start, and here it loads off the event loop.
    from stream_app.web.dashboard.page import live_page

    return live_page(overview, query)
