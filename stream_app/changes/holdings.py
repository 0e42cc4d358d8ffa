"""What a service holds that a change of its settings could harm."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import orjson

from stream_app.model.sums.roster import digest
from stream_app.stages.generations import Generation
from stream_app.times import MINUTE

_FRESH_FOR = MINUTE


@dataclass
class Held:
    """Of one pool's phase in force."""

    observations: int = 0
    open_windows: int = 0
    held_out: int = 0
    lines: set[str] = field(default_factory=set)
    learned_lines: set[str] = field(default_factory=set)
    open_lines: set[str] = field(default_factory=set)
    text_digests: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.observations or self.open_windows)


class Published(Protocol):
    def pools(self) -> list[str]: ...

    def snapshot(self, pool: str) -> bytes | None: ...

    def survey_pages(self) -> list[bytes]: ...

    def account(self) -> dict[str, Any] | None: ...


class Holdings:
    def __init__(
        self,
        pools: Iterable[str] = (),
        weights: Callable[[str], Mapping[str, Any] | None] = lambda pool: None,
        surveys: Iterable[Mapping[str, Any]] = (),
        account: Mapping[str, Any] | None = None,
        topics: Collection[str] = (),
    ) -> None:
        """`weights` gives a pool's record, or its `lines_seen`, and is asked only of pools that a change touches.
        `topics` are the sources that the service reads and that exist."""
        self._weights, self.topics = weights, topics
        self._held: dict[str, Held] = {}
        self._open: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        surveyed, self._surveyed_at = 0, 0
        for survey in surveys:
            surveyed += 0 if survey.get("page") else survey["pending"]["impressions"]
            self._surveyed_at = max(self._surveyed_at, survey["clock"])
            for pool, windows in survey["pools"].items():
                self._open[pool].append(windows)
        self.pools = {*pools, *self._open}
        self._pending = _pending_impressions(account or {})
        self.is_partial = surveyed < self._pending
        """Whether there are impressions that no survey has seen yet, so that any pool may have open windows."""

    @classmethod
    def of(cls, board: Published, topics: Collection[str] = ()) -> "Holdings":
        def weights(pool: str) -> Any:
            return orjson.loads(board.snapshot(pool) or b"null")

        return cls(board.pools(), weights, map(orjson.loads, board.survey_pages()), board.account(), topics)

    def needs_round(self, latest: Generation) -> bool:
        """Whether a survey made now could find more: new impressions, or the windows of a pool that has come back."""
        return self.is_partial or (bool(self._pending) and latest.time >= self._surveyed_at)

    def is_stale(self, now: int) -> bool:
        """Whether more than the last few impressions are unknown, as between the rounds of a large state."""
        return self.is_partial and now > self._surveyed_at + _FRESH_FOR

    @property
    def has_open_windows(self) -> bool:
        """In any phase."""
        return bool(self._pending) or any(each["open"] for shards in self._open.values() for each in shards)

    def __getitem__(self, pool: str) -> Held:
        if pool not in self._held:
            held = self._held[pool] = Held()
            for windows in self._open.get(pool, ()):
                held.open_windows += windows["open"]
                held.held_out += windows["holdout"]
                held.open_lines.update(windows["lines"])
            record = self._weights(pool) or {"observations": 0, "lines": []}
            held.observations = record["observations"]
            held.held_out += record.get("lift", {}).get("holdout_observations", 0)
            held.learned_lines = {line["id"] for line in record["lines"] if line["shown"]}
            held.lines = held.open_lines | {line["id"] for line in record["lines"]}
            for line in record["lines"]:
                if known := line.get("text_digest") if line["text"] is None else digest(line["text"]):
                    held.text_digests[line["id"]] = known
        return self._held[pool]


def _pending_impressions(account: Mapping[str, Any]) -> int:
    entries = (each for each in account.get("entries", ()) if each["kind"] == "impression")
    return sum(each["count"] if each["fate"] == "read" else -each["count"] for each in entries)
