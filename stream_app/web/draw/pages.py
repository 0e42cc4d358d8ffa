"""`GET /pools/<pool>/draw` gives one page, and `/policy` enough for a client to draw its own."""

import re

from aiohttp import web

from stream_app.errors import InputError
from stream_app.web.draw.samplers import Ready, Samplers, check_visitor
from stream_app.web.pools import POOL_PATH, pool_of
from stream_app.web.replies import json_reply
from stream_app.web.service import Service

_SEPARATOR = re.compile("[,|]")
_PARAMETERS = ("key", "visitor", "keep", "preview")


def routes(service: Service, samplers: Samplers) -> list[web.RouteDef]:
    async def draw(request: web.Request) -> web.Response:
        pool, query = pool_of(request), request.query
        ready = await samplers.of(pool)
        if not (visitor := query.get("visitor")):
            raise InputError("name the visitor, as in /draw?visitor=v1")
        check_visitor(visitor)
        declared = service.rules.pool(pool).context
        context = {name: query[name] for name in declared if name in query and name not in _PARAMETERS}
        context |= {name.removeprefix("context."): query[name] for name in query if name.startswith("context.")}
        eligible, preview = _lines(request, "eligible", ready), _lines(request, "preview", ready)
        return json_reply(ready.answer(visitor, context, eligible, query.get("keep"), preview))

    async def policy(request: web.Request) -> web.Response:
        return (await samplers.of(pool_of(request))).policy.reply(request)

    return [web.get(f"{POOL_PATH}/draw", draw), web.get(f"{POOL_PATH}/policy", policy)]


def _lines(request: web.Request, parameter: str, ready: Ready) -> list[str] | None:
    """An id may itself have a comma."""
    if parameter not in request.query:
        return None
    values = request.query.getall(parameter)
    return [line for value in values for line in ([value] if value in ready.lines else _SEPARATOR.split(value)) if line]
