"""Answers in JSON. An error is an object whose `error` is one sentence."""

import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
import orjson
from aiohttp import web
from xxhash import xxh3_64_hexdigest

from stream_app import limits
from stream_app.errors import InputError, StreamAppError
from stream_app.events.native import MALFORMED

T = TypeVar("T")

RETRY = {"Retry-After": "2"}
_PAGES = re.compile("/|/edit/.*")


class Refusal(Exception):
    """Raise it in any handler to answer with this status."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None, **more: object) -> None:
        self.status, self.message, self.headers, self._more = status, message, headers, more

    def reply(self, request: web.Request | None = None) -> web.Response:
        """A person who asked for one of our pages gets a page."""
        # A message may quote a header's bytes, which need not be UTF-8.
        error = self.message.encode(errors="replace").decode()
        if request and _PAGES.fullmatch(request.path) and "text/html" in request.headers.get("Accept", ""):
            from stream_app.web.dashboard.templating import refusal_page

            html = refusal_page(self.status, error, request.path.startswith("/edit/"), request.query.get("name", ""))
            return web.Response(text=html, status=self.status, headers=self.headers, content_type="text/html")
        return json_reply({"error": error, **self._more}, self.status, self.headers)


@contextmanager
def or_retry() -> Iterator[None]:
    """A fault of the runner's, as opposed to the caller's, becomes a 503."""
    try:
        yield
    except InputError:
        raise
    except StreamAppError as error:
        raise Refusal(503, str(error), RETRY) from None


async def read_body(request: web.Request) -> bytes:
    try:
        return await request.clone(client_max_size=limits.BODY_BYTES).read()
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(413, f"the body is over {limits.BODY_BYTES:,} bytes") from None


async def read_json(request: web.Request, kind: type[T], expected: str) -> T:
    try:
        return msgspec.json.decode(await read_body(request), type=kind)
    except MALFORMED as error:
        raise InputError(f"the body is not {expected}: {error}") from None


def json_reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    body = orjson.dumps(value, default=msgspec.to_builtins, option=orjson.OPT_APPEND_NEWLINE)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def entity_tag(content: bytes) -> str:
    """By content, since versions start again in a new data folder."""
    return xxh3_64_hexdigest(content)


def unless_known(request: web.Request, tag: str, response: web.Response) -> web.Response:
    """The response with its tag, or 304 if the caller has that already."""
    response.headers["ETag"] = f'"{tag}"'
    if any(known.value == tag for known in request.if_none_match or ()):
        kept = ("ETag", "Cache-Control", "Vary")
        return web.Response(
            status=304, headers={name: value for name, value in response.headers.items() if name in kept}
        )
    return response


class Document:
    """A body that many callers ask for, so it is zipped and tagged once."""

    def __init__(self, body: bytes, content_type: str, cache_control: str) -> None:
        self._body, self._zipped, self._tag = body, gzip.compress(body, 6, mtime=0), entity_tag(body)
        self._headers = {"Content-Type": content_type, "Cache-Control": cache_control, "Vary": "Accept-Encoding"}

    def reply(self, request: web.Request) -> web.Response:
        if "gzip" not in request.headers.get("Accept-Encoding", ""):
            return unless_known(request, self._tag, web.Response(body=self._body, headers=self._headers))
        zipped = web.Response(body=self._zipped, headers=self._headers | {"Content-Encoding": "gzip"})
        return unless_known(request, f"{self._tag}-gzip", zipped)
