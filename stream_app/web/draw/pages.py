"""`GET /pools/<pool>/draw` gives one page, and `/deck` enough for a client to draw its own."""

import asyncio
import re
from typing import NamedTuple

import orjson
from aiohttp import web

from stream_app.errors import InputError
from stream_app.web.draw.samplers import Ready, Samplers, check_visitor
from stream_app.web.pools import POOL_PATH, pool_of
from stream_app.web.replies import Document, json_reply
from stream_app.web.service import Service

_SEPARATOR = re.compile("[,|]")
_PARAMETERS = ("key", "visitor", "keep", "preview")
_DECKS_KEPT, _DECK_BYTES_KEPT = 1_024, 64 << 20


def routes(service: Service, samplers: Samplers) -> list[web.RouteDef]:
    decks = _Decks()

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

    async def deck(request: web.Request) -> web.Response:
        pool = pool_of(request)
        ready = await samplers.of(pool)
        return (await decks.of(pool, ready, _lines(request, "eligible", ready))).reply(request)

    return [web.get(f"{POOL_PATH}/draw", draw), web.get(f"{POOL_PATH}/deck", deck)]


def _lines(request: web.Request, parameter: str, ready: Ready) -> list[str] | None:
    """An id may itself have a comma."""
    if parameter not in request.query:
        return None
    values = request.query.getall(parameter)
    return [line for value in values for line in ([value] if value in ready.lines else _SEPARATOR.split(value)) if line]


class _Dealt(NamedTuple):
    ready: Ready
    document: Document


class _Decks:
    def __init__(self) -> None:
        self._dealt: dict[tuple[str, frozenset[str] | None], _Dealt] = {}
        # One at a time, so that callers who ask together share the work, and dealing takes one core at most.
        self._dealing = asyncio.Lock()

    async def of(self, pool: str, ready: Ready, eligible: list[str] | None) -> Document:
        key, dealt = (pool, None if eligible is None else frozenset(eligible)), self._dealt
        if key in dealt and dealt[key].ready is ready:
            return dealt[key].document
        async with self._dealing:
            if (found := dealt.pop(key, None)) is None or found.ready is not ready:
                found = _Dealt(ready, await asyncio.to_thread(_deal, ready, eligible))
            while len(dealt) >= _DECKS_KEPT or sum(each.document.size for each in dealt.values()) > _DECK_BYTES_KEPT:
                del dealt[next(iter(dealt))]
            dealt[key] = found
            return found.document


def _deal(ready: Ready, eligible: list[str] | None) -> Document:
    deck = ready.sampler.deck(eligible) | ready.warning(eligible)
    return Document(orjson.dumps(deck), "application/json", "no-cache")
