"""Where to post news of verdicts and warnings: `[[notify]]`."""

import os
from urllib.parse import urlsplit

from stream_app.errors import SettingsError
from stream_app.settings.section import Secret, Section, read_section

_VARIABLE = "STREAM_APP_NOTIFY_URL"


class Notify(Section, frozen=True):
    url: Secret
    """Whoever has a webhook's address can post to its channel."""

    def __post_init__(self) -> None:
        if not _is_web_address(self.url.reveal()):
            raise ValueError("`url` must be a webhook's whole address, starting with https:// or http://")


def read_notify(tables: object) -> tuple[Notify, ...]:
    """The environment wins over the file."""
    if urls := os.environ.get(_VARIABLE):
        return tuple(read_section(Notify, {"url": url.strip()}, _VARIABLE) for url in urls.split(","))
    if not isinstance(tables, list | tuple):
        raise SettingsError("notify: expected tables, each written [[notify]]")
    return tuple(read_section(Notify, table, f"notify[{at}]") for at, table in enumerate(tables))


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and url.isprintable() and " " not in url
