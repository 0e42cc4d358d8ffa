"""The words of the account, and how the stages report to it."""

from collections import Counter
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from stream_app import limits
from stream_app.settings.rules import Rules
from stream_app.stages.messages import Output, Tally
from stream_app.stages.status import DELAY_BUCKETS_MS
from stream_app.stages.table import Column, Table, concat

FATES = ("used", "repeat", "duplicate", "unmatched", "excluded", "ignored", "rejected")
CROWDED = "a visitor with too many pending events"


def entry(kind: str, fate: str, reason: str = "") -> str:
    """A line of the account. The fate `read` is that of a record that intake passed on."""
    return f"{kind}|{fate}|{reason}"


class OutcomeFate(IntEnum):
    """An outcome's fate is the highest that any window gave it."""

    UNMATCHED = 0
    LATE = 1
    SHARED = 2
    CROWDED = 3
    DUPLICATE = 4
    USED = 5


_ENTRIES = (
    entry("outcome", "unmatched"),
    entry("outcome", "unmatched", "late"),
    entry("outcome", "excluded", "a shared account"),
    entry("outcome", "rejected", CROWDED),
    entry("outcome", "duplicate"),
    entry("outcome", "used"),
)


def first_fates(outcomes: Table, rules: Rules) -> Column:
    """Closed windows are forgotten, so an outcome is called late if it may have missed one."""
    late: Column = outcomes["arrival"] > outcomes["time"] + min(pool.grace for pool in rules.every_pool)
    return late.astype(np.int8)


def count_outcomes(counts: Counter[str], before: Column, after: Column, released: Column) -> None:
    """`used` is counted as soon as it is true; any other fate once no window can better it."""
    settled = after[(before != OutcomeFate.USED) & (released | (after == OutcomeFate.USED))]
    counts.update({_ENTRIES[fate]: count for fate, count in enumerate(np.bincount(settled).tolist()) if count})


class Tallying:
    """Gathers what one tick settled."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._copies: list[Table] = []
        self._delays = np.zeros(len(DELAY_BUCKETS_MS) + 2, np.int64)

    def copies(self, outcomes: Table, change: Column | int, last_word: bool = False) -> None:
        """Copies were made or released. Identity has the last word on an outcome when it will make no more."""
        columns = {"origin": outcomes["origin"], "fate": outcomes["fate"]}
        columns["copies"] = np.full(len(outcomes), change, np.int32)
        columns["complete"] = np.full(len(outcomes), last_word)
        self._copies.append(Table(columns))

    def delays(self, delays_ms: Column) -> None:
        self._delays[:-1] += np.bincount(np.searchsorted(DELAY_BUCKETS_MS, delays_ms), minlength=len(self._delays) - 1)
        self._delays[-1] += delays_ms.sum()

    def outputs(self) -> Iterator[Output]:
        counts, delays = dict(+self.counts), self._delays.tolist() if self._delays.any() else []
        copies = concat(self._copies)
        if len(copies):
            copies = copies.take(np.lexsort([copies[name] for name in ("fate", "copies", "complete", "origin")]))
            for piece in copies.pieces(limits.OUTPUT_BYTES):
                yield Output("account", 0, Tally(counts, piece, delays))
                counts, delays = {}, []
        if counts or delays:
            yield Output("account", 0, Tally(counts, None, delays))
