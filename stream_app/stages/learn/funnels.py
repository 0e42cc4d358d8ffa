"""How far each pool's recent visitors have come, from the page to an outcome that counts. Warnings are read from it."""

from collections.abc import Container

import msgspec
import numpy as np

from stream_app.settings.rules import Rules
from stream_app.stages.pools import pools_of
from stream_app.stages.status import DELAY_BUCKETS_MS, TRIES_BY_HAND, Funnel
from stream_app.stages.storage.table import ABSENT, Table
from stream_app.times import END_OF_TIME

_PUBLISHED = 500
_LONGEST_DELAYS = np.array([*DELAY_BUCKETS_MS, END_OF_TIME])


class Funnels(msgspec.Struct):
    open: dict[str, Funnel] = {}
    closed: dict[str, Funnel] = {}
    """Since the pool last had a few rewards. So a small pool's evidence adds up, and a large one's stays fresh."""

    def begin_round(self, pools: Container[str]) -> None:
        self.open = {}
        self.closed = {name: f for name, f in self.closed.items() if name in pools and f.rewarded <= TRIES_BY_HAND}

    def add(self, windows: Table, rules: Rules, clock: int, closed: bool) -> None:
        pool, names, time = windows["pool"], windows.names["pool"], windows["time"]
        end, counted = time + pools_of(windows, rules).setting("window", pool), windows["delay"] != ABSENT
        steps = {name: windows[name] for name in ("impressions", "linked", "active", "addressed")}
        steps |= {"over": end <= clock, "counted": counted, "rewarded": windows["reward"] != 0}
        totals = {"windows": np.bincount(pool)} | {name: np.bincount(pool, each) for name, each in steps.items()}
        first_outcome = np.minimum(time + _LONGEST_DELAYS[windows["delay"]], end.clip(max=clock))
        peaks = windows["impressions"].astype(np.int64), time, time * windows["linked"], first_outcome * counted
        for name, each in zip(Funnel.MAXIMA, peaks, strict=True):
            np.maximum.at(totals.setdefault(name, np.zeros_like(totals["windows"])), pool, each)
        funnels = self.closed if closed else self.open
        for code in totals["windows"].nonzero()[0].tolist():
            added = Funnel(**{name: int(each[code]) for name, each in totals.items()})
            funnels[names[code]] = funnels.get(names[code], Funnel()) + added

    def published(self, declared: Container[str]) -> dict[str, Funnel]:
        """Those of the declared pools, and then of the busiest."""
        whole = {
            name: self.open.get(name, Funnel()) + self.closed.get(name, Funnel()) for name in self.open | self.closed
        }
        names = sorted(whole, key=lambda name: (name not in declared, -whole[name].windows, name))
        return {name: whole[name] for name in names[:_PUBLISHED]}
