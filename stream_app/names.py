"""What may name a pool, a line, a slot or a context value."""

import re
from collections import Counter
from collections.abc import Iterable
from unicodedata import normalize

from stream_app import limits

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# Joiners do show in Persian, the Indic scripts and emoji, so they count as invisible only beside ASCII or an edge.
_INVISIBLE = re.compile(
    r"[\xad\u034f\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
    r"|(?<![^\0-\x7f])[\u200c\u200d]+|[\u200c\u200d]+(?![^\0-\x7f])"
)


def name_fault(name: str) -> str | None:
    """Why this cannot be a name, as the end of a sentence about it, or None if it can."""
    if not name or name.isspace():
        return "is blank"
    if _CONTROL.search(name):
        return "has a control character"
    if len(name.encode()) > limits.NAME_BYTES:
        return f"is over {limits.NAME_BYTES} bytes"
    return None


def pool_name_fault(name: str) -> str | None:
    """For a new pool, whose name must also survive in an address."""
    return "is only dots, which browsers drop from an address" if name in (".", "..") else name_fault(name)


def composed(text: str) -> str:
    """So that an accent is the same however it was typed: in Unicode's form NFC."""
    return normalize("NFC", text)


def as_seen(text: str) -> str:
    """Alike for copy that differs only by spaces and marks that nobody can see."""
    rows = (" ".join(_INVISIBLE.sub("", row).split()) for row in composed(text).splitlines())
    return "\n".join(rows).strip()


def plain(text: str) -> str:
    """With ASCII in place of wide digits, special spaces and the minus sign."""
    return text if text.isascii() else normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")


def loosely(text: str) -> str:
    """Alike for words that a person would take for the same, such as "Mobile " and "mobile"."""
    return plain(composed(text)).casefold().strip().rstrip(".")


class Spellings:
    """Reads a context value as a declared one: "Mobile" is "mobile", unless it could be either of two."""

    def __init__(self, declared: Iterable[str]) -> None:
        self._declared = set(declared)
        self._alike: dict[str, str | None] = {}
        for each in self._declared:
            self._alike[loosely(each)] = None if loosely(each) in self._alike else each

    def find(self, value: str) -> str | None:
        return text if (text := composed(value)) in self._declared else self._alike.get(loosely(text))


def repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot drive a terminal or forge a log line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
