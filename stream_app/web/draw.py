"""`GET /pools/<pool>/draw`: the sampler, for callers that are not Python."""

import asyncio
import re
from typing import NamedTuple

import orjson
from aiohttp import web

from stream_app.client import Sampler
from stream_app.errors import InputError
from stream_app.web.pools import POOL_PATH, pool_of, snapshot_of
from stream_app.web.replies import json_reply
from stream_app.web.service import Service

_POOLS_KEPT = 1_024
_SEPARATOR = re.compile("[,|]")


class _Ready(NamedTuple):
    sampler: Sampler
    lines: frozenset[str]


def routes(service: Service) -> list[web.RouteDef]:
    prepared: dict[str, tuple[bytes, asyncio.Task[_Ready]]] = {}

    async def draw(request: web.Request) -> web.Response:
        pool, query = pool_of(request), request.query
        record = snapshot_of(service.board, pool, hint=False)
        if not (visitor := query.get("visitor")):
            raise InputError("name the visitor, as in /draw?visitor=v1")
        if pool not in prepared or prepared[pool][0] != record:
            prepared[pool] = record, asyncio.create_task(asyncio.to_thread(_prepare, record))
            if len(prepared) > _POOLS_KEPT:
                del prepared[next(iter(prepared))]
        sampler, lines = await asyncio.shield(prepared[pool][1])

        declared = service.rules.pool(pool).context
        context = {name: query[name] for name in declared if name in query and name not in ("key", "visitor")}
        context |= {name.removeprefix("context."): query[name] for name in query if name.startswith("context.")}
        eligible = _eligible(query.getall("eligible"), lines) if "eligible" in query else None
        page = sampler.draw(visitor, context, eligible)
        about = ("pool", "version", "holdout", "lines", "slots", "text", "properties")
        return json_reply({name: getattr(page, name) for name in about} | {"impression": page.impression()})

    return [web.get(f"{POOL_PATH}/draw", draw)]


def _prepare(record: bytes) -> _Ready:
    weights = orjson.loads(record)
    return _Ready(Sampler(weights), frozenset(line["id"] for line in weights["lines"]))


def _eligible(values: list[str], lines: frozenset[str]) -> list[str]:
    """An id may itself have a comma."""
    return [line for value in values for line in ([value] if value in lines else _SEPARATOR.split(value))]
