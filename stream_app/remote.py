"""The HTTP client for `serve` and for workers. It follows no redirect, so a key goes only where it was sent."""

from collections.abc import Callable, Mapping
from contextlib import closing
from email.message import Message
from http.client import HTTPConnection, HTTPException, HTTPSConnection, IncompleteRead
from typing import NamedTuple
from urllib.parse import urlsplit

import orjson

from stream_app.errors import InputError, StreamAppError

_WAIT_SECONDS, _PROBE_SECONDS = 120, 10
_PIECE_BYTES = 1 << 20

Sink = Callable[[bytes], object]


class Busy(StreamAppError):
    """It stored nothing, and asks for the same again."""


class Answer(NamedTuple):
    status: int
    headers: Message
    body: bytes


class Remote:
    def __init__(self, url: str, keys: Mapping[str, str] | None = None) -> None:
        """`keys` go by their names in `[http]`, such as "read_key"."""
        self._keys = keys or {}
        # The address is not quoted back: one that is refused may have a key in it.
        refusal = InputError("the service's address must be like http://127.0.0.1:6066, with no key in it")
        try:
            self._address = address = urlsplit(url if "://" in url else f"http://{url}")
            is_plain = address.hostname and address.port != 0 and not (address.query or "@" in address.netloc)
        except ValueError:
            raise refusal from None
        if address.scheme not in ("http", "https") or not is_plain:
            raise refusal
        self._path = address.path.rstrip("/").removesuffix("/events")
        self.url = f"{address.scheme}://{address.netloc}{self._path}"

    def runner(self) -> str | None:
        """Which command of ours answers there, if any does."""
        try:
            server = self._exchange("GET", "/health/live", None, {}, _PROBE_SECONDS).headers.get("Server", "")
        except StreamAppError:
            return None
        return server.removeprefix("stream-app ") if server.startswith("stream-app ") else None

    def call(self, path: str, body: bytes | None = None) -> bytes:
        """Posts `body` with the write key, or else gets with the read key."""
        if body is None:
            return self.request("GET", path).body
        return self.request("POST", path, body, key="write_key").body

    def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        key: str = "read_key",
        headers: Mapping[str, str] | None = None,
        seconds: float = _WAIT_SECONDS,
        sink: Sink | None = None,
    ) -> Answer:
        """Returns a success in JSON or a 304, and raises for anything else. A file goes to `sink`, piece by piece."""
        secret = self._keys.get(key) or self._keys.get("admin_key")
        authorization = {"Authorization": f"Bearer {secret}"} if secret else {}
        answer = self._exchange(method, path, body, {**authorization, **(headers or {})}, seconds, sink)
        status = answer.status
        if status in (204, 304) or (sink and _is_a_file(status, answer.headers)):
            return answer
        if not sink and status < 300 and "json" in answer.headers.get("Content-Type", ""):
            return answer
        try:
            cause = orjson.loads(answer.body)["error"]
        except (ValueError, LookupError, TypeError):
            cause = f"{self.url} answered {status}, and not as stream-app does"
        if status == 401:
            fault = "refused the key" if authorization else "needs a key"
            cause = f"{self.url} {fault}; set http.{key} or STREAM_APP_HTTP_{key.upper()} to its own"
        raise Busy(cause) if status in (429, 503) else InputError(cause)

    def _exchange(
        self,
        method: str,
        path: str,
        body: bytes | None,
        headers: dict[str, str],
        seconds: float,
        sink: Sink | None = None,
    ) -> Answer:
        kind = HTTPSConnection if self._address.scheme == "https" else HTTPConnection
        try:
            with closing(kind(self._address.netloc, timeout=seconds)) as connection:
                connection.request(method, self._path + path, body, headers)
                response = connection.getresponse()
                while sink and _is_a_file(response.status, response.headers) and (piece := response.read(_PIECE_BYTES)):
                    sink(piece)
                return Answer(response.status, response.headers, response.read())
        except IncompleteRead:
            raise StreamAppError(f"the answer from {self.url} was cut short; its log may say why") from None
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or str(error)[:200]
            raise StreamAppError(f"no answer from {self.url}: {cause}; check the address, and that it runs") from None


def _is_a_file(status: int, headers: Message) -> bool:
    return status == 200 and headers.get_content_disposition() == "attachment"
