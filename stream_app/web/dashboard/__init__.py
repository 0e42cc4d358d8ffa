"""The dashboard: one page, served live at `/` or saved as a report."""

import asyncio
from functools import cache
from types import ModuleType
from typing import NamedTuple

from aiohttp import web

from stream_app import limits
from stream_app.names import composed
from stream_app.settings.http import HttpSettings
from stream_app.settings.sites import with_scheme
from stream_app.web.access import Access
from stream_app.web.callers import Right
from stream_app.web.overview_cache import OverviewCache
from stream_app.web.service import Service


class Query(NamedTuple):
    pool: str = ""
    find: str = ""
    """Part of a pool's name."""
    page: int = 1
    every_line: bool = False
    search: str = ""
    """Part of a line's text or id."""
    line: str = ""
    """The id of a line that was linked to."""
    site: str = ""
    """The address of the page that shows the pool, for previews."""
    rows: str = ""
    """What the reader has on show, as `RowOrder` wrote it."""


class Addresses(NamedTuple):
    """What the snippet and the previews need to know of the service."""

    service: str = ""
    site: str = ""
    has_write_key: bool = False
    may_edit: bool = False
    """Whether this reader can save an address without being asked for another key."""


def routes(service: Service, http: HttpSettings, access: Access) -> list[web.RouteDef]:
    answers = OverviewCache[tuple[int, bytes]](service)
    site = next((origin for origin in http.origins if origin != "*"), "")

    async def dashboard(request: web.Request) -> web.Response:
        scheme = "https" if request.headers.get("X-Forwarded-Proto", request.scheme) == "https" else "http"
        may_edit = access.allows(request, Right.CHANGE)
        question = _query(request), Addresses(f"{scheme}://{request.host}", site, bool(http.write_key), may_edit)
        page = await asyncio.to_thread(_page_module)
        status, body = await answers.answer(question, lambda overview: page.live_page(overview, *question))
        return web.Response(status=status, body=body, content_type="text/html", charset="utf-8")

    return [web.get("/", dashboard)]


def _query(request: web.Request) -> Query:
    given = request.query
    pool, find, page, search, line = (
        composed(given.get(name, "")[: 2 * limits.NAME_BYTES]) for name in ("pool", "find", "page", "search", "line")
    )
    site = (typed := given.get("site", "").strip()) and with_scheme(typed)
    number = int(page) if page.isdecimal() else 1
    return Query(
        pool, find.strip(), number, given.get("lines") == "all", search.strip(), line, site, given.get("rows", "")
    )


@cache
def _page_module() -> ModuleType:
    """Jinja would add to every worker's start. Nor may loading it count as a page's cost, and delay the next one."""
    from stream_app.web.dashboard import page, templating

    templates = templating.environment(__package__)
    for name in templates.list_templates(["html"]):
        templates.get_template(name)
    return page
