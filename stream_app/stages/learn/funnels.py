"""How far each pool's recent visitors have come, from the page to an outcome that counts. Warnings are read from it."""

from collections.abc import Container

import msgspec
import numpy as np

from stream_app.arrays import run_lengths, starts_of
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
        """Each pool's windows lie together."""
        pool, names, time = windows["pool"], windows.names["pool"], windows["time"]
        end, counted = time + pools_of(windows, rules).setting("window", pool), windows["delay"] != ABSENT
        steps = {name: windows[name] for name in ("impressions", "linked", "active", "addressed")}
        steps |= {"over": end <= clock, "counted": counted, "rewarded": windows["reward"] != 0}
        starts = starts_of(pool)
        totals = {"windows": run_lengths(starts, len(pool))}
        totals |= {name: np.add.reduceat(each, starts, dtype=np.int64) for name, each in steps.items()}
        first_outcome = np.minimum(time + _LONGEST_DELAYS.take(windows["delay"]), end.clip(max=clock))
        peaks = windows["impressions"], time, time * windows["linked"], first_outcome * counted
        totals |= {name: np.maximum.reduceat(each, starts) for name, each in zip(Funnel.MAXIMA, peaks, strict=True)}
        funnels = self.closed if closed else self.open
        for at, code in enumerate(pool[starts].tolist()):
            added = Funnel(**{name: int(each[at]) for name, each in totals.items()})
            funnels[names[code]] = funnels.get(names[code], Funnel()) + added

    def published(self, declared: Container[str]) -> dict[str, Funnel]:
        """Those of the declared pools, and then of the busiest."""
        whole = {
            name: self.open.get(name, Funnel()) + self.closed.get(name, Funnel()) for name in self.open | self.closed
        }
        names = sorted(whole, key=lambda name: (name not in declared, -whole[name].windows, name))
        return {name: whole[name] for name in names[:_PUBLISHED]}
