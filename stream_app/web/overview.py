"""How far events have come, over all shards: what the metrics, the warnings and the dashboard all read."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from stream_app.settings.rules import Rules
from stream_app.stages import account, status
from stream_app.stages.status import DELAY_BUCKETS_MS
from stream_app.times import DAY
from stream_app.web.board import Board
from stream_app.web.replies import Refusal
from stream_app.web.service import Health


def require_schema(kind: str, schema: int, newest: int) -> None:
    """During an upgrade, another worker may publish what this one would misread."""
    if schema > newest:
        raise Refusal(503, f"a newer release published the {kind}, in schema {schema}; upgrade this worker")


class Entries:
    """Some of the account's entries, to be added up."""

    def __init__(self, entries: Iterable[Mapping[str, Any]]) -> None:
        self._entries = list(entries)

    def count(self, **wanted: str) -> int:
        """Of those with this `kind`, `fate` or `reason`."""
        return sum(self.reasons(**wanted).values())

    def reasons(self, **wanted: str) -> Counter[str]:
        reasons: Counter[str] = Counter()
        for entry in self._entries:
            if wanted.items() <= entry.items():
                reasons[entry["reason"]] += entry["count"]
        return reasons


class OpenWindows(PoolSurvey):
    """A pool's, a line's or the whole service's."""

    @property
    def with_outcome_share(self) -> float:
        return self.with_outcome / (self.open or 1)

    def add(self, other: PoolSurvey) -> None:
        self.open += other.open
        self.with_outcome += other.with_outcome
        self.holdout += other.holdout
        self.first_due, self.last_due = min(self.first_due, other.first_due), max(self.last_due, other.last_due)


_read_page = msgspec.json.Decoder(_SurveyPage).decode
_read_lines = msgspec.json.Decoder(dict[str, tuple[int, int]]).decode


class Surveyed:
    """The open windows of every join shard, added up."""

    def __init__(self, records: Iterable[bytes]) -> None:
        pages = list(map(_read_page, records))
        firsts = {page.shard: page for page in pages if page.page == 0}
        self._shards: dict[int, dict[str, OpenWindows]] = {shard: {} for shard in firsts}
        for page in pages:
            # While a survey is being replaced, an old page may repeat a pool, or lie past the new end.
            if page.shard in firsts and page.page < firsts[page.shard].pages:
                self._shards[page.shard] |= page.pools
        self.pools: dict[str, OpenWindows] = {name: OpenWindows() for name in set().union(*self._shards.values())}
        for pools in self._shards.values():
            for name, windows in pools.items():
                self.pools[name].add(windows)
        self.total = OpenWindows()
        for windows in self.pools.values():
            self.total.add(windows)
        self.first_outcome_delays = [
            sum(page.first_outcome_delays[bucket] for page in firsts.values())
            for bucket in range(len(DELAY_BUCKETS_MS) + 1)
        ]

    def of(self, pool: str) -> OpenWindows:
        return self.pools.get(pool) or OpenWindows()

    def lines(self, pool: str) -> dict[str, OpenWindows]:
        lines: dict[str, OpenWindows] = {}
        for pools in self._shards.values():
            for line, counts in _read_lines(pools[pool].lines).items() if pool in pools else ():
                lines.setdefault(line, OpenWindows()).add(OpenWindows(*counts))
        return lines


@dataclass(frozen=True)
class Overview:
    rules: Rules
    health: Health
    board: Board
    account: dict[str, Any]
    surveyed: Surveyed

    @classmethod
    def of(cls, rules: Rules, health: Health, board: Board) -> "Overview":
        record = board.account() or msgspec.to_builtins(account.Account(0, 1).record())
        require_schema("account", record["schema"], status.SCHEMA)
        return cls(rules, health, board, record, Surveyed(board.survey_pages()))

    @property
    def ever(self) -> Entries:
        return Entries(self.account["entries"])

    def lately(self, days: int) -> Entries:
        """Of the last so many UTC days on which anything was read, and those between."""
        kept = self.account["days"]
        return Entries(each for day in kept if day["start"] > kept[-1]["start"] - days * DAY for each in day["entries"])

    @property
    def clock_lag(self) -> int | None:
        """None before the first tick."""
        return max(0, self.health.now - self.health.clock) if self.health.clock else None
