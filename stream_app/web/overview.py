"""How far events have come, over all shards: what the metrics, the warnings and the dashboard all read."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from stream_app import migration
from stream_app.changes.proposal import Entry as SettingsChange
from stream_app.settings.rules import Rules
from stream_app.snapshots import WEIGHTS_SCHEMA, Weights
from stream_app.stages.arrivals import Arrivals
from stream_app.stages.fates import FATES
from stream_app.stages.status import (
    DELAY_BUCKETS_MS,
    SCHEMA,
    AccountRecord,
    Delays,
    Entry,
    Funnel,
    OnProbation,
    PoolSurvey,
    SurveyPage,
)
from stream_app.times import DAY
from stream_app.web.board import Board
from stream_app.web.replies import Refusal
from stream_app.web.service import Health

T = TypeVar("T")

_NOTHING_READ = AccountRecord(
    **dict.fromkeys(("version", "read", *FATES, "late", "pending"), 0),
    entries=[],
    days=[],
    last_read={},
    delays=Delays(list(DELAY_BUCKETS_MS), [0] * (len(DELAY_BUCKETS_MS) + 1), 0),
    next_offsets={},
    arrivals=Arrivals(),
)


class _Head(msgspec.Struct):
    schema: int = 1


def read_record(record: bytes, declared: type[T], kind: str, newest: int) -> T:
    """During an upgrade, another worker may publish what this one would misread."""
    if (schema := msgspec.json.decode(record, type=_Head).schema) > newest:
        raise Refusal(503, f"a newer release published the {kind}, in schema {schema}; upgrade this worker")
    return msgspec.json.decode(record, type=declared)


class Entries:
    """Some of the account's entries, to be added up."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = list(entries)

    def count(self, **wanted: str) -> int:
        """Of those with this `kind`, `fate` or `reason`."""
        return sum(self.reasons(**wanted).values())

    def reasons(self, **wanted: str) -> Counter[str]:
        reasons: Counter[str] = Counter()
        for entry in self._entries:
            if all(getattr(entry, key) == value for key, value in wanted.items()):
                reasons[entry.reason] += entry.count
        return reasons


class OpenWindows(PoolSurvey):
    """A pool's, a line's or the whole service's."""

    def add(self, other: PoolSurvey) -> None:
        self.open += other.open
        self.with_outcome += other.with_outcome
        self.holdout += other.holdout
        self.settling += other.settling
        self.signed_up += other.signed_up
        self.first_due, self.last_due = min(self.first_due, other.first_due), max(self.last_due, other.last_due)


class Surveyed:
    """The open windows of every join shard, added up."""

    def __init__(self, records: Iterable[bytes]) -> None:
        pages = [read_record(record, SurveyPage, "survey", SCHEMA) for record in records]
        firsts = {page.shard: page for page in pages if page.page == 0}
        self._shards: dict[int, dict[str, PoolSurvey]] = {shard: {} for shard in firsts}
        for page in pages:
            # While a survey is being replaced, an old page may repeat a pool, or lie past the new end.
            if page.shard in firsts and page.page < firsts[page.shard].pages:
                self._shards[page.shard] |= page.pools
        self.pools: dict[str, OpenWindows] = {name: OpenWindows() for name in set().union(*self._shards.values())}
        for pools in self._shards.values():
            for name, windows in pools.items():
                self.pools[name].add(windows)
        self.funnels = {name: funnel for page in firsts.values() for name, funnel in page.funnels.items()}
        self.total = OpenWindows()
        for windows in self.pools.values():
            self.total.add(windows)
        waiting = sorted((page.on_probation for page in firsts.values()), key=lambda each: -each.windows)
        sums = (sum(getattr(each, name) for each in waiting) for name in ("windows", "pools", "lines"))
        busiest = [name for each in waiting for name in each.busiest_pools][:3]
        self.on_probation = OnProbation(next(sums), next(sums), next(sums), busiest)
        self.total.open += self.on_probation.windows
        self.crowd_seen = max((page.pending.crowd_seen for page in firsts.values()), default=0)
        self.first_outcome_delays = [
            sum(page.first_outcome_delays[bucket] for page in firsts.values())
            for bucket in range(len(DELAY_BUCKETS_MS) + 1)
        ]

    def of(self, pool: str) -> OpenWindows:
        return self.pools.get(pool) or OpenWindows()

    def lines(self, pool: str) -> dict[str, OpenWindows]:
        lines: dict[str, OpenWindows] = {}
        for pools in self._shards.values():
            for line, count in migration.open_by_line(pools[pool].lines).items() if pool in pools else ():
                lines.setdefault(line, OpenWindows()).add(OpenWindows(count))
        return lines


@dataclass(frozen=True)
class Overview:
    rules: Rules
    health: Health
    board: Board
    account: AccountRecord
    surveyed: Surveyed
    changes: Sequence[SettingsChange]
    """Newest first."""
    live: bool
    """False for a report on files."""

    @classmethod
    def of(
        cls, rules: Rules, health: Health, board: Board, changes: Sequence[SettingsChange] = (), live: bool = True
    ) -> "Overview":
        found = board.status(AccountRecord.KEY)
        record = read_record(found, AccountRecord, "account", SCHEMA) if found else _NOTHING_READ
        return cls(rules, health, board, record, Surveyed(board.survey_pages()), changes, live)

    @property
    def arrivals(self) -> Arrivals:
        return self.account.arrivals

    def weights(self, pool: str) -> Weights | None:
        found = self.board.snapshot(pool)
        return read_record(found, Weights, "weights", WEIGHTS_SCHEMA) if found else None

    def funnel(self, pool: str) -> Funnel:
        return self.surveyed.funnels.get(pool, Funnel())

    def expects_holdout(self, pool: str) -> bool:
        """History may be of a test that had none, so a report expects one only where the settings ask for it."""
        document = self.rules.document
        is_set = "holdout" in document.get("defaults", {}) or "holdout" in document.get("pools", {}).get(pool, {})
        return self.rules.pool(pool).holdout > 0 and (self.live or is_set)

    def has_holdout_changed(self, pool: str) -> bool:
        """Whether some of its open windows may be from under another share. A shipped page has no holdout."""
        settings = self.rules.pool(pool)
        oldest = self.health.now - settings.window - settings.grace
        recent = (each for each in self.changes if each.time > oldest and each.touches(pool) and each.via != "start")
        return bool(settings.ship) or any(
            re.search(r"[Hh]oldout”? (changes|is)|stops shipping", line) for each in recent for line in each.changes
        )

    @property
    def ever(self) -> Entries:
        return Entries(self.account.entries)

    def lately(self, days: int) -> Entries:
        """Of the last so many UTC days on which anything was read, and those between."""
        kept = self.account.days
        return Entries(each for day in kept if day.start > kept[-1].start - days * DAY for each in day.entries)

    @property
    def clock_lag(self) -> int | None:
        """None before the first watermark."""
        return max(0, self.health.now - self.health.clock) if self.health.clock else None
