"""Who may call what: keys for callers, and for browsers, the site that the calling page came from."""

from collections.abc import Callable, Container
from functools import lru_cache

from aiohttp import HttpVersion11, web

from stream_app.changes.proposal import Author
from stream_app.settings.http import HttpSettings, is_loopback
from stream_app.settings.section import Secret
from stream_app.times import now_ms
from stream_app.web.callers import RIGHTS, Callers, Right
from stream_app.web.replies import Refusal
from stream_app.web.service import Refused

_OF_WRITE_KEY = RIGHTS["write"]
_PRIVILEGED = Right.CHANGE | Right.ERASE | Right.INSPECT
_OF_LISTED_SITES = Right.POST | Right.DRAW
_PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP")
_ORIGIN_CHARACTERS = 100
_FOR_ANY_SITE = {"Access-Control-Allow-Origin": "*"}
_DEEDS = {
    Right.POST: "post events",
    Right.DRAW: "draw pages",
    Right.READ: "read the results; ask to be made a reader",
    Right.CHANGE: "change the settings; ask to be made an editor",
    Right.ERASE: "erase people; an admin may",
    Right.INSPECT: "look people up; an admin may",
}


class Access:
    def __init__(
        self, http: HttpSettings, owner_key: Secret | None = None, sites: Callable[[], Container[str]] = tuple
    ) -> None:
        """`owner_key` is one that only those who can read the data folder know. They could change it anyway.
        `sites` gives the origins that the settings in force allow, besides those of `http`."""
        http.check_safe_to_listen()
        self._callers = Callers(http, owner_key)
        self._is_local = not http.has_readers
        """Then only this machine gets in, and it needs no key but the admin key, if there is one."""
        self._keyless = Right.PUBLIC | Right.PROBE
        if self._is_local:
            guarded = _PRIVILEGED if http.admin_key else Right.ERASE if http.erase_key else Right(0)
            self._keyless = ~guarded
        self._origins, self._sites = frozenset(http.origins), sites
        self.allows_changes = self._is_local or http.has_editors
        self.refused: dict[str, Refused] = {}

    def listed_origin(self, request: web.Request, right: Right) -> str | None:
        """The calling page's origin, if CORS is to let it read the answer."""
        if right is Right.PUBLIC:
            return "*"
        origin = request.headers.get("Origin")
        if origin is None or right not in _OF_LISTED_SITES:
            return None
        return "*" if "*" in self._origins else origin if origin in self._origins or origin in self._sites() else None

    def check_site(self, request: web.Request, right: Right) -> None:
        if right is Right.PUBLIC:
            return
        if self._is_local and (fault := _why_not_local(request, right in self._keyless & _PRIVILEGED)):
            self._count(request, right, "host")
            raise Refusal(403, fault, _FOR_ANY_SITE if right in _OF_LISTED_SITES else None)
        if _is_from_another_site(request) and not self.listed_origin(request, right):
            self._count(request, right, "origin")
            if right not in _OF_LISTED_SITES:
                raise Refusal(403, "a page of another site may not call this")
            # The page may read this much, or it could not tell a refusal from an outage.
            remedy = "allow it on the dashboard, or list it in events.sites or http.origins"
            raise Refusal(403, f"this site is not allowed; {remedy}", _FOR_ANY_SITE)

    def check_key(self, request: web.Request, right: Right) -> None:
        if self.allows(request, right):
            return
        self._count(request, right, "key")
        callers = self._callers.of(request)
        if known := next((each.author for each in callers if each.author.is_verified), None):
            raise Refusal(403, f"{known} may not {_DEEDS[right]}")
        can_draw = any(Right.DRAW in each.rights for each in callers)
        if right is Right.CHANGE:
            raise self._refusal_to_change(request, can_draw)
        if right is Right.ERASE:
            if can_draw:
                raise Refusal(403, "this key cannot erase people; use http.erase_key or http.admin_key")
            raise _key_needed("erase key or the admin", "Bearer")
        if right is Right.INSPECT:
            raise Refusal(403, "this needs http.admin_key") if callers else _key_needed("admin", "Bearer")
        if right is Right.READ:
            # Always 401, so that a browser that was given the wrong key asks again.
            raise _key_needed("read", _browser_challenge("read"))
        if self.allows(request, Right.READ):
            raise Refusal(403, "this key cannot post events; use the write key")
        raise _key_needed("write", "Bearer")

    def allows(self, request: web.Request, right: Right) -> bool:
        if right in self._keyless:
            return True
        if any(right in caller.rights for caller in self._callers.of(request)):
            return True
        # Addresses end up in logs and histories, so nothing can be read or changed with a key in one.
        in_address = self._callers.with_key(request.query.get("key", "").encode(errors="replace"))
        return any(right in each.rights & _OF_WRITE_KEY and not each.rights & _PRIVILEGED for each in in_address)

    def may_erase(self, request: web.Request) -> bool:
        """For a request that was let in to post events."""
        try:
            self.check_site(request, Right.ERASE)
        except Refusal:
            return False
        return self.allows(request, Right.ERASE)

    def author(self, request: web.Request, right: Right, claimed: str = "") -> Author:
        return self._callers.author(request, right, claimed or request.query.get("author", ""))

    def _refusal_to_change(self, request: web.Request, can_draw: bool) -> Refusal:
        if not self.allows_changes:
            return Refusal(403, "this service is read-only; start it with http.admin_key to allow changes")
        # A browser offers the read key unasked, and only a 401 makes it ask for another.
        is_bearer = request.headers.get("Authorization", "").lower().startswith("bearer ")
        if is_bearer and can_draw:
            return Refusal(403, "this key cannot change the settings; use the admin key")
        return _key_needed("admin", _browser_challenge("admin"))

    def _count(self, request: web.Request, right: Right, cause: str) -> None:
        """A page that is refused tells nobody, so the dashboard has to."""
        if right in _OF_WRITE_KEY:
            count = self.refused[cause].count if cause in self.refused else 0
            origin = request.headers.get("Origin", "")[:_ORIGIN_CHARACTERS].encode(errors="replace").decode()
            self.refused[cause] = Refused(count + 1, now_ms(), origin)


def _key_needed(name: str, challenge: str) -> Refusal:
    return Refusal(401, f"this needs the {name} key, as `Authorization: Bearer KEY`", {"WWW-Authenticate": challenge})


def _browser_challenge(name: str) -> str:
    return f'Basic realm="stream-app: your name, and the {name} key as the password"'


def _why_not_local(request: web.Request, is_keyless_change: bool) -> str | None:
    # A site can point its own name at 127.0.0.1, and its pages then count as ours in every other way.
    if not _names_this_machine(request.headers.get("Host", "localhost")):
        return "with no keys set, call this service as localhost or 127.0.0.1"
    if any(header in request.headers for header in _PROXY_HEADERS):
        return "this came through a proxy; set http.write_key and http.read_key before using one"
    # A proxy need not add a header. nginx then still shows by speaking HTTP/1.0, and any other by a page's origin.
    if is_keyless_change and (request.version < HttpVersion11 or _has_another_origin(request)):
        return "with no keys set, changes must come straight from this machine, and not from a proxy or another site"
    return None


@lru_cache(maxsize=16)
def _names_this_machine(host: str) -> bool:
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])


def _is_from_another_site(request: web.Request) -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        following_a_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        return site not in ("same-origin", "none") and not following_a_link
    # Browsers send no Sec-Fetch headers over plain HTTP to another machine.
    return _has_another_origin(request)


def _has_another_origin(request: web.Request) -> bool:
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("Host")
