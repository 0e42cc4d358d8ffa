"""Where to listen, and who may call: `[http]`."""

import re
from ipaddress import ip_address

from stream_app.errors import SettingsError
from stream_app.settings.section import Secret, Section

_BIND = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(:\d{1,5})?")
_DEFAULT_PORT = re.compile(r"http://.*:80|https://.*:443")
# No colon, so that a key can be either half of a Basic credential.
_KEY = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")


class HttpSettings(Section, frozen=True):
    bind: str = "127.0.0.1:6066"
    write_key: Secret | None = None
    """Posts events and draws pages, and nothing else, so it may sit in a web page."""
    read_key: Secret | None = None
    admin_key: Secret | None = None
    """Does everything."""
    erase_key: Secret | None = None
    """Posts events and erases people, for a vendor or a server that forwards deletion requests."""
    origins: tuple[str, ...] = ()
    """The sites whose pages may post events and draw pages."""

    def __post_init__(self) -> None:
        if not (match := _BIND.fullmatch(self.bind)) or int(match[3]) >= 1 << 16:
            raise ValueError('`bind` must be host:port, such as "127.0.0.1:6066" or "[::1]:6066"')
        keys = {"write_key": self.write_key, "read_key": self.read_key, "admin_key": self.admin_key}
        keys["erase_key"] = self.erase_key
        names: dict[str, str] = {}
        for name, key in ((name, key.reveal()) for name, key in keys.items() if key):
            if not _KEY.fullmatch(key):
                raise ValueError(f"`{name}` must be 16 or more letters and digits; `openssl rand -hex 16` makes one")
            if (twin := names.setdefault(key, name)) != name:
                raise ValueError(f"`{twin}` and `{name}` must differ, or whoever has the one has the other")
        for origin in self.origins:
            if origin != "*" and (not _ORIGIN.fullmatch(origin) or _DEFAULT_PORT.fullmatch(origin)):
                raise ValueError(
                    f"`origins` has {origin!r}; write each as browsers send it, in lower case and with no path, "
                    'final slash or default port, such as "https://www.example.com"'
                )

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
        if self.write_key and self.read_key:
            return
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


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
