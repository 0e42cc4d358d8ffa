"""Ids become 64-bit hashes at intake, and go no further as text. The hash is part of the stored format."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from stream_app.arrays import distinct
from stream_app.errors import InputError
from stream_app.settings.events import hashed_id
from stream_app.settings.rules import Rules
from stream_app.stages.intake.fields import are_none
from stream_app.stages.messages import Forget
from stream_app.stages.storage.table import Column

_JUNK_WORDS = ("null", "undefined", "anonymous", "none", "nan")
JUNK_IDS = (
    *(spelling for word in _JUNK_WORDS for spelling in (word, word.title(), word.upper())),
    *("NaN", "", " ", "[object Object]", "00000000-0000-0000-0000-000000000000"),
    *("\\N", "NA", "N/A", "#N/A", "<NA>"),
)


def hash_name(name: str) -> int:
    return xxh3_64_intdigest(name.encode(errors="surrogatepass"))


class Ids:
    """One id of many events, hashed a run at a time. The integer 42 is the id "42"."""

    def __init__(self) -> None:
        self._digests: list[bytes] = []
        self._is_empty = True

    def skip(self, count: int) -> None:
        self._digests.append(bytes(8 * count))

    def add(self, ids: Sequence[Any]) -> None:
        if not ids or are_none(ids):
            self.skip(len(ids))
            return
        try:
            digests = b"".join(map(xxh3_64_digest, map(str.encode, ids)))
        except (TypeError, UnicodeError):
            texts = [b"" if each is None else str(each).encode("utf-8", "surrogatepass") for each in ids]
            digests = b"".join(map(xxh3_64_digest, texts))
        self._digests.append(digests)
        self._is_empty = False

    def column(self) -> Column:
        """0 where the id is missing or junk."""
        hashes = np.frombuffer(b"".join(self._digests), ">u8").astype(np.uint64)
        if not self._is_empty:
            hashes[_JUNK_BY_SLOT.take((hashes >> _SLOT_SHIFT).view(np.int64)) == hashes] = 0
        return hashes


def hash_ids(ids: Sequence[Any]) -> Column:
    gathered = Ids()
    gathered.add(ids)
    return gathered.column()


def hash_id(id: object) -> str | None:
    """An id as trials have it. None for a missing or a junk one, under which nothing is stored.

    >>> hash_id(42) == hash_id("42") == hash_id(42.0)
    True
    """
    # A data frame makes floats of a column of whole numbers that has a blank.
    return id_texts(hash_ids([int(id) if isinstance(id, float) and id.is_integer() else id]))[0]


def id_texts(hashes: Column) -> list[str | None]:
    """The prefix keeps a spreadsheet from taking one for a number."""
    return [f"hash:{each:016x}" if each else None for each in hashes.tolist()]


def hash_in(text: str) -> int:
    return int(text.partition(":")[2], 16)


def one_person(visitor: object, user: object) -> tuple[list[int], list[int]]:
    """The hashes of a visitor or of a user, each given as it is or as trials have it."""
    if (visitor is None) == (user is None):
        raise InputError("name one visitor or one user")
    if not hash_id(named := str(user if visitor is None else visitor)):
        raise InputError(f"{named!r} is nobody's id")
    hashes = [hash_in(hashed_id(named))]
    return ([], hashes) if visitor is None else (hashes, [])


def hashes_of(ids: Sequence[Any]) -> Column:
    """As `hash_ids`, where an id may also be written as its hash, the way that `hashed_id` does."""
    hashes = hash_ids(ids)
    for at, each in enumerate(ids):
        if isinstance(each, str) and each.startswith("hash:"):
            hashes[at] = hash_in(hashed_id(each))
    return hashes


def to_forget(visitors: Sequence[object] = (), users: Sequence[object] = ()) -> Forget:
    """Refuses a junk id, which no event was ever stored under."""
    if not (visitors or users):
        raise InputError("name at least one user or visitor to erase")
    hashes = hashes_of([*visitors, *users])
    if not hashes.all():
        raise InputError(f"{[*visitors, *users][hashes.argmin()]!r} is nobody's id")
    return Forget(distinct(hashes[: len(visitors)]).tolist(), distinct(hashes[len(visitors) :]).tolist())


def origins(source: str, offsets: Column) -> Column:
    """A hash of where each record was read, which tells the copies of one outcome from another outcome."""
    mixed: Column = (offsets.astype(np.uint64) + np.uint64(hash_name(source))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def own_visitors(users: Column) -> Column:
    """For impressions that name only a user. Not the user's own hash, since visitor 42 may be someone else."""
    return ~users


@lru_cache(maxsize=4)
def staff_of(rules: Rules) -> Column:
    """Sorted."""
    hashes = (hash_in(hashed_id(user)) for user in rules.events.ignore_users)
    return np.array(sorted(filter(None, hashes)), np.uint64)


# The least table in which no two junk ids share a slot, so that one look-up finds them.
_JUNK_HASHES = np.array([hash_name(each) for each in JUNK_IDS], np.uint64)
_SLOT_SHIFT = next(shift for shift in range(58, 44, -1) if len(set(_JUNK_HASHES >> shift)) == len(JUNK_IDS))
_JUNK_BY_SLOT = np.zeros(1 << (64 - _SLOT_SHIFT), np.uint64)
_JUNK_BY_SLOT[_JUNK_HASHES >> _SLOT_SHIFT] = _JUNK_HASHES
