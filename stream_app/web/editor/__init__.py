"""The pages under `/edit/`, with which people who have never seen the settings file run a test.

They are plain forms. Each says what to do, such as "retire this line", and that is done to the settings as they
are when it arrives. So two editors clash only if they touch the same thing, and then the second is told.
"""

import asyncio
from urllib.parse import urlencode

from aiohttp import web

from stream_app.names import composed
from stream_app.web.access import Access
from stream_app.web.callers import Right
from stream_app.web.editor.edits import as_challenge
from stream_app.web.editor.forms import Form
from stream_app.web.editor.saving import save
from stream_app.web.replies import or_retry, read_body
from stream_app.web.service import Service
from stream_app.web.settings import latest_generation

_PATH = "/edit/{page:new|pool|ship|next|site|history}"
_CATCH_UP_TRIES, _CATCH_UP_SECONDS = 30, 0.1


def routes(service: Service, access: Access) -> list[web.RouteDef]:
    async def show(request: web.Request) -> web.Response:
        saved = request.query.get("saved", "")[:18]
        # A load balancer may send the page after a change to a worker that has not heard of it yet.
        for _ in range(_CATCH_UP_TRIES):
            if not saved.isdecimal() or service.history.version >= int(saved):
                break
            await asyncio.sleep(_CATCH_UP_SECONDS)
        return await _page(service, request, Form())

    async def submit(request: web.Request) -> web.Response:
        form, page = Form.parse(await read_body(request)), request.match_info["page"]
        pool = form.text("name") if form.action == "create" else request.query.get("name", "")
        if form.action in ("add", "pin") and service.rules.pool(composed(pool)).ship:
            return await _page(service, request, as_challenge(form), "next")
        version = await save(service, pool, form, access.author(request, Right.CHANGE))
        if form.errors:
            return await _page(service, request, form)
        is_gone = pool not in service.rules.pools and (form.action == "remove" or not service.board.snapshot(pool))
        query = {"name": pool, "saved": version, "after": form.action, "subject": form.subject}
        if form.action != "edit":
            query["line"] = request.query.get("line", "")
        after = "history" if is_gone else page if page in ("history", "site") else "pool"
        address = f"{after}?{urlencode({name: value for name, value in query.items() if value})}"
        if form.action == "preview-at":
            address = f"../?{urlencode({'pool': pool})}#pool-0-lines"
        return web.Response(status=303, headers={"Location": address})

    return [web.get(_PATH, show), web.post(_PATH, submit)]


async def _page(service: Service, request: web.Request, form: Form, page: str = "") -> web.Response:
    # Not at the top: Jinja would add to every worker's start.
    from stream_app.web.editor.pages import Request, render

    asked = Request(page or request.match_info["page"], dict(request.query), form)
    with or_retry():
        acts = await service.acts() if asked.page == "history" else []
    seen = latest_generation(service), service.history, acts, service.board.copy(), service.health()
    status, html = await asyncio.to_thread(render, asked, *seen)
    return web.Response(status=status, body=html, content_type="text/html", charset="utf-8")
