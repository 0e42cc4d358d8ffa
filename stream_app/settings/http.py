"""Where to listen, and who may call: `[http]`."""

import re
from collections.abc import Collection
from ipaddress import ip_address
from typing import Literal

from stream_app.errors import SettingsError
from stream_app.names import name_fault
from stream_app.settings.section import Secret, Section
from stream_app.settings.sites import check_origin

_BIND = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})")
# No colon, so that a key can be either half of a Basic credential.
_KEY = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")
_HEADER = re.compile(r"[A-Za-z0-9_-]+")
_PEOPLE = re.compile(r"\*|\*@[^*@]+|[^*]+")

Role = Literal["write", "erase", "read", "edit", "admin"]


class NamedKey(Section, frozen=True):
    key: Secret
    role: Role


class HttpSettings(Section, frozen=True):
    bind: str = "127.0.0.1:6066"
    write_key: Secret | None = None
    """Posts events and draws pages, and nothing else, so it may sit in a web page."""
    read_key: Secret | None = None
    admin_key: Secret | None = None
    """Does everything."""
    erase_key: Secret | None = None
    """Posts events and erases people, for a vendor or a server that forwards deletion requests."""
    keys: dict[str, NamedKey] = {}
    """By the name that the trail shows."""
    proxy_key: Secret | None = None
    """The sign-on proxy sends this. Without it, the two headers below count for nothing."""
    proxy_user_header: str = "X-Forwarded-Email"
    proxy_groups_header: str = ""
    """It has no default, since a proxy that does not set a header passes on the browser's."""
    readers: tuple[str, ...] = ()
    """Each is an address, `*@domain`, `group:NAME`, or `*` for all whom the proxy signs in."""
    editors: tuple[str, ...] = ()
    admins: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    """The sites whose pages may post events and draw pages."""

    def __post_init__(self) -> None:
        if not (match := _BIND.fullmatch(self.bind)) or int(match[3]) >= 1 << 16:
            raise ValueError('`bind` must be host:port, such as "127.0.0.1:6066" or "[::1]:6066"')
        for name in self.keys:
            if fault := name_fault(name):
                raise ValueError(f"a name in `keys` {fault}")
        for name, key in self._every_key.items():
            if not _KEY.fullmatch(key):
                raise ValueError(f"`{name}` must be 16 or more letters and digits; `openssl rand -hex 16` makes one")
        # A client's `admin_key` may be its owner's named key, so only a server holds those against the others.
        if fault := _twins({name: key for name, key in self._every_key.items() if not name.startswith("keys.")}):
            raise ValueError(fault)
        for header in (self.proxy_user_header, *filter(None, [self.proxy_groups_header])):
            if not _HEADER.fullmatch(header):
                raise ValueError(f'{header!r} is not the name of a header, such as "X-Forwarded-Email"')
        for people in (*self.readers, *self.editors, *self.admins):
            if not _PEOPLE.fullmatch(people):
                raise ValueError(f'{people!r} is not an address, "*@example.com", "group:NAME" or "*"')
            if people.startswith("group:") and not self.proxy_groups_header:
                raise ValueError(f"{people!r} needs `proxy_groups_header`, the header in which the proxy lists groups")
        for origin in self.origins:
            if origin != "*":
                check_origin("origins", origin)

    @property
    def shared_keys(self) -> dict[Role, Secret]:
        keys: dict[Role, Secret | None] = {"write": self.write_key, "read": self.read_key, "admin": self.admin_key}
        keys["erase"] = self.erase_key
        return {role: key for role, key in keys.items() if key}

    @property
    def has_readers(self) -> bool:
        """If not, this machine reads without a key, and no other gets in."""
        return bool(self.read_key or self.keys or self.proxy_key)

    @property
    def has_editors(self) -> bool:
        roles = {each.role for each in self.keys.values()}
        return bool(self.admin_key or self.editors or self.admins or roles & {"edit", "admin"})

    def role_of(self, user: str, groups: Collection[str]) -> Role | None:
        """Of someone whom the proxy has signed in. Only ASCII's case is ignored, so that no look-alike matches."""
        address = user.encode(errors="replace").lower()
        names = {b"*", address, b"*@" + address.partition(b"@")[2]}

        def is_among(people: tuple[str, ...]) -> bool:
            return any(
                each.removeprefix("group:") in groups if each.startswith("group:") else each.encode().lower() in names
                for each in people
            )

        roles: dict[Role, tuple[str, ...]] = {"admin": self.admins, "edit": self.editors, "read": self.readers}
        return next((role for role, people in roles.items() if is_among(people)), None)

    @property
    def _every_key(self) -> dict[str, str]:
        keys = {f"{role}_key": key for role, key in self.shared_keys.items()}
        keys |= {"proxy_key": self.proxy_key} if self.proxy_key else {}
        keys |= {f"keys.{name}": each.key for name, each in self.keys.items()}
        return {name: key.reveal() for name, key in keys.items()}

    @property
    def host(self) -> str:
        return self.bind.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.bind.rpartition(":")[2])

    def url(self, port: int | None = None) -> str:
        """How this machine reaches the service."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{port or self.port}"

    def check_safe_to_listen(self) -> None:
        """Only a server checks this: a client may well hold one key and not the other."""
        if fault := _twins(self._every_key):
            raise SettingsError(f"http: {fault}")
        if bool(self.proxy_key) != bool(self.readers or self.editors or self.admins):
            raise SettingsError(
                "http.proxy_key goes with http.readers, http.editors or http.admins; set both or neither"
            )
        if self.has_readers and (self.write_key or any(each.role == "write" for each in self.keys.values())):
            return
        if self.keys or self.proxy_key:
            raise SettingsError("with http.keys or http.proxy_key, every caller needs a key, so set http.write_key too")
        if not is_loopback(self.host):
            cause = f"http.bind is {self.bind}, which other machines can reach"
        elif "*" in self.origins:
            cause = "http.origins lets every site in"
        elif self.write_key or self.read_key:
            cause = "one key alone would leave the other routes open"
        else:
            return
        raise SettingsError(
            f"{cause}, so set both http.write_key and http.read_key (or STREAM_APP_HTTP_WRITE_KEY and "
            "STREAM_APP_HTTP_READ_KEY); `openssl rand -hex 16` makes a key"
        )


def _twins(keys: dict[str, str]) -> str:
    names: dict[str, str] = {}
    for name, key in keys.items():
        if (twin := names.setdefault(key, name)) != name:
            return f"`{twin}` and `{name}` must differ, or whoever has the one has the other"
    return ""


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
