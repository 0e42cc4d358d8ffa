"""Ids become 64-bit hashes at intake, and go no further as text. The hash is part of the stored format."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_app.errors import InputError
from stream_app.settings.events import hashed_id
from stream_app.settings.rules import Rules
from stream_app.stages.messages import Forget
from stream_app.stages.runs import distinct
from stream_app.stages.table import Column

_JUNK_WORDS = ("null", "undefined", "anonymous", "none", "nan")
JUNK_IDS = (
    *(spelling for word in _JUNK_WORDS for spelling in (word, word.title(), word.upper())),
    *("NaN", "", " ", "[object Object]", "00000000-0000-0000-0000-000000000000"),
    *("\\N", "NA", "N/A", "#N/A", "<NA>"),
)


def hash_name(name: str) -> int:
    return xxh3_64_intdigest(name.encode(errors="surrogatepass"))


def hash_ids(ids: Sequence[Any]) -> Column:
    """0 where the id is missing or junk. The integer 42 is the id "42"."""
    if not ids or (ids[0] is None and ids.count(None) == len(ids)):
        return np.zeros(len(ids), np.uint64)
    try:
        hashes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64, len(ids))
    except (TypeError, UnicodeError):
        texts = [b"" if each is None else str(each).encode("utf-8", "surrogatepass") for each in ids]
        hashes = np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(ids))
    hashes[_JUNK_BY_SLOT[(hashes % _SLOTS).astype(np.intp)] == hashes] = 0
    return hashes


def to_forget(visitors: Sequence[object] = (), users: Sequence[object] = ()) -> Forget:
    """Refuses a junk id, which no event was ever stored under."""
    if not (visitors or users):
        raise InputError("name at least one user or visitor to erase")
    hashes = hash_ids([*visitors, *users])
    if not hashes.all():
        raise InputError(f"{[*visitors, *users][hashes.argmin()]!r} is nobody's id")
    return Forget(distinct(hashes[: len(visitors)]).tolist(), distinct(hashes[len(visitors) :]).tolist())


def origins(source: str, offsets: Column) -> Column:
    """A hash of where each record was read, which tells the copies of one outcome from another outcome."""
    mixed: Column = (offsets.astype(np.uint64) + np.uint64(hash_name(source))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(31)
    return mixed


@lru_cache(maxsize=4)
def staff_of(rules: Rules) -> Column:
    """Sorted."""
    hashes = (int(hashed_id(user).partition(":")[2], 16) for user in rules.events.ignore_users)
    return np.array(sorted(filter(None, hashes)), np.uint64)


# The least table in which no two junk ids share a slot, so that one look-up finds them.
_JUNK_HASHES = np.array([hash_name(each) for each in JUNK_IDS], np.uint64)
_SLOTS = next(size for size in map(np.uint64, range(64, 4096)) if len(set(_JUNK_HASHES % size)) == len(JUNK_IDS))
_JUNK_BY_SLOT = np.zeros(_SLOTS, np.uint64)
_JUNK_BY_SLOT[_JUNK_HASHES % _SLOTS] = _JUNK_HASHES
