"""The audit trail: who changed, erased or exported what, and when. It counts people, and never names them."""

import logging
from collections.abc import Iterable
from typing import Literal, Self

from msgspec import Struct

from stream_app.changes.proposal import Author, Entry
from stream_app.stages.messages import Forget
from stream_app.times import DAY, now_ms
from stream_app.wording.formatting import counted

KEPT_FOR = 400 * DAY

log = logging.getLogger(__name__)


class Act(Struct, frozen=True, omit_defaults=True):
    time: int
    action: Literal["change", "erasure", "export", "look-up"]
    what: str
    by: Author
    pool: str = ""
    """If it was about one pool only."""

    @classmethod
    def change(cls, entry: Entry) -> Self:
        """The history of the settings stores these, each in one write with its change."""
        return cls(
            entry.time, "change", f"Change {entry.version} of the settings: {'; '.join(entry.changes)}", entry.by
        )

    @classmethod
    def erasure(cls, people: Forget, by: Author) -> Self:
        return cls(now_ms(), "erasure", f"Asked to erase {headcount(len(people.users), len(people.visitors))}", by)

    @classmethod
    def export(cls, table: str, pool: str, by: Author) -> Self:
        return cls(now_ms(), "export", f"Exported {table} of {pool or 'every pool'}", by, pool)

    @classmethod
    def trials(cls, pool: str, with_ids: bool, by: Author) -> Self:
        return cls.export("the trials, with their ids," if with_ids else "the trials", pool, by)

    @classmethod
    def look_up(cls, by: Author) -> Self:
        return cls(now_ms(), "look-up", "Had one person's events explained", by)

    def log(self) -> None:
        self.by.log(log, self.action, self.what)


def headcount(users: int, visitors: int) -> str:
    counts = {"user": users, "visitor": visitors}
    return " and ".join(counted(count, kind) for kind, count in counts.items() if count)


def whole_trail(changes: Iterable[Entry], acts: Iterable[Act]) -> list[Act]:
    """Newest first, as both of these are. A change that is leaving the history may be in both."""
    acts = list(acts)
    moved = dict.fromkeys([*(act for act in acts if act.action == "change"), *map(Act.change, changes)])
    return sorted([*(act for act in acts if act.action != "change"), *moved], key=lambda act: -act.time)
