"""The records that the stages publish on `status`, for the dashboard and the metrics. Times are epoch milliseconds."""

from typing import ClassVar

import msgspec

from stream_app.stages.arrivals import Arrivals
from stream_app.times import DAY, END_OF_TIME, HOUR, MINUTE

SCHEMA = 1
DELAY_BUCKETS_MS = (MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 3 * DAY, 7 * DAY, 14 * DAY, 30 * DAY)

TRIES_BY_HAND = 3
"""So many events may be someone's test, and do not show that the site sends them."""


class Entry(msgspec.Struct, frozen=True):
    """How many records of one kind met one fate for one reason."""

    kind: str
    fate: str
    reason: str
    count: int


class Day(msgspec.Struct, frozen=True):
    start: int
    entries: list[Entry]


class Delays(msgspec.Struct, frozen=True):
    """From an impression to each outcome that counted for it. There is one more count than bounds."""

    bounds_ms: list[int]
    counts: list[int]
    sum_ms: int


class AccountRecord(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag="account"):
    """What became of every record. `read` is the sum of the fates and `pending`."""

    KEY: ClassVar[str] = "account"

    schema: int = SCHEMA
    version: int
    read: int
    used: int
    repeat: int
    duplicate: int
    unmatched: int
    excluded: int
    ignored: int
    rejected: int
    late: int
    pending: int
    entries: list[Entry]
    days: list[Day]
    last_read: dict[str, int]
    """By kind of record."""
    delays: Delays
    next_offsets: dict[str, int]
    """By source."""
    arrivals: Arrivals = msgspec.field(default_factory=Arrivals)


class Pending(msgspec.Struct, frozen=True):
    impressions: int = 0
    outcomes: int = 0
    links: int = 0
    crowd_seen: int = 0
    """When an event last had a user id that a crowd shares."""


class PoolSurvey(msgspec.Struct, gc=False):
    open: int = 0
    with_outcome: int = 0
    holdout: int = 0
    settling: int = 0
    signed_up: int = 0
    first_due: int = END_OF_TIME
    last_due: int = 0
    lines: msgspec.Raw = msgspec.Raw(b"{}")
    """JSON of `open` by line. It is most of a survey, so it is parsed only for those who look."""


class Funnel(msgspec.Struct, frozen=True, array_like=True):
    """A pool's recent windows, and how many of them have come each step of the way."""

    windows: int = 0
    impressions: int = 0
    """With the repeats."""
    over: int = 0
    linked: int = 0
    """The visitor is known as a user."""
    active: int = 0
    """The person has had an outcome of any kind."""
    addressed: int = 0
    """And it named no other pool."""
    counted: int = 0
    rewarded: int = 0
    most_impressions: int = 0
    """Of any one person. This and those below are maxima."""
    last_shown: int = 0
    last_linked: int = 0
    """The time of the latest page whose visitor is linked."""
    last_counted: int = 0
    """The latest that a window's first outcome may have come."""

    MAXIMA: ClassVar[tuple[str, ...]] = ("most_impressions", "last_shown", "last_linked", "last_counted")

    def __add__(self, other: "Funnel") -> "Funnel":
        pairs = zip(self.__struct_fields__, *map(msgspec.structs.astuple, (self, other)), strict=True)
        return Funnel(*(max(ours, its) if name in self.MAXIMA else ours + its for name, ours, its in pairs))


class OnProbation(msgspec.Struct, frozen=True):
    """The open windows whose pool or line has yet to be borne out."""

    windows: int = 0
    pools: int = 0
    lines: int = 0
    busiest_pools: list[str] = []


class SurveyPage(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag="survey"):
    """One shard's open windows, or a part of them. A reader takes as many pages as the first one counts."""

    schema: int = SCHEMA
    version: int
    shard: int
    page: int
    pages: int
    clock: int
    pending: Pending
    first_outcome_delays: list[int]
    """Windows by the bucket of `DELAY_BUCKETS_MS` that their first outcome fell in."""
    pools: dict[str, PoolSurvey]
    funnels: dict[str, Funnel] = {}
    """On the first page."""
    on_probation: OnProbation = OnProbation()
