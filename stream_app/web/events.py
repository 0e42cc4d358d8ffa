"""`POST /events`"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import cast, get_args

from aiohttp import web

from stream_app.errors import InputError, StreamAppError, nearest
from stream_app.settings.events import FormatName
from stream_app.times import parse_time, steady_ms
from stream_app.web.access import Access
from stream_app.web.callers import Right
from stream_app.web.reception import Post, Receipt, Room, SentAt, Share, check_size, may_hold_deletions
from stream_app.web.replies import RETRY, Refusal, json_reply

Receive = Callable[[Post], Awaitable[Receipt]]

_FORMATS = get_args(FormatName)
_BODY_SECONDS = 60

log = logging.getLogger(__name__)


def routes(receive: Receive, access: Access) -> list[web.RouteDef]:
    room = Room()

    async def post(request: web.Request) -> web.Response:
        format = _format_of(request)
        sent_at = _sent_at(request) if format == "native" else None
        try:
            with Share(room) as hold:
                chunks = await _chunks(request, hold)
                may_erase = may_hold_deletions(chunks, format) and access.may_erase(request)
                eraser = access.author(request, Right.ERASE) if may_erase else None
                return json_reply(await receive(Post(chunks, format, sent_at, eraser)))
        except InputError:
            raise
        except StreamAppError as error:
            # The cause is for whoever runs the service: it may name paths and hosts, and the write key is public.
            log.debug("Events were refused: %s", error)
            raise Refusal(503, "the events cannot be stored just now; send them again", RETRY) from None

    return [web.post("/events", post)]


async def _chunks(request: web.Request, hold: Callable[[int], None]) -> list[bytes]:
    if request.headers.get("Content-Encoding", "identity").lower() not in ("identity", "gzip", "x-gzip"):
        raise Refusal(415, "send the body as it is, or with gzip", {"Accept-Encoding": "gzip"})
    check_size(request.content_length or 0)
    if request.content.is_eof():
        hold(len(body := request.content.read_nowait()))
        return [body]
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.content.iter_any():
                check_size(size := size + len(chunk))
                hold(len(chunk))
                chunks.append(chunk)
    except TimeoutError:
        raise Refusal(408, f"the body took over {_BODY_SECONDS} seconds to arrive") from None
    except (web.RequestPayloadError, ConnectionError):
        raise InputError("the body was cut short, so none of it was stored") from None
    return chunks


def _format_of(request: web.Request) -> FormatName:
    name = request.query.get("format", "native").lower()
    if name not in _FORMATS:
        raise InputError(f"there is no format {name[:40]!r}{nearest(name, _FORMATS) or f'; use one of {_FORMATS}'}")
    return cast(FormatName, name)


def _sent_at(request: web.Request) -> SentAt | None:
    return SentAt(parse_time(request.query["sent_at"]), steady_ms()) if "sent_at" in request.query else None
