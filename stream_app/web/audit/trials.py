"""`GET /trials` and `POST /explain`"""

import asyncio
import io
import logging
from codecs import BOM_UTF8

import msgspec
from aiohttp import web

from stream_app.changes.trail import Act
from stream_app.errors import StreamAppError
from stream_app.events.native import Id
from stream_app.names import composed
from stream_app.stages.ids import one_person
from stream_app.web.access import Access
from stream_app.web.audit.export import attachment, format_of
from stream_app.web.audit.trail import add_to_trail
from stream_app.web.callers import Right
from stream_app.web.connections import more_time
from stream_app.web.pools import snapshot_of
from stream_app.web.replies import json_reply, or_retry, read_json
from stream_app.web.service import Service
from stream_app.web.settings import latest_generation

log = logging.getLogger(__name__)


class _Person(msgspec.Struct, forbid_unknown_fields=True):
    visitor: Id | None = None
    user: Id | None = None


def export_route(service: Service, access: Access) -> web.RouteDef:
    async def trials(request: web.Request) -> web.StreamResponse:
        # Not at the top: Arrow would add to every worker's start.
        from stream_app.audit.trial_files import TrialWriter

        format, keeps_ids = format_of(request), service.rules.events.keep_ids
        if (pool := composed(request.query.get("pool", ""))) and pool not in latest_generation(service).removed:
            snapshot_of(service.board, pool)
        with_ids = keeps_ids and access.allows(request, Right.INSPECT)
        await add_to_trail(service, Act.trials(pool, with_ids, access.author(request, Right.READ)))
        response = web.StreamResponse(headers=attachment(f"{pool}-trials".lstrip("-"), format))
        response.headers["X-Ids"] = "given" if with_ids else "withheld" if keeps_ids else "not kept"
        written = io.BytesIO()
        written.write(BOM_UTF8 if format == "csv" else b"")

        async def send() -> None:
            await response.prepare(request)
            await response.write(written.getvalue())
            written.truncate(written.seek(0))

        with or_retry():
            try:
                with TrialWriter(written, format, with_ids, pool or None) as writer:
                    async for table in service.trials():
                        await asyncio.to_thread(writer.write, table)
                        await send()
                        more_time(request)
            except StreamAppError as error:
                if not (response.prepared and request.transport):
                    raise
                # Only a broken connection can now tell the caller that the file is not whole.
                log.error("An export of trials was cut short: %s", error)
                request.transport.abort()
                return response
        await send()
        return response

    return web.get("/trials", trials, allow_head=False)


def explain_route(service: Service, access: Access) -> web.RouteDef:
    # One at a time, since a worker restores whole shards for it.
    turn = asyncio.Lock()

    async def explain(request: web.Request) -> web.Response:
        from stream_app.audit.explaining import explain, theirs_among

        named = await read_json(request, _Person, 'like {"user": "u1"} or {"visitor": "v1"}')
        person, generation = one_person(named.visitor, named.user), latest_generation(service)
        await add_to_trail(service, Act.look_up(access.author(request, Right.INSPECT)))
        async with turn:
            with or_retry():
                held, kept = await service.held(*person, generation.rules.counts_accounts), []
                if generation.rules.events.keep_ids:
                    kept = [trial async for table in service.trials() for trial in theirs_among(table, held)]
            told = await asyncio.to_thread(explain, held, generation, service.health().now, kept)
        return json_reply(told)

    return web.post("/explain", explain)
