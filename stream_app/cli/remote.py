"""Calls the HTTP routes of `serve` or of a worker. It follows no redirect, so a key goes only where it was sent."""

from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.parse import urlsplit

import orjson

from stream_app.errors import InputError, StreamAppError
from stream_app.settings.http import HttpSettings

_WAIT_SECONDS, _PROBE_SECONDS = 120, 10


class Busy(StreamAppError):
    """It stored nothing, and asks for the same again."""


class Remote:
    def __init__(self, url: str, http: HttpSettings) -> None:
        self._http = http
        # The address is not quoted back: one that is refused may have a key in it.
        refusal = InputError("--url must be like http://127.0.0.1:6066; keys go in [http] or STREAM_APP_HTTP_*_KEY")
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
        """Which command of ours answers there, if it says."""
        try:
            server = self._exchange("/health/live", None, {}, _PROBE_SECONDS)[0].getheader("Server", "")
        except StreamAppError:
            return None
        return server.removeprefix("stream-app ") if server.startswith("stream-app ") else None

    def call(self, path: str, body: bytes | None = None) -> bytes:
        """Posts `body`, or else gets."""
        name, key = ("read_key", self._http.read_key) if body is None else ("write_key", self._http.write_key)
        headers = {"Authorization": f"Bearer {key.reveal()}"} if key else {}
        response, answer = self._exchange(path, body, headers, _WAIT_SECONDS)
        if response.status == 200 and "json" in response.getheader("Content-Type", ""):
            return answer
        if response.status == 401:
            fault = "refused the key" if key else "needs a key"
            raise InputError(f"{self.url} {fault}; set http.{name} or STREAM_APP_HTTP_{name.upper()} to its own")
        try:
            cause = orjson.loads(answer)["error"]
        except (ValueError, LookupError, TypeError):
            cause = f"{self.url} answered {response.status} {response.reason}, and not as stream-app does"
        raise (Busy if response.status in (429, 503) else InputError)(cause)

    def _exchange(
        self, path: str, body: bytes | None, headers: dict[str, str], seconds: int
    ) -> tuple[HTTPResponse, bytes]:
        kind = HTTPSConnection if self._address.scheme == "https" else HTTPConnection
        try:
            connection = kind(self._address.netloc, timeout=seconds)
            try:
                connection.request("GET" if body is None else "POST", self._path + path, body, headers)
                return (response := connection.getresponse()), response.read()
            finally:
                connection.close()
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or str(error)[:200]
            raise StreamAppError(f"no answer from {self.url}: {cause}; check the address, and that it runs") from None
