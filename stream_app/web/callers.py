"""Who is calling, and what they may do: by a shared key, by a named key, or on the word of a sign-on proxy."""

from base64 import b64decode
from collections.abc import Iterator
from enum import Flag, auto
from hmac import compare_digest
from typing import NamedTuple

from aiohttp import web

from stream_app.changes.proposal import AUTHOR_CHARACTERS, Author
from stream_app.names import printable
from stream_app.settings.http import HttpSettings, Role
from stream_app.settings.section import Secret


class Right(Flag):
    PUBLIC = auto()
    """The same for every service, so any caller and any site may have it."""
    PROBE = auto()
    POST = auto()
    DRAW = auto()
    READ = auto()
    CHANGE = auto()
    ERASE = auto()
    INSPECT = auto()
    """To see what is held of a person."""


RIGHTS: dict[Role, Right] = {
    "write": Right.POST | Right.DRAW,
    "erase": Right.POST | Right.ERASE,
    "read": Right.READ | Right.DRAW,
    "edit": Right.READ | Right.DRAW | Right.CHANGE,
    "admin": ~Right(0),
}


class Caller(NamedTuple):
    rights: Right
    author: Author


class Callers:
    def __init__(self, http: HttpSettings, owner_key: Secret | None) -> None:
        keys = [(key, Caller(RIGHTS[role], Author("", f"{role} key"))) for role, key in http.shared_keys.items()]
        keys += [(each.key, Caller(RIGHTS[each.role], Author(name, "named key"))) for name, each in http.keys.items()]
        keys += [(owner_key, Caller(RIGHTS["admin"], Author("", "data folder")))] if owner_key else []
        self._keys = [(key.reveal().encode(), caller) for key, caller in keys]
        self._http, self._proxy_key = http, http.proxy_key.reveal().encode() if http.proxy_key else b""

    def of(self, request: web.Request) -> list[Caller]:
        """Everyone whom its headers prove the caller to be, a person first."""
        offered = list(_keys_in_header(request))
        callers = [caller for key in offered for caller in self.with_key(key)]
        if self._proxy_key and any(compare_digest(key, self._proxy_key) for key in offered):
            callers[:0] = self._signed_in(request)
        return callers

    def with_key(self, offered: bytes) -> list[Caller]:
        return [caller for key, caller in self._keys if compare_digest(offered, key)]

    def author(self, request: web.Request, right: Right, claimed: str = "") -> Author:
        """A name that is known wins. Any other is a claim, which readers are shown, so it must not hold a key."""
        callers = self.of(request)
        if known := next((each.author for each in callers if each.author.is_verified), None):
            return known
        match list(_keys_in_header(request)):
            case [user, password] if self.with_key(password):
                claimed = claimed or user.decode(errors="replace")
        if any(key.decode() in claimed for key in (self._proxy_key, *(key for key, _ in self._keys)) if key):
            claimed = ""
        credential = next((each.author.credential for each in callers if right in each.rights), "no key")
        return Author(printable(claimed)[:AUTHOR_CHARACTERS], credential)

    def _signed_in(self, request: web.Request) -> list[Caller]:
        http, headers = self._http, request.headers
        # A proxy that adds its header to the browser's own has vouched for neither.
        users = headers.getall(http.proxy_user_header, [])
        if len(users) != 1 or not (user := users[0].strip()) or "," in user:
            return []
        groups = ",".join(headers.getall(http.proxy_groups_header, [])).split(",") if http.proxy_groups_header else []
        role = http.role_of(user, [group.strip() for group in groups])
        return [Caller(RIGHTS[role] if role else Right(0), Author(printable(user)[:AUTHOR_CHARACTERS], "sign-on"))]


def _keys_in_header(request: web.Request) -> Iterator[bytes]:
    if key := request.headers.get("X-API-Key"):
        yield key.encode(errors="replace")
    scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        yield credential.strip().encode(errors="replace")
    elif scheme.lower() == "basic":
        try:
            # People give a key as the password, and vendors' libraries as the user name.
            yield from b64decode(credential).split(b":", 1)
        except ValueError:
            return
