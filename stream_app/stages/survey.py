"""A provisional look at the open windows, for people to read. Nothing is ever learned from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson

from stream_app import limits
from stream_app.stages.messages import Report
from stream_app.stages.rewards import Pairs
from stream_app.stages.runs import run_starts
from stream_app.stages.status import DELAY_BUCKETS_MS, SCHEMA
from stream_app.stages.table import ABSENT, Column, Table, concat
from stream_app.times import SECOND

# A survey costs under a microsecond a row, so at this pace it takes under 1% of a core however many shards share it.
_PAUSE_MS, _PAUSE_MS_PER_ROW = 5 * SECOND, 0.5


@dataclass
class Survey:
    clock: int
    impressions: int
    outcomes: int
    links: int
    _totals: list[Table] = field(default_factory=list)
    """A row per pool and line, where no line stands for the whole pool."""
    _delays: Column = field(default_factory=lambda: np.zeros(len(DELAY_BUCKETS_MS) + 1, np.int64))

    def add(self, windows: Table, outcomes: Table, pairs: Pairs | None) -> None:
        with_outcome = np.zeros(len(windows), np.int64)
        if pairs:
            window = pairs.window[pairs.counts]
            with_outcome[window] = 1
            first = run_starts(window)
            delays = outcomes["time"][pairs.outcome[pairs.counts][first]] - windows["time"][window[first]]
            self._delays += np.bincount(np.searchsorted(DELAY_BUCKETS_MS, delays), minlength=len(self._delays))
        row, place = (windows["lines"] != ABSENT).nonzero()
        line = np.concatenate([windows["lines"][row, place], np.full(len(windows), ABSENT, windows["lines"].dtype)])
        row = np.concatenate([row, np.arange(len(windows))])
        columns = {"pool": windows["pool"][row], "line": line, "open": np.ones(len(row), np.int64)}
        columns |= {"with_outcome": with_outcome[row], "holdout": windows["holdout"][row].astype(np.int64)}
        columns |= {"first_due": windows["due"][row], "last_due": windows["due"][row]}
        self._totals.append(_summed(Table(columns, {"pool": windows.names["pool"], "line": windows.names["lines"]})))

    def record(self) -> dict[str, Any]:
        """Times are epoch milliseconds. `first_outcome_delays` counts windows by the account's delay buckets."""
        pools: dict[str, dict[str, Any]] = {}
        totals = _summed(concat(self._totals))
        for values in zip(*(column.tolist() for column in totals.columns.values()), strict=True):
            row = dict(zip(totals.columns, values, strict=True))
            pool, line = totals.names["pool"][row.pop("pool")], row.pop("line")
            if line == ABSENT:
                pools[pool] = {**row, "lines": {}}
            elif len(pools[pool]["lines"]) < limits.LINES_PER_POOL:
                pools[pool]["lines"][totals.names["line"][line]] = [row["open"], row["with_outcome"]]
        return {
            "kind": "survey",
            "schema": SCHEMA,
            "clock": self.clock,
            "pending": {"impressions": self.impressions, "outcomes": self.outcomes, "links": self.links},
            "first_outcome_delays": self._delays.tolist(),
            "pools": pools,
        }


def _summed(rows: Table) -> Table:
    if not len(rows):
        return rows
    lines = len(rows.names["line"]) + 1
    key = rows["pool"].astype(np.int64) * lines + rows["line"] + 1
    narrow = len(rows.names["pool"]) * lines < 1 << 16
    order = key.astype(np.uint16).argsort(kind="stable") if narrow else key.argsort()
    starts = run_starts(key[order]).nonzero()[0]
    ways = {"open": np.add, "with_outcome": np.add, "holdout": np.add, "first_due": np.minimum, "last_due": np.maximum}
    return rows.take(order[starts]).having(
        **{name: way.reduceat(rows[name][order], starts) for name, way in ways.items()}
    )


class Surveys:
    """When one shard is surveyed, and its survey in pages that each fit a record."""

    def __init__(self, shard: int) -> None:
        self._shard = shard
        self._surveyed: object = None
        self._next_ms: float | None = None
        self._pages = 0

    def is_due(self, now_ms: int, state: object, everything: bool) -> bool:
        if self._next_ms is not None and now_ms < self._next_ms:
            return False
        return everything or state != self._surveyed

    def pages(self, survey: Survey, now_ms: int, state: object) -> Iterator[Report]:
        """A reader takes as many pages as the first one counts."""
        self._surveyed = state
        self._next_ms = now_ms + _PAUSE_MS + _PAUSE_MS_PER_ROW * (survey.impressions + survey.outcomes)
        record = survey.record()
        pages: list[dict[str, orjson.Fragment]] = [{}]
        room = limits.OUTPUT_BYTES
        for name, pool in list(record["pools"].items())[: limits.POOLS]:
            text = orjson.dumps(pool)
            size = len(text) + 2 * limits.NAME_BYTES + 4
            if size > room:
                pages.append({})
                room = limits.OUTPUT_BYTES
            pages[-1][name] = orjson.Fragment(text)
            room -= size
        for page, pools in enumerate(pages):
            place = {"shard": self._shard, "page": page, "pages": len(pages), "version": survey.clock}
            yield Report("status", f"survey/{self._shard}/{page}", orjson.dumps({**record, **place, "pools": pools}))
        for page in range(len(pages), self._pages):
            yield Report("status", f"survey/{self._shard}/{page}", None)
        self._pages = len(pages)
