"""A form as it was sent, and why it was refused: enough to show it again with what was typed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qs

from xxhash import xxh3_128_hexdigest

from stream_app import limits
from stream_app.errors import InputError
from stream_app.names import composed

_MOST_FIELDS = 2 * limits.LINES_PER_POOL


class FieldError(Exception):
    """A refusal to show beside one field, or with no field, beside the form's button."""

    def __init__(self, field: str, message: str) -> None:
        self.field, self.message = field, message


@dataclass
class Form:
    values: Mapping[str, list[str]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    """By field. The empty name is the whole form's."""
    details: list[str] = field(default_factory=list)
    """What the whole form's error goes on to list: others' changes, or what would be lost."""
    needs_consent: bool = False
    is_placed: bool = False
    """Whether the page has shown it. Another editor may have removed what it was about."""

    @classmethod
    def parse(cls, body: bytes) -> "Form":
        try:
            return cls(parse_qs(body.decode(), errors="strict", max_num_fields=_MOST_FIELDS))
        except ValueError:
            raise InputError("this is not a form from one of the editor's pages") from None

    @property
    def action(self) -> str:
        return self.one("action")

    @property
    def subject(self) -> str:
        """The line, slot, day or change that the action is about."""
        return self.one("subject")

    @property
    def idempotency_key(self) -> str:
        """The same for both halves of a double click. Each showing of a page has its own `nonce`."""
        return xxh3_128_hexdigest(repr(self.values).encode()) if self.one("nonce") else ""

    def one(self, name: str) -> str:
        return next(iter(self.values.get(name, ())), "")

    def text(self, name: str) -> str:
        return composed(self.one(name).replace("\r\n", "\n").strip())

    def rows(self, name: str) -> list[str]:
        return [row.strip() for row in self.text(name).split("\n") if row.strip()]

    def at(self, action: str, subject: object = "") -> "Form":
        """This form if it is the one in that place on the page, or else a blank one."""
        if (self.action, self.subject) != (action, str(subject)):
            return Form()
        self.is_placed = True
        return self
