"""The HTTP server of every runner."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import replace
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from stream_app.errors import InputError, SettingsError
from stream_app.settings.http import HttpSettings
from stream_app.settings.notify import Notify
from stream_app.settings.section import Secret
from stream_app.web import dashboard, draw, editor, events, health, metrics, pools, results, settings, snippet
from stream_app.web.access import Access
from stream_app.web.audit import export, forget, trail, trials
from stream_app.web.callers import Right
from stream_app.web.connections import Connections, deadlines
from stream_app.web.draw.samplers import Samplers
from stream_app.web.reception import Reception
from stream_app.web.replies import Refusal
from stream_app.web.service import Health, Service, Store

_SHUTDOWN_SECONDS = 5
_BACKLOG = 1_024
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_READ_HEADERS = {**_HEADERS, "X-Frame-Options": "DENY", "Cross-Origin-Resource-Policy": "same-origin"}
_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Content-Encoding, If-None-Match, X-API-Key",
    "Access-Control-Allow-Private-Network": "true",
    "Access-Control-Max-Age": "7200",
}

log = logging.getLogger(__name__)
# Anyone can send a broken request, and aiohttp would log its bytes, keys and all, with a traceback.
log.addFilter(lambda line: not (line.exc_info and isinstance(line.exc_info[1], HttpProcessingError | ConnectionError)))


@asynccontextmanager
async def http_server(
    service: Service,
    http: HttpSettings,
    runner: str = "",
    owner_key: Secret | None = None,
    notify: Sequence[Notify] = (),
    *,
    receive: events.Receive | None = None,
    samplers: Samplers | None = None,
) -> AsyncIterator[str]:
    """Yields the URL that it listens on. On leaving, it answers the requests that it has begun.

    Without `receive`, posts are read in this process, and the service must be a `Store` too.
    """
    receive, samplers = receive or Reception(cast(Store, service)).receive, samplers or Samplers(service)
    access = Access(http, owner_key, lambda: service.rules.events.sites)
    service = cast(Service, _WithAccess(service, access, editable=access.allows_changes and runner != "demo"))
    application = _application(service, http, access, runner, receive, samplers)
    server = web.AppRunner(application, shutdown_timeout=_SHUTDOWN_SECONDS)
    await server.setup()
    connections = Connections(cast(web.Server, server.server), logger=log, access_log=None, auto_decompress=False)
    loop = asyncio.get_running_loop()
    try:
        try:
            listener = await loop.create_server(connections, http.host, http.port, backlog=_BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
            raise SettingsError(
                f"cannot listen on {http.bind}: {cause}; choose another address with http.bind or STREAM_APP_HTTP_BIND"
            ) from None
        with closing(listener), _notifying(service, notify):
            yield http.url(listener.sockets[0].getsockname()[1])
    finally:
        await server.cleanup()


@contextmanager
def _notifying(service: Service, targets: Sequence[Notify]) -> Iterator[None]:
    if not targets:
        yield
        return
    from stream_app.web.notify import Notifier

    task = asyncio.create_task(Notifier(service, targets).run())
    try:
        yield
    finally:
        task.cancel()


class _WithAccess:
    """The service, with what only the server knows added to its health."""

    def __init__(self, service: Service, access: Access, editable: bool) -> None:
        self._service, self._access, self._editable = service, access, editable

    def __getattr__(self, name: str) -> Any:
        return getattr(self._service, name)

    def health(self) -> Health:
        return replace(self._service.health(), refused=dict(self._access.refused), editable=self._editable)


def _application(
    service: Service, http: HttpSettings, access: Access, runner: str, receive: events.Receive, samplers: Samplers
) -> web.Application:
    by_right = {
        Right.PROBE: health.routes(service, access, runner),
        Right.PUBLIC: snippet.routes(),
        Right.POST: events.routes(receive, access),
        Right.ERASE: forget.routes(service, access),
        Right.INSPECT: [trials.explain_route(service, access)],
        Right.DRAW: draw.routes(service, samplers),
        Right.READ: [
            *pools.routes(service),
            *dashboard.routes(service, http, access),
            *results.routes(service),
            *trail.routes(service),
            export.route(service, access),
            trials.export_route(service, access),
            *metrics.routes(service),
            *settings.reading_routes(service, access),
        ],
        Right.CHANGE: [*settings.changing_routes(service, access), *editor.routes(service, access)],
    }
    application = web.Application(middlewares=[deadlines])
    for right, routes in by_right.items():
        for route in routes:
            handler = _guarded(route.handler, right, access)
            application.add_routes([web.route(route.method, route.path, handler, **route.kwargs)])
            if right in (Right.POST, Right.DRAW):
                application.router.add_options(route.path, handler)
    return application


def _guarded(handler: Handler, right: Right, access: Access) -> Handler:
    headers = _READ_HEADERS if right in (Right.READ, Right.CHANGE, Right.INSPECT) else _HEADERS

    async def guarded(request: web.Request) -> web.StreamResponse:
        response: web.StreamResponse
        try:
            access.check_site(request, right)
            if request.method == "OPTIONS":
                response = web.Response(status=204, headers=_PREFLIGHT_HEADERS)
            else:
                access.check_key(request, right)
                response = await handler(request)
        except Refusal as refusal:
            response = refusal.reply(request)
        except InputError as error:
            response = Refusal(400, str(error)).reply(request)
        for name, value in headers.items():
            response.headers.setdefault(name, value)
        if origin := access.listed_origin(request, right):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = "ETag, Retry-After"
        return response

    return guarded
