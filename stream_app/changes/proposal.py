"""What can be asked of a service's settings, and its answers. These are also the JSON of the routes."""

import logging
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from stream_app.errors import SettingsError

NOTE_CHARACTERS, AUTHOR_CHARACTERS = 500, 100
_PROBLEMS_SAID = 5
_WAYS = {"": "", "no key": " on the service's machine", "Kafka": " with access to Kafka"}


class Author(Struct, frozen=True):
    name: str = ""
    credential: str = ""
    """What let them in: "sign-on", "named key", a shared one such as "admin key", "data folder", "Kafka", "no key"."""

    @property
    def is_verified(self) -> bool:
        """If not, the name is only what the caller said."""
        return self.credential in ("sign-on", "named key")

    def __str__(self) -> str:
        if self.is_verified:
            return self.name if self.credential == "sign-on" else f"the key of {self.name}"
        way = _WAYS.get(self.credential, f" with the {self.credential}")
        return f'someone{way}, who gave the unverified name "{self.name}"' if self.name else way and f"someone{way}"

    def log(self, log: logging.Logger, action: str, what: str) -> None:
        """A line of the trail."""
        fields = {"action": action, "author": self.name, "credential": self.credential, "verified": self.is_verified}
        log.info("%s%s", what, f", by {self}" if str(self) else "", extra={"fields": fields})


class _Action(Struct, frozen=True, tag=str.lower, forbid_unknown_fields=True):
    pass


class Patch(_Action, frozen=True):
    patch: dict[str, Any]
    """A JSON merge patch. A pool that it sets to null is removed."""


class File(_Action, frozen=True):
    """Makes the edits that were made to the file since it was last applied, and keeps those that were made live."""

    document: dict[str, Any]
    path: str = ""
    overwrite: bool = False
    """Lets the file win where a live edit changed the same key."""
    at_start: bool = False
    """Nobody is there to ask, so nothing may be lost, and the file may be an old one."""


class Reset(_Action, frozen=True):
    pool: str
    file: dict[str, Any] | None = None
    """The pool takes the measure that this file would give it."""


class Next(_Action, frozen=True):
    """Starts a phase whose control is the shipped page, and retires the other lines."""

    pool: str
    patch: dict[str, Any] = {}
    """To the pool's own table, made in the same step: its challengers, as a rule."""


class Remove(_Action, frozen=True):
    pool: str


class Undo(_Action, frozen=True):
    version: int | None = None
    """By default, the last change that has not been undone. Later changes are kept."""


class Change(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    action: Patch | File | Reset | Next | Remove | Undo
    note: Annotated[str, Meta(max_length=NOTE_CHARACTERS)] = ""
    author: Annotated[str, Meta(max_length=AUTHOR_CHARACTERS)] = ""
    dry_run: bool = False
    confirmed: bool = False
    """Its author knows what it loses. A loss that the action itself asks for needs no confirming."""
    if_version: int | None = None
    idempotency_key: Annotated[str, Meta(max_length=64)] = ""
    """Kept in the history, so that a sender can tell that it has made this change already."""
    credential: str = ""
    """Whatever a caller sends here, the routes put in what they found."""

    def by(self, author: Author) -> "Change":
        return structs.replace(self, author=author.name, credential=author.credential)


class Outcome(Struct, frozen=True):
    """In plain sentences."""

    version: int
    """Of the settings now in force."""
    changes: list[str]
    losses: list[str]
    notices: list[str]
    applied: bool
    by: Author = Author()

    def log_to(self, log: logging.Logger) -> None:
        for notice in self.notices:
            log.warning("%s", notice)
        if self.applied and self.changes and self.version > 1:
            self.by.log(log, "change", f"Change {self.version} of the settings: {'; '.join(self.changes)}")


class Entry(Struct, frozen=True):
    """One change in the history."""

    version: int
    time: int
    via: str
    """One of "start", "file", "edit", "reset", "next", "removal" and "undo"."""
    note: str
    author: str
    changes: list[str]
    pools: list[str]
    every_pool: bool = False
    """It changed `[defaults]`."""
    undone: bool = False
    can_undo: bool = False
    credential: str = ""

    @property
    def by(self) -> Author:
        return Author(self.author, self.credential)

    def touches(self, pool: str) -> bool:
        return self.every_pool or pool in self.pools


class Problem(Struct, frozen=True):
    key: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        return f"{'.'.join(self.key)}: {self.message}" if self.key else self.message


class Refused(SettingsError):
    """The settings in force stay as they are."""

    def __init__(
        self,
        kind: Literal["invalid", "stale", "conflict", "unconfirmed"],
        problems: Sequence[Problem],
        remedy: str = "",
    ) -> None:
        self.kind, self.problems = kind, list(problems)
        more = f" (and {len(problems) - _PROBLEMS_SAID:,} more)" if len(problems) > _PROBLEMS_SAID else ""
        super().__init__(". ".join(map(str, problems[:_PROBLEMS_SAID])) + more + (remedy and f". {remedy}"))
