"""Who may call what: keys for callers, and for browsers, the site that the calling page came from."""

from base64 import b64decode
from collections.abc import Iterator
from enum import Flag, auto
from functools import lru_cache
from hmac import compare_digest

from aiohttp import web

from stream_app.settings.http import HttpSettings, is_loopback
from stream_app.web.replies import Refusal


class Right(Flag):
    PROBE = auto()
    POST = auto()
    DRAW = auto()
    READ = auto()


_OF_WRITE_KEY = Right.PROBE | Right.POST | Right.DRAW
_OF_READ_KEY = Right.PROBE | Right.READ | Right.DRAW
_OF_LISTED_SITES = Right.POST | Right.DRAW
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP")


class Access:
    def __init__(self, http: HttpSettings) -> None:
        http.check_safe_to_listen()
        keys = ((http.write_key, _OF_WRITE_KEY), (http.read_key, _OF_READ_KEY))
        self._keys = [(key.reveal().encode(), rights) for key, rights in keys if key]
        self._origins = frozenset(http.origins)

    def listed_origin(self, request: web.Request, right: Right) -> str | None:
        """The calling page's origin, if CORS is to let it read the answer."""
        origin = request.headers.get("Origin")
        if origin is None or right not in _OF_LISTED_SITES:
            return None
        return "*" if "*" in self._origins else origin if origin in self._origins else None

    def check_site(self, request: web.Request, right: Right) -> None:
        if not self._keys:
            _check_local(request)
        if _is_from_another_site(request) and not self.listed_origin(request, right):
            remedy = "; list its origin in http.origins" if right in _OF_LISTED_SITES else ""
            raise Refusal(403, f"a page of another site may not call this{remedy}")

    def check_key(self, request: web.Request, right: Right) -> None:
        if self.allows(request, right):
            return
        wanted = "the read key" if right is Right.READ else "the write key"
        if right is Right.READ:
            # Always 401, so that a browser that was given the wrong key asks again.
            challenge = 'Basic realm="stream-app: any user name, and the read key as the password"'
        elif self.allows(request, Right.READ):
            raise Refusal(403, "the read key cannot post events; use the write key")
        else:
            challenge = "Bearer"
        raise Refusal(401, f"this needs {wanted}, as `Authorization: Bearer KEY`", {"WWW-Authenticate": challenge})

    def allows(self, request: web.Request, right: Right) -> bool:
        if not self._keys or right is Right.PROBE:
            return True
        return any(
            right in rights and compare_digest(offered, key)
            for offered in _offered_keys(request, right)
            for key, rights in self._keys
        )


def _offered_keys(request: web.Request, right: Right) -> Iterator[bytes]:
    scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        yield credential.strip().encode(errors="replace")
    elif scheme.lower() == "basic":
        try:
            # People give a key as the password, and vendors' libraries as the user name.
            yield from b64decode(credential).split(b":", 1)
        except ValueError:
            return
    # Addresses end up in logs and histories, so nothing can be read with a key in one.
    if right is not Right.READ and "key" in request.query:
        yield request.query["key"].encode(errors="replace")


def _check_local(request: web.Request) -> None:
    """A site can point its own name at 127.0.0.1, and its pages then count as ours in every other way."""
    if not _names_this_machine(request.headers.get("Host", "localhost")):
        raise Refusal(403, "with no keys set, call this service as localhost or 127.0.0.1")
    if any(header in request.headers for header in _PROXY_HEADERS):
        raise Refusal(403, "this came through a proxy; set http.write_key and http.read_key before using one")


@lru_cache(maxsize=16)
def _names_this_machine(host: str) -> bool:
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])


def _is_from_another_site(request: web.Request) -> bool:
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        following_a_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        return site not in ("same-origin", "none") and not following_a_link
    # Browsers send no Sec-Fetch headers over plain HTTP to another machine.
    origin = headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != headers.get("Host")
