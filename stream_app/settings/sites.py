"""The addresses of sites and of their pages."""

import re
from urllib.parse import urlsplit

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(:\d{1,5})?")
_DEFAULT_PORT = re.compile(r"http://.*:80|https://.*:443")
_ON_THIS_MACHINE = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(?![\w.-])", re.IGNORECASE)


def check_origin(key: str, origin: str) -> None:
    if not _ORIGIN.fullmatch(origin) or _DEFAULT_PORT.fullmatch(origin):
        raise ValueError(
            f"`{key}` has {origin!r}; write each as browsers send it, in lower case and with no path, "
            'final slash or default port, such as "https://www.example.com"'
        )


def with_scheme(address: str) -> str:
    """As people type addresses. The scheme is HTTP's, since with any other a link could run a script."""
    if address.lower().startswith(("http://", "https://")):
        return address
    return f"{'http' if _ON_THIS_MACHINE.match(address) else 'https'}://{address}"


def origin_of(address: str) -> str:
    """As browsers send it for a page at this address. Raises `ValueError` if that is no page's."""
    parts = urlsplit(address)
    host = (parts.hostname or "").encode("idna").decode()
    port = "" if parts.port in (None, {"http": 80, "https": 443}.get(parts.scheme)) else f":{parts.port}"
    origin = f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"
    if parts.scheme not in ("http", "https") or parts.username is not None or not _ORIGIN.fullmatch(origin):
        raise ValueError(f'{address[:200]!r} is not the address of a page, such as "https://www.example.com/pricing"')
    return origin
