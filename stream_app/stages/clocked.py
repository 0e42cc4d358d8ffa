"""What identity and the join share: stores of waiting rows, and a clock that ticks alone move."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_app import limits
from stream_app.stages.generations import Generation
from stream_app.stages.messages import Tick
from stream_app.stages.stage import Parts, Stage
from stream_app.stages.store import NEVER, Alarm, Store
from stream_app.stages.table import Column, Table
from stream_app.times import HOUR, MINUTE

_EXPIRE_EVERY = 10 * MINUTE


class ClockedStage(Stage):
    def __init__(self, shard: int, shards: int) -> None:
        super().__init__(shard, shards)
        self.clock = 0
        self._stores: dict[str, Store] = {}
        self._expired_at = 0
        self._arrivals_since_expiry = 0

    def configure(self, generation: Generation) -> None:
        super().configure(generation)
        for store in self._stores.values():
            store.forget_alarms()

    def save(self, parts: Parts) -> dict[str, Any]:
        stores = {label: store.save(parts) for label, store in self._stores.items()}
        return {"clock": self.clock, "expiry": (self._expired_at, self._arrivals_since_expiry), "stores": stores}

    def restore(self, head: dict[str, Any], part: Callable[[str], bytes]) -> None:
        self.clock = head["clock"]
        self._expired_at, self._arrivals_since_expiry = head["expiry"]
        for label, store in self._stores.items():
            store.restore(head["stores"][label], part)

    def _store(self, label: str, key: str) -> Store:
        self._stores[label] = Store(label, key)
        return self._stores[label]

    def _tidy(self) -> None:
        for store in self._stores.values():
            store.tidy()

    def _arrived(self, rows: Table) -> Table:
        """Nothing arrives before the clock, whatever its timestamp says."""
        return rows.having(arrival=np.maximum(rows["arrival"], self.clock))

    def _waiting_alarm(self, outcomes: Table) -> Column:
        return outcomes["arrival"] + self.rules.wait_ms

    def _link_alarm(self, links: Table) -> Column:
        alarms: Column = np.maximum(links["last"] + self.rules.events.link_ttl, links["arrival"]) + self.rules.wait_ms
        return alarms

    def _horizon(self, tick: Tick, waiting: Store, alarm: Alarm) -> int | None:
        """Waits that end by this time are over. None: not this time, since expiry is cheaper in bulk."""
        most = limits.WAITING_OUTCOMES_PER_SHARD
        soon = self.clock < self._expired_at + _EXPIRE_EVERY and self._arrivals_since_expiry < most // 4
        if tick.expiry == "lazy" and soon:
            return None
        self._expired_at, self._arrivals_since_expiry = self.clock, 0
        if tick.expiry == "final":
            return NEVER - 1
        # A flood shortens the wait, but never to nothing: an outcome's impression may be just behind it.
        return max(self.clock, min(waiting.time_leaving(alarm, most), self.clock + self.rules.wait_ms - HOUR))
