"""`POST /events`"""

import asyncio
import gzip
import io
import logging
import zlib
from contextlib import suppress
from typing import cast, get_args

import orjson
from aiohttp import web

from stream_app import limits
from stream_app.errors import InputError, StreamAppError, nearest
from stream_app.events.bodies import is_broken_batch, split_body
from stream_app.settings.events import FormatName
from stream_app.stages.intake import Rejections
from stream_app.stages.messages import Forget
from stream_app.times import now_ms, parse_time
from stream_app.web.access import Access
from stream_app.web.forget import deletions_in, erase
from stream_app.web.replies import Refusal, json_reply
from stream_app.web.service import Service

_FORMATS = get_args(FormatName)
_GZIP = b"\x1f\x8b"
_SMALL_BYTES = 32 << 10
# Small requests have room of their own, so that bulk loads cannot shut a site's visitors out.
_BYTES_IN_HAND, _BYTES_IN_HAND_FOR_SMALL = 64 << 20, 96 << 20
_BYTES_PER_RECORD = 200
_BODY_SECONDS = 60
_REJECTIONS_LISTED = 1_000
_DETAIL_CHARACTERS = 300
_LONGEST_JOURNEY_MS = 10_000
_RETRY = {"Retry-After": "2"}

log = logging.getLogger(__name__)


def routes(service: Service, access: Access) -> list[web.RouteDef]:
    return [web.post("/events", _Door(service, access).post)]


class _Door:
    def __init__(self, service: Service, access: Access) -> None:
        self._service, self._access = service, access
        self._in_hand: dict[int, int] = {}
        """The bytes that each unanswered request holds in memory."""
        self._total = 0
        # What a zipped body will take is not known before it is unzipped.
        self._splitting = asyncio.Lock()

    async def post(self, request: web.Request) -> web.Response:
        format = _format_of(request)
        error_ms = _clock_error(request) if format == "native" else 0
        try:
            records = await self._records(request, format)
            self._hold(request, _BYTES_PER_RECORD * len(records))
            if error_ms:
                records = await asyncio.to_thread(_redated, records, error_ms)
            rejections = await self._accept(request, records, format)
        except InputError:
            raise
        except StreamAppError as error:
            # The cause is for whoever runs the service: it may name paths and hosts, and the write key is public.
            log.debug("Events were refused: %s", error)
            raise Refusal(503, "the events cannot be stored just now; send them again", _RETRY) from None
        finally:
            self._total -= self._in_hand.pop(id(request), 0)
        listed = [
            {"index": index, "reason": verdict.reason, "detail": verdict.detail[:_DETAIL_CHARACTERS]}
            for index, verdict in rejections[:_REJECTIONS_LISTED]
        ]
        counts = {"accepted": len(records) - len(rejections), "rejected": len(rejections)}
        return json_reply({**counts, "rejections": listed})

    async def _accept(self, request: web.Request, records: list[bytes], format: FormatName) -> Rejections:
        """Intake rejects the deletion requests that are not carried out here, so whoever runs the service sees them."""
        deletions = deletions_in(records) if format in ("segment", "rudderstack") else {}
        if deletions and self._access.may_erase(request):
            visitors = [each for people in deletions.values() for each in people.visitors]
            await erase(self._service, Forget(visitors, [each for some in deletions.values() for each in some.users]))
            places = [at for at in range(len(records)) if at not in deletions]
            rejections = await self._service.accept([records[at] for at in places], format) if places else []
            return [(places[at], verdict) for at, verdict in rejections]
        rejections = await self._service.accept(records, format) if records else []
        # A vendor shows a failed delivery, and reads no body.
        if deletions and len(deletions) == len(records):
            raise Refusal(403, "nobody was erased: send deletion requests with http.erase_key in a header")
        return rejections

    async def _records(self, request: web.Request, format: FormatName) -> list[bytes]:
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "x-gzip"):
            raise Refusal(415, "send the body as it is, or with gzip", {"Accept-Encoding": "gzip"})
        body = await self._body(request)
        # Some senders zip without saying so, and some proxies unzip and leave the header.
        if len(body) <= _SMALL_BYTES and not body.startswith(_GZIP):
            return _split(body, format)
        async with self._splitting:
            if body.startswith(_GZIP):
                body = await asyncio.to_thread(_unzip, body)
                self._hold(request, len(body))
            return await asyncio.to_thread(_split, body, format)

    async def _body(self, request: web.Request) -> bytes:
        _check_size(request.content_length or 0)
        if request.content.is_eof():
            body = request.content.read_nowait()
            self._hold(request, len(body))
            return body
        chunks, size = [], 0
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.content.iter_any():
                    _check_size(size := size + len(chunk))
                    self._hold(request, len(chunk))
                    chunks.append(chunk)
        except TimeoutError:
            raise Refusal(408, f"the body took over {_BODY_SECONDS} seconds to arrive") from None
        except (web.RequestPayloadError, ConnectionError):
            raise InputError("the body was cut short, so none of it was stored") from None
        return b"".join(chunks)

    def _hold(self, request: web.Request, size: int) -> None:
        held = self._in_hand.get(id(request), 0) + size
        if self._total + size > (_BYTES_IN_HAND_FOR_SMALL if held <= _SMALL_BYTES else _BYTES_IN_HAND):
            raise Refusal(503, "too many events are arriving at once; send these again", _RETRY)
        self._total += size
        self._in_hand[id(request)] = held


def _format_of(request: web.Request) -> FormatName:
    name = request.query.get("format", "native").lower()
    if name not in _FORMATS:
        raise InputError(f"there is no format {name[:40]!r}{nearest(name, _FORMATS) or f'; use one of {_FORMATS}'}")
    return cast(FormatName, name)


def _clock_error(request: web.Request) -> int:
    """How far ahead the sender's clock is. One that seems a little behind may be right, as the request took time."""
    if "sent_at" not in request.query:
        return 0
    error_ms = parse_time(request.query["sent_at"]) - now_ms()
    return 0 if -_LONGEST_JOURNEY_MS < error_ms < 0 else error_ms


def _redated(records: list[bytes], error_ms: int) -> list[bytes]:
    def redated(record: bytes) -> bytes:
        # Intake says what is wrong with a record that has no time to correct.
        with suppress(ValueError, TypeError, LookupError):
            event = orjson.loads(record)
            return orjson.dumps(event | {"time": parse_time(event["time"]) - error_ms})
        return record

    return list(map(redated, records))


def _check_size(size: int, state: str = "") -> None:
    if size > limits.BODY_BYTES:
        raise Refusal(413, f"the body is over {limits.BODY_BYTES:,} bytes{state}; send it in smaller batches")


def _unzip(body: bytes) -> bytes:
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limits.BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise InputError("the body starts as gzip, but is damaged or cut short, so none of it was stored") from None
    _check_size(len(body), " once unzipped")
    return body


def _split(body: bytes, format: FormatName) -> list[bytes]:
    if not body or body.isspace():
        raise InputError("the body is empty; send an event, an array of events or JSON lines")
    records = split_body(body, format, limits.EVENTS_PER_REQUEST)
    if len(records) > limits.EVENTS_PER_REQUEST:
        raise Refusal(413, f"the body has over {limits.EVENTS_PER_REQUEST:,} events; send it in smaller batches")
    if len(records) == 1 and is_broken_batch(records[0], format):
        raise InputError("the batch is not valid JSON, is cut short or is nested too deeply, so none of it was stored")
    return records
