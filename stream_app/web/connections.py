"""Closes connections that are idle or never finish a request, so that they cannot use up the process's files."""

import asyncio
import os
import time
from collections import OrderedDict
from typing import Any, cast

from aiohttp import web
from aiohttp.typedefs import Handler

FIRST_REQUEST_SECONDS = 10
# Longer than the 60 s for which load balancers keep an idle connection, so that they are the ones to close it.
NEXT_REQUEST_SECONDS = 75
ANSWER_SECONDS = 300
_MOST_CONNECTIONS = 50_000


class Connections:
    """The protocol factory of a listening socket. `options` are those of aiohttp's `RequestHandler`."""

    def __init__(self, server: web.Server, **options: Any) -> None:
        self._server, self._options = server, options
        files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
        # The rest is left for the data folder and for Kafka.
        self._room = min(files * 3 // 4, _MOST_CONNECTIONS) if files > 0 else _MOST_CONNECTIONS
        self.stalest_first: OrderedDict[_Connection, None] = OrderedDict()

    def __call__(self) -> web.RequestHandler:
        if len(self.stalest_first) >= self._room and (
            waiting := next((each for each in self.stalest_first if not each.is_being_answered), None)
        ):
            waiting.abort()
        return _Connection(self, self._server, loop=asyncio.get_running_loop(), **self._options)


@web.middleware
async def deadlines(request: web.Request, handler: Handler) -> web.StreamResponse:
    connection = cast(_Connection, request.protocol)
    connection.allow(ANSWER_SECONDS, request)
    try:
        return await handler(request)
    finally:
        connection.allow(NEXT_REQUEST_SECONDS)


def more_time(request: web.Request) -> None:
    """For a long answer that is making progress."""
    cast(_Connection, request.protocol).allow(ANSWER_SECONDS, request)


class _Connection(web.RequestHandler):
    """aiohttp's own keep-alive timer has one limit for everything, and none for a body or an answer that stalls."""

    def __init__(self, connections: Connections, server: web.Server, **options: Any) -> None:
        super().__init__(server, **options)
        self._open = connections.stalest_first
        self._answering: web.Request | None = None

    @property
    def is_being_answered(self) -> bool:
        return self._answering is not None and self._answering.content.is_eof()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._set_alarm(FIRST_REQUEST_SECONDS)
        self._open[self] = None
        super().connection_made(transport)

    def connection_lost(self, error: BaseException | None) -> None:
        self._forget()
        super().connection_lost(error)

    def allow(self, seconds: float, answering: web.Request | None = None) -> None:
        self._answering = answering
        if self in self._open:
            self._open.move_to_end(self)
            self._deadline = time.monotonic() + seconds
            # A new timer for each request is costly, so one that rings early is set again.
            if self._deadline < self._alarm_time:
                self._alarm.cancel()
                self._set_alarm(seconds)

    def _set_alarm(self, seconds: float) -> None:
        self._deadline = self._alarm_time = time.monotonic() + seconds
        self._alarm = asyncio.get_running_loop().call_later(seconds, self._ring)

    def _ring(self) -> None:
        if self._deadline > self._alarm_time:
            self._set_alarm(self._deadline - time.monotonic())
        else:
            self.abort()

    def abort(self) -> None:
        self._forget()
        self._socket.abort()

    def _forget(self) -> None:
        self._open.pop(self, None)
        self._alarm.cancel()
